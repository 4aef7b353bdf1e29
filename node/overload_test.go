package node_test

import (
	"context"
	"fmt"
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

func TestOverloadChargesNoDeniedCall(t *testing.T) {
	const callers, calls, keys = 2000, 40, 10
	rules := rule("1000000000/h")
	rules[0].OnDegraded = ringfence.Deny
	nodes := nodetest.Cluster(t, 3, node.Config{Rules: rules})
	var (
		running  sync.WaitGroup
		admitted atomic.Int64
	)
	for i := range callers {
		running.Go(func() {
			for range calls {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
				if d, _ := nodes[i%3].Allow(ctx, key(fmt.Sprint(i%keys))); d.Allowed {
					admitted.Add(1)
				}
				cancel()
			}
		})
	}
	running.Wait()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var used int64
		for k := range keys {
			d, err := nodes[0].Peek(t.Context(), key(fmt.Sprint(k)))
			require.True(c, err == nil && !d.Degraded)
			used += d.Limit - d.Remaining
		}
		assert.GreaterOrEqual(c, used, admitted.Load())
		assert.LessOrEqual(c, used-admitted.Load(), (callers*calls-admitted.Load())/100)
	}, nodetest.Patience, 50*time.Millisecond)
}
