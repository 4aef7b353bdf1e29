package calls_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/calls"
	"github.com/ringfence-go/ringfence/internal/limitertest"
	"github.com/ringfence-go/ringfence/internal/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/window"
)

type counting struct {
	calls.Backend
	node  *node.Node
	asked atomic.Int64
}

func (c *counting) Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	c.asked.Add(1)
	return calls.Do(ctx, c.node, op, req)
}

func TestWaitersNeitherPollNorStampede(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &counting{node: nodetest.Start(t, node.Config{})}
		l := calls.New(backend, nil)
		var waiters sync.WaitGroup
		for range 100 {
			waiters.Go(func() {
				_, err := l.Wait(t.Context(), ringfence.Request{Key: "k", Limits: limitertest.Limits("1/5s")})
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		waiters.Wait()
		assert.LessOrEqual(t, backend.asked.Load(), int64(2*100))
	})
}
