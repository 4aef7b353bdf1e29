package node_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

// Deadlines this short race with the answers. A second call of done would panic.
func TestAllowFuncAnswersEachCallOnce(t *testing.T) {
	t.Parallel()
	const keys = 20
	var (
		callers  sync.WaitGroup
		admitted atomic.Int64
	)
	for _, n := range nodetest.Cluster(t, 3, node.Config{Rules: rule("50/h"), Timeout: nodetest.Patience}) {
		callers.Go(func() {
			for round := range 100 {
				var open sync.WaitGroup
				for key := range keys {
					open.Add(2)
					soon := time.Now().Add(time.Duration(round*key) * time.Microsecond)
					n.AllowFunc(ringfence.Request{Rule: "r", Key: fmt.Sprint("hurried", round)}, soon, func(ringfence.Decision, error) { open.Done() })
					n.AllowFunc(ringfence.Request{Rule: "r", Key: fmt.Sprint(key)}, time.Time{}, func(d ringfence.Decision, err error) {
						if assert.NoError(t, err) && assert.False(t, d.Degraded) && d.Allowed {
							admitted.Add(1)
						}
						open.Done()
					})
				}
				open.Wait()
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 50*keys, admitted.Load())
}

func TestAllowFuncWithoutACluster(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	n, err := node.Start(t.Context(), node.Config{
		Rules: rule("5/h"), Bind: "127.0.0.1:0", Join: []string{silent.Addr().String()}, Expect: 2,
		Timeout: nodetest.Patience, LeaveTimeout: time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer n.Close()
	start := func(deadline time.Time) <-chan ringfence.Outcome {
		ended := make(chan ringfence.Outcome, 1)
		n.AllowFunc(ringfence.Request{Rule: "r", Key: "k"}, deadline, func(d ringfence.Decision, err error) { ended <- ringfence.Outcome{Decision: d, Err: err} })
		return ended
	}
	patient := start(time.Time{})
	assert.True(t, (<-start(time.Now().Add(time.Second))).Degraded)
	require.ErrorIs(t, (<-start(time.Now())).Err, context.DeadlineExceeded)
	require.Empty(t, patient)

	require.Error(t, n.Close(), "a call was open when the time to leave ran out")
	require.ErrorIs(t, (<-patient).Err, ringfence.ErrClosed)
	require.ErrorIs(t, (<-start(time.Time{})).Err, ringfence.ErrClosed)
}
