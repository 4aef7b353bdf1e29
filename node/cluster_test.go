package node_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func TestCloseLeaksNothingAndFreesThePort(t *testing.T) {
	before := goleak.IgnoreCurrent()
	for _, n := range nodetest.Cluster(t, 3, node.Config{Rules: rule("1/s")}) {
		spend(t, n, "k", 1)
		require.NoError(t, n.Close())
		packets, err := net.ListenPacket("udp", n.Addr())
		require.NoError(t, err)
		require.NoError(t, packets.Close())
	}
	goleak.VerifyNone(t, before)
}

func TestLocalScopeIsCountedByEachNode(t *testing.T) {
	t.Parallel()
	rules := []ringfence.Rule{{Name: "r", Scope: ringfence.Local, Limits: limitertest.Limits("2/h")}}
	for _, n := range nodetest.Cluster(t, 2, node.Config{Rules: rules}) {
		assert.True(t, spend(t, n, "k", 2).Allowed)
		assert.False(t, spend(t, n, "k", 1).Allowed)
	}
}

func TestIdleKeysSurviveADeploy(t *testing.T) {
	t.Parallel()
	var log logBuffer
	cfg := node.Config{Rules: rule("10/h"), Secret: rand.Text(), Logger: log.logger()}
	nodes := nodetest.Cluster(t, 3, cfg)
	for i := range 1000 {
		spend(t, nodes[i%3], fmt.Sprint("sk-live-", i), 4)
	}
	grow := func(n int) {
		cfg.Join = []string{nodes[len(nodes)-1].Addr()}
		nodes = append(nodes, nodetest.Cluster(t, n, cfg)...)
	}
	shrink := func(n int) {
		var leavers sync.WaitGroup
		for _, leaver := range nodes[:n] {
			leavers.Go(func() { assert.NoError(t, leaver.Close()) })
		}
		leavers.Wait()
		nodes = nodes[n:]
	}
	for range 3 {
		shrink(1)
		grow(1)
	}
	grow(3)
	shrink(4)
	for i := range 1000 {
		d := spend(t, nodes[i%2], fmt.Sprint("sk-live-", i), 6)
		require.True(t, d.Allowed && d.Remaining == 0 && !d.Degraded, "%+v", d)
	}
	assert.Contains(t, log.String(), "new epoch")
	assert.NotContains(t, log.String(), "sk-live")
}

func TestSeedsByNameWithOneDead(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	cfg := node.Config{Secret: rand.Text()}
	first := nodetest.Cluster(t, 1, cfg)[0]
	cfg.Join = []string{silent.Addr().String(), strings.Replace(first.Addr(), "127.0.0.1", "localhost", 1)}
	nodetest.Settle(t, first, nodetest.Cluster(t, 1, cfg)[0])
}

func awaitWaiting(t *testing.T, n *node.Node, why string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Contains(c, n.Status().Waiting, why) }, nodetest.Patience, 10*time.Millisecond)
}

func TestWrongSecretIsToldWhyAndFoundsNothing(t *testing.T) {
	t.Parallel()
	var ours, theirs logBuffer
	member := nodetest.Cluster(t, 1, node.Config{Rules: rule("1/h"), Logger: ours.logger()})[0]
	stranger := nodetest.Start(t, node.Config{
		Rules: rule("1/h"), Bind: "127.0.0.1:0", Join: []string{member.Addr()}, Secret: rand.Text(), Logger: theirs.logger(),
	})
	assert.True(t, spend(t, stranger, "k", 1).Degraded)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	err := stranger.WaitReady(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "different cluster secret")
	assert.Contains(t, theirs.String(), "different cluster secret")
	assert.Contains(t, ours.String(), "different cluster secret")
	assert.Len(t, member.Status().Members, 1)
	assert.True(t, spend(t, member, "k", 1).Allowed, "the stranger charged nothing")
}

func TestTakenNameIsReportedAndStillServed(t *testing.T) {
	t.Parallel()
	cfg := node.Config{Rules: rule("2/h"), Name: "same", Secret: rand.Text()}
	first := nodetest.Cluster(t, 1, cfg)[0]
	cfg.Bind, cfg.Join = "127.0.0.1:0", []string{first.Addr()}
	second := nodetest.Start(t, cfg)
	awaitWaiting(t, second, "has the same name")
	spend(t, first, "k", 1)
	d := spend(t, second, "k", 1)
	assert.True(t, d.Allowed && d.Remaining == 0 && !d.Degraded, "%+v", d)
}

func TestPoliciesBeforeFoundingAndTheirCountsAfter(t *testing.T) {
	t.Parallel()
	limits := limitertest.Limits("9/h")
	cfg := node.Config{Bind: "127.0.0.1:0", Expect: 3, Secret: rand.Text(), Rules: []ringfence.Rule{
		{Name: "share", Limits: limits}, {Name: "deny", Limits: limits, OnDegraded: ringfence.Deny}, {Name: "allow", Limits: limits, OnDegraded: ringfence.Allow},
	}}
	first := nodetest.Start(t, cfg)
	awaitWaiting(t, first, "expecting 3 nodes")
	passes := func(n *node.Node, rule string, degraded bool) (admitted int) {
		for range 12 {
			d, err := n.Allow(t.Context(), ringfence.Request{Rule: rule, Key: "k"})
			require.NoError(t, err)
			require.Equal(t, degraded, d.Degraded)
			if d.Allowed {
				admitted++
			}
		}
		return admitted
	}
	assert.Equal(t, []int{3, 0, 12}, []int{passes(first, "share", true), passes(first, "deny", true), passes(first, "allow", true)})

	cfg.Join = []string{first.Addr()}
	others := nodetest.Cluster(t, 2, cfg)
	require.NoError(t, first.Close()) // which waits until its admissions have reached their owners
	assert.Equal(t, []int{6, 9, 0}, []int{passes(others[0], "share", false), passes(others[0], "deny", false), passes(others[1], "allow", false)})
}

func TestCancelledCallReturnsAtOnce(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, node.Config{Rules: rule("1/h"), Bind: "127.0.0.1:0", Expect: 2, Timeout: time.Minute, Secret: rand.Text()})
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	_, err := n.Allow(ctx, ringfence.Request{Rule: "r", Key: "k"})
	assert.ErrorIs(t, err, context.Canceled)
}
