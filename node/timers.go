package node

import (
	"sync"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/protocol"
)

// timers has two loops, so that heartbeats never wait on a partition.
type timers struct {
	stirred chan struct{}
}

func (t *timers) Stir() {
	select {
	case t.stirred <- struct{}{}:
	default:
	}
}

// every runs a job at once, and then at each tick or wake until the node is closed.
func (n *Node) every(wake <-chan struct{}, job func()) {
	ticker := time.NewTicker(peer.TickEvery.Duration())
	defer ticker.Stop()
	for {
		job()
		select {
		case <-ticker.C:
		case <-wake:
		case <-n.closed:
			return
		}
	}
}

func (n *Node) tendPartitions() {
	var epoch *cluster.Epoch
	n.every(n.timers.stirred, func() {
		latest := n.core.Epoch()
		n.core.Tend(n.clock.now())
		for _, room := range n.rooms.takeGone() {
			for partition := range room.partitions {
				n.core.Dismiss(n.clock.now(), partition, room.ID)
			}
		}
		if latest != epoch {
			epoch = latest
			n.rooms.wakeAll()
		}
	})
}

func (n *Node) tickCluster() {
	becomeReady := sync.OnceFunc(func() { close(n.ready) })
	finishHandover := sync.OnceFunc(func() { close(n.handedOver) })
	// A log that blocks must not stop the heartbeats.
	statuses := make(chan protocol.Status, 16)
	defer close(statuses)
	n.running.Go(func() {
		var events eventLog
		for status := range statuses {
			events.note(n, status)
		}
	})
	n.every(nil, func() {
		n.core.Tick(n.clock.now())
		status := n.status()
		if n.calling.Store(status.Calling); status.Ready {
			becomeReady()
		}
		if status.HandedOver {
			finishHandover()
		}
		select {
		case statuses <- status:
		default:
		}
	})
}
