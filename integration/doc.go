// Package integration tests Ringfence as users run it: real limiterd processes
// and real gossip on loopback. Suites that need more than Go are behind build
// tags, which .ci/run sets.
package integration
