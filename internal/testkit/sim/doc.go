// Package sim runs the production protocol on a fake network and fake clocks,
// with every choice drawn from one seed. It consists of tests only.
//
//	go test ./internal/testkit/sim -seeds 20000 -timeout 0
//	go test ./internal/testkit/sim -run TestWild -seed 1234 -v    # replay one run, with its log
package sim
