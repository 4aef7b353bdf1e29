package gossip

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
)

const (
	// retryEvery must be well inside the time that a restarted seed listens
	// before it founds a cluster of its own.
	retryEvery   = 250 * time.Millisecond
	resolveEvery = 2 * time.Second
	// A node that is its own only seed by name may have a cluster out there whose
	// DNS caches still hold its old address.
	loneSeedWait = 2500 * time.Millisecond
	// memberlist does not mend a split, so the address of a lost member is tried
	// for lostFor: eagerly at first, then slowly.
	lostFor, eagerFor, slowRetry = time.Hour, 30 * time.Second, 5 * time.Second
	maxTargets                   = 256
)

// A Seed is an address or a DNS name, with a port.
type Seed struct {
	Host string
	Port uint16
}

func (s Seed) isName() bool {
	_, err := netip.ParseAddr(s.Host)
	return err != nil
}

// ParseSeed reads "host" or "host:port".
func ParseSeed(text string, defaultPort uint16) (Seed, error) {
	text = strings.TrimSpace(text)
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return Seed{ip.String(), defaultPort}, nil
	}
	host, port, err := net.SplitHostPort(text)
	if !strings.Contains(text, ":") {
		host, port, err = text, strconv.Itoa(int(defaultPort)), nil
	}
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || number == 0 || host == "" || strings.ContainsAny(host, "/, ") {
		return Seed{}, fmt.Errorf("seed %q is not a host or host:port", text)
	}
	return Seed{host, uint16(number)}, nil
}

type resolvedSeed struct {
	tried bool
	addrs []string
	err   error
}

// A target is an address worth trying: a seed's or a lost member's.
type target struct {
	answer  cluster.Member // who answered last, if the last try succeeded
	err     error
	lostAt  time.Time // zero for an address that is only a seed
	doubted bool      // whoever answered may be gone, whatever gossip says
	busy    bool
	next    time.Time
}

func (g *Gossip) keepResolving(ctx context.Context, i int) {
	seed := g.cfg.Seeds[i]
	for ctx.Err() == nil {
		addrs, err := g.resolve(ctx, seed)
		g.update(func() { g.seeds[i] = resolvedSeed{true, addrs, err} })
		if !seed.isName() {
			return
		}
		for slept := time.Duration(0); slept < resolveEvery && (slept == 0 || g.answered(addrs)); slept += retryEvery {
			select {
			case <-time.After(retryEvery):
			case <-ctx.Done():
			}
		}
	}
}

// answered is false while a name may be about to point somewhere else.
func (g *Gossip) answered(addrs []string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(addr string) bool {
		return g.targets[addr] == nil || g.targets[addr].answer.ID == 0
	})
}

// resolve keeps to this node's address family if the name has such addresses:
// a node's other address would count as a seed that never answers.
func (g *Gossip) resolve(ctx context.Context, seed Seed) (addrs []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", seed.Host)
	sameFamily := func(ip netip.Addr) bool { return ip.Unmap().Is4() == g.self.Addr().Is4() }
	narrow := slices.ContainsFunc(ips, sameFamily)
	for _, ip := range ips {
		if (!narrow || sameFamily(ip)) && len(addrs) < maxTargets {
			addrs = append(addrs, netip.AddrPortFrom(ip.Unmap(), seed.Port).String())
		}
	}
	return addrs, err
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
		if len(g.targets) >= maxTargets || m.ID == g.cfg.Self.ID {
			return
		}
		t = &target{}
		g.targets[m.Addr] = t
	}
	t.lostAt, t.doubted = time.Now(), true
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
	for addr, t := range g.targets {
		_, known := g.members[t.answer.ID]
		known = known && !t.doubted
		switch {
		case !isSeed[addr] && (known || now.Sub(t.lostAt) > lostFor):
			delete(g.targets, addr)
		case !known && !t.busy && !now.Before(t.next):
			t.busy, t.doubted, t.next = true, false, now.Add(retryEvery/2)
			if !isSeed[addr] && now.Sub(t.lostAt) > eagerFor {
				t.next = now.Add(slowRetry)
			}
			g.running.Go(func() { g.visit(ctx, addr, t) })
		}
	}
}

func (g *Gossip) visit(ctx context.Context, addr string, t *target) {
	answer, err := g.cfg.Probe(ctx, addr)
	g.update(func() { t.answer, t.err = answer, err })
	if err == nil && answer.ID != g.cfg.Self.ID {
		if _, err := g.list.Join([]string{addr}); err != nil {
			g.cfg.Logger.Debug("cannot gossip with a node", "address", addr, "error", err)
		}
	}
	g.update(func() { t.busy = false })
}

// SeedErrors says why seeds have not answered.
func (g *Gossip) SeedErrors() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	byName := map[string]error{}
	for i, seed := range g.seeds {
		byName[g.cfg.Seeds[i].Host] = seed.err
		for _, addr := range seed.addrs {
			if t := g.targets[addr]; t != nil {
				byName[addr] = t.err
			}
		}
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if err := byName[name]; err != nil {
			errs = append(errs, fmt.Errorf("seed %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}
