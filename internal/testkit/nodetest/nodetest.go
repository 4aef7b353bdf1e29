// Package nodetest starts embedded clusters on loopback, for tests.
package nodetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/node"
)

// Patience is how long a test waits for a condition before it fails.
const Patience = time.Minute

// Within returns a context that ends after d, or with the test.
func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Start starts one node as configured, and closes it with the test.
func Start(t testing.TB, cfg node.Config) *node.Node {
	t.Helper()
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	n, err := node.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, n.Close()) })
	return n
}

// Cluster returns a settled cluster. Unless it is given a secret it makes one up,
// so that it cannot merge with another test's.
func Cluster(t testing.TB, size int, cfg node.Config) (nodes []*node.Node) {
	t.Helper()
	cfg.Bind, cfg.Secret = "127.0.0.1:0", cmp.Or(cfg.Secret, rand.Text())
	for range size {
		nodes = append(nodes, Start(t, cfg))
		if len(cfg.Join) == 0 {
			cfg.Join = []string{nodes[0].Addr()}
		}
	}
	ctx := Within(t, Patience)
	for _, n := range nodes {
		require.NoError(t, n.WaitReady(ctx))
	}
	Settle(t, nodes...)
	return nodes
}

// Settle waits until the nodes are all in a settled cluster.
func Settle(t testing.TB, nodes ...*node.Node) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		for _, n := range nodes {
			s := n.Status()
			assert.True(c, s.Ready && s.Settled && len(s.Members) >= len(nodes) && s.Epoch == nodes[0].Status().Epoch, "%+v", s)
		}
	}, Patience, 10*time.Millisecond)
}

// System presents nodes to the contract suite.
func System(nodes ...*node.Node) (s limitertest.System) {
	for _, n := range nodes {
		s.Limiters = append(s.Limiters, n)
	}
	s.SetRules = func(rules []ringfence.Rule) (err error) {
		for _, n := range nodes {
			err = errors.Join(err, n.SetRules(rules))
		}
		return err
	}
	return s
}
