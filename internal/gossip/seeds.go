package gossip

import (
	"cmp"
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
)

const (
	// retryEvery must be well inside the time that a restarted seed listens
	// before it founds a cluster of its own.
	retryEvery   = 250 * time.Millisecond
	resolveEvery = 2 * time.Second
	// A node that is its own only seed by name may have a cluster out there whose
	// DNS caches still hold its old address.
	loneSeedWait = 2500 * time.Millisecond
)

// A Seed is an address or a DNS name, with a port. An SRV name has none.
type Seed struct {
	Host string
	Port uint16
}

func (s Seed) isName() bool {
	_, err := netip.ParseAddr(s.Host)
	return err != nil
}

// ParseSeed reads "host", "host:port" or "_service._proto.name".
func ParseSeed(text string, defaultPort uint16) (Seed, error) {
	text = strings.TrimSpace(text)
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return Seed{ip.String(), defaultPort}, nil
	}
	if labels := strings.Split(text, "."); len(labels) > 2 && strings.HasPrefix(labels[0], "_") && strings.HasPrefix(labels[1], "_") {
		if strings.ContainsAny(text, ":/, ") {
			return Seed{}, fmt.Errorf("seed %q is an SRV name, which gives its own ports", text)
		}
		return Seed{Host: text}, nil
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

func (g *Gossip) keepResolving(ctx context.Context, i int) {
	seed := g.cfg.Seeds[i]
	for ctx.Err() == nil {
		addrs, err := g.resolve(ctx, seed)
		g.update(func() { g.seeds[i] = resolvedSeed{true, addrs, err} })
		if !seed.isName() {
			return
		}
		for slept := time.Duration(0); slept < resolveEvery && (slept == 0 || g.answered(addrs)) || slept < eagerFor && g.cfg.Calling() && ctx.Err() == nil; slept += retryEvery {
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

func (g *Gossip) resolve(ctx context.Context, seed Seed) (addrs []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if seed.Port != 0 {
		return g.resolveHost(ctx, seed)
	}
	_, records, err := g.cfg.Resolver.LookupSRV(ctx, "", "", seed.Host)
	for _, r := range records {
		found, failure := g.resolveHost(ctx, Seed{r.Target, r.Port})
		addrs, err = append(addrs, found...), cmp.Or(err, failure)
	}
	return addrs[:min(len(addrs), maxTargets)], err
}

// resolveHost keeps to this node's address family if the name has such addresses:
// a node's other address would count as a seed that never answers.
func (g *Gossip) resolveHost(ctx context.Context, seed Seed) (addrs []string, err error) {
	ips, err := g.cfg.Resolver.LookupNetIP(ctx, "ip", seed.Host)
	sameFamily := func(ip netip.Addr) bool { return ip.Unmap().Is4() == g.self.Addr().Is4() }
	narrow := slices.ContainsFunc(ips, sameFamily)
	for _, ip := range ips {
		if (!narrow || sameFamily(ip)) && len(addrs) < maxTargets {
			addrs = append(addrs, netip.AddrPortFrom(ip.Unmap(), seed.Port).String())
		}
	}
	return addrs, err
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
