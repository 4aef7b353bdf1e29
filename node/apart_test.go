package node_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestAddressOfAFormerMemberIsNoReasonToMerge(t *testing.T) {
	t.Parallel()
	cfg := node.Config{Rules: rule("10/h"), Secret: rand.Text()}
	a, b := nodetest.Cluster(t, 3, cfg), nodetest.Cluster(t, 1, cfg)
	spend(t, a[0], "k", 10)
	require.NoError(t, a[2].Close())
	cfg.Bind, cfg.Join = a[2].Addr(), []string{b[0].Addr()}
	b = append(b, nodetest.Start(t, cfg))
	nodetest.Settle(t, b...)

	assert.Never(t, func() bool { return len(a[0].Status().Members) > 2 || len(b[0].Status().Members) > 2 }, 3*time.Second, 20*time.Millisecond)
	assert.True(t, spend(t, b[1], "k", 1).Allowed)
}

func TestNodesOfDifferentClusterNamesNeverJoin(t *testing.T) {
	t.Parallel()
	cfg := node.Config{Secret: rand.Text(), Cluster: "blue"}
	blue := nodetest.Cluster(t, 2, cfg)
	cfg.Bind, cfg.Join, cfg.Cluster = "127.0.0.1:0", []string{blue[0].Addr()}, "green"
	awaitWaiting(t, nodetest.Start(t, cfg), `it is in the cluster named "blue", and this node in "green"`)
	assert.Len(t, blue[0].Status().Members, 2)
}
