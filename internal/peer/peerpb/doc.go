// Package peerpb is the generated code of peer.proto.
package peerpb

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.76.0 generate --template buf.gen.yaml
