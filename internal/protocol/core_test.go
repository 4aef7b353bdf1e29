package protocol

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

type countingOutbox struct{ sent int }

func (*countingOutbox) Link(cluster.Member)    {}
func (*countingOutbox) Unlink(peer.ID)         {}
func (*countingOutbox) Wake(_, _ uint64)       {}
func (*countingOutbox) Stir()                  {}
func (o *countingOutbox) Send(peer.ID, []byte) { o.sent++ }

func at(seconds window.Micros) peer.Now {
	return peer.Now{Timers: seconds * window.Second, Windows: seconds * window.Second}
}

func alone(out Outbox) *Core {
	c := New(Config{MaxBytes: 1 << 20, Config: cluster.Config{Self: cluster.Member{ID: 1, Name: "a"}, Partitions: 1, Alone: true, Timeout: window.Second}}, out)
	c.Begin(at(1), &Saved{})
	return c
}

func TestHeartbeatsAndStatusWaitOnNoPartition(t *testing.T) {
	var out countingOutbox
	c := alone(&out)
	c.partitions[0].mu.Lock()
	defer c.partitions[0].mu.Unlock()
	c.Cluster(func(s *cluster.State) {
		s.SetView(at(1).Timers, cluster.View{Members: []cluster.Member{{ID: 2, Name: "b"}}})
	})
	before := out.sent
	c.Tick(at(2))
	assert.Greater(t, out.sent, before)
	assert.True(t, c.Status().Ready)
}

func TestNodeIsSilentWhileAPartitionHangs(t *testing.T) {
	var out countingOutbox
	c, now := alone(&out), at(1)
	sentInASecond := func() int {
		before := out.sent
		for range window.Second / peer.TickEvery {
			now.Timers += peer.TickEvery
			c.Cluster(func(s *cluster.State) {
				s.SetView(now.Timers, cluster.View{Members: []cluster.Member{{ID: 2, Name: "b"}}})
			})
			c.Tick(now)
		}
		return out.sent - before
	}
	assert.Positive(t, sentInASecond())
	sentInASecond()
	assert.Zero(t, sentInASecond(), "Tend has not come back")
	assert.Equal(t, 3*window.Second, c.Status().StuckFor)
	c.Tend(now)
	assert.Positive(t, sentInASecond())
}

func TestCompletionMayMakeAnotherCall(t *testing.T) {
	c, q := alone(&countingOutbox{}), window.Query{Rule: "r", Key: "k", Cost: 1, Limits: []window.Limit{{Count: 5, Window: window.Second}}}
	second := &caller.Call{Query: q, Done: func() {}}
	c.Submit(at(1), &caller.Call{Query: q, Done: func() { c.Submit(at(1), second) }})
	assert.EqualValues(t, 3, second.Result.Remaining)
}
