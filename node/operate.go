package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Forget declares the absent node of that name gone for good, and accepts the
// loss of what only it held. A minority then no longer waits for it. If that
// node is in fact running and cut off, both sides will admit the whole limit.
func (n *Node) Forget(name string) error {
	return n.operate(func(s *cluster.State, now window.Micros) error { return s.Forget(now, name) })
}

// AcceptLosses gives up on every count that is lost so far, whichever nodes held
// it, so that answers stop being degraded on its account.
func (n *Node) AcceptLosses() error { return n.operate((*cluster.State).AcceptLosses) }

func (n *Node) operate(command func(*cluster.State, window.Micros) error) (err error) {
	if n.closing.Load() {
		return ringfence.ErrClosed
	}
	if n.core.Cluster(func(s *cluster.State) { err = command(s, n.clock.now().Timers) }); err != nil {
		return request.Invalid(err.Error())
	}
	return nil
}

// DropCounts makes every node forget all keys of a rule, which need not be declared any more.
// That frees their memory, and gives each a fresh quota. A node that is away does so when it returns.
func (n *Node) DropCounts(ctx context.Context, rule string) error {
	if err := request.CheckRuleName(rule); err != nil {
		return err
	}
	var since cluster.Mark
	err := n.operate(func(s *cluster.State, now window.Micros) (err error) {
		since, err = s.Drop(now, rule)
		return err
	})
	ctx, cancel := context.WithTimeout(ctx, n.cfg.Timeout)
	defer cancel()
	for err == nil && !slices.Contains(n.core.Epoch().DroppedSince(since), rule) {
		select {
		case <-time.After(peer.TickEvery.Duration() / 10):
		case <-ctx.Done():
			err = fmt.Errorf("%w: the cluster has yet to agree on the drop", ringfence.ErrUnavailable)
		}
	}
	if err == nil {
		n.cfg.Logger.Info("dropped a rule's counts", "rule", rule)
	}
	return err
}
