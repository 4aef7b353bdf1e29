package gossip

import (
	"context"
	"errors"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
)

const (
	// memberlist does not mend a split, so the address of a lost member is tried
	// for lostFor: eagerly at first, then slowly.
	lostFor, eagerFor, slowRetry = time.Hour, 30 * time.Second, 5 * time.Second
	// Of a long list of seeds, the first that answers brings word of the rest.
	maxVisits  = 8
	maxTargets = 256
)

// A target is an address worth trying: a seed's or a lost member's.
type target struct {
	answer  cluster.Member // who answered last, if the last try succeeded
	err     error
	lost    peer.ID // who was there, unless the address is only a seed
	lostAt  time.Time
	doubted bool // whoever answered may be gone, whatever gossip says
	busy    bool
	next    time.Time
}

// Doubt says that a member may be gone, ahead of gossip's slower verdict, so
// that a successor at its address is found at once.
func (g *Gossip) Doubt(id peer.ID) {
	g.update(func() {
		if m, ok := g.members[id]; ok {
			g.lose(m)
		}
	})
}

func (g *Gossip) lose(m cluster.Member) {
	t := g.targets[m.Addr]
	if t == nil {
		if len(g.targets) >= maxTargets || m.ID == g.cfg.Self.ID || !g.cfg.Held(m.ID) {
			return
		}
		t = &target{}
		g.targets[m.Addr] = t
	}
	t.lost, t.lostAt, t.doubted = m.ID, time.Now(), true
}

// visitTargets tries each address whose node gossip does not already know, each
// on its own goroutine so that a silent one holds up no other.
func (g *Gossip) visitTargets(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	isSeed := map[string]bool{}
	for _, seed := range g.seeds {
		for _, addr := range seed.addrs {
			if isSeed[addr] = true; g.targets[addr] == nil {
				g.targets[addr] = &target{}
			}
		}
	}
	byAddr, calling := map[string]cluster.Member{}, g.cfg.Calling()
	if len(isSeed) > maxVisits {
		for _, m := range g.members {
			byAddr[m.Addr] = m
		}
	}
	for addr, t := range g.targets {
		if m, heardOf := byAddr[addr]; heardOf && t.answer.ID == 0 && !t.doubted && t.next.IsZero() {
			t.answer, g.published = m, false
		}
		_, known := g.members[t.answer.ID]
		known = known && !t.doubted
		switch {
		case !isSeed[addr] && (known || now.Sub(t.lostAt) > lostFor):
			delete(g.targets, addr)
			g.published = false
		case known || t.busy || now.Before(t.next) || g.visiting >= maxVisits && len(isSeed) > maxVisits:
		case calling && now.Sub(g.visitedAt) < slowRetry:
		default:
			t.busy, t.doubted, t.next = true, false, now.Add(retryEvery/2)
			if !isSeed[addr] && now.Sub(t.lostAt) > eagerFor {
				t.next = now.Add(slowRetry)
			}
			lost := t.lost
			g.visiting, g.visitedAt = g.visiting+1, now
			g.running.Go(func() { g.visit(ctx, addr, t, isSeed[addr], lost) })
		}
	}
}

// visit joins a stranger only at a seed's address. Any other may have gone to another cluster.
func (g *Gossip) visit(ctx context.Context, addr string, t *target, isSeed bool, lost peer.ID) {
	answer, related, err := g.cfg.Probe(ctx, addr)
	if err == nil && !isSeed && !related && answer.ID != lost {
		answer, err = cluster.Member{}, errors.New("a node of another cluster has the address now")
	}
	g.update(func() { t.answer, t.err = answer, err })
	if err == nil && answer.ID != g.cfg.Self.ID {
		if _, err := g.list.Join([]string{nameOf(answer.ID) + "/" + addr}); err != nil {
			g.cfg.Logger.Debug("cannot gossip with a node", "address", addr, "error", err)
		}
	}
	g.update(func() { t.busy, g.visiting = false, g.visiting-1 })
}
