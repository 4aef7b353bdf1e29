// Package limiterv1 is the generated code of limiterd's gRPC API, which
// limiter.proto describes. Regenerate it with "go generate ./api/...".
package limiterv1

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.76.0 generate .. --template ../buf.gen.yaml --output ..
