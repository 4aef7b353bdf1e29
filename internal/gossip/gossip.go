// Package gossip discovers nodes: by seeds at first, then by memberlist. It
// only suggests whom to talk to; the protocol decides who is a member.
package gossip

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/gossip/port"
	"github.com/ringfence-go/ringfence/internal/peer"
)

const (
	probeInterval = 300 * time.Millisecond
	leaveTimeout  = 150 * time.Millisecond
	// gatherChanges makes one view of the many changes that come when a fleet starts.
	gatherChanges = 5 * time.Millisecond
)

// Config describes this node and how to find others.
type Config struct {
	Self    cluster.Member
	Port    *port.Port
	Seeds   []Seed
	Secrets []string
	// Probe asks who answers at an address, and whether it is of this node's cluster.
	Probe func(ctx context.Context, addr string) (m cluster.Member, related bool, err error)
	// Held reports whether a member is or was a holder. Only those are sought once they are lost.
	Held func(peer.ID) bool
	// Calling reports that this node is a caller that has found its cluster, so that finding others is left to the holders.
	Calling func() bool
	// Resolver may be nil.
	Resolver *net.Resolver
	// Publish takes each new view, one at a time.
	Publish func(cluster.View)
	Logger  *slog.Logger
}

// Gossip is one node's discovery.
type Gossip struct {
	cfg     Config
	self    netip.AddrPort
	started time.Time
	list    *memberlist.Memberlist
	network *network
	changed chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup
	closing atomic.Bool

	mu        sync.Mutex
	members   map[peer.ID]cluster.Member
	seeds     []resolvedSeed
	targets   map[string]*target // by address
	visitedAt time.Time
	visiting  int
	published bool // the view, as it is now
}

// New joins nobody until Run.
func New(cfg Config) (*Gossip, error) {
	g := &Gossip{
		cfg: cfg, started: time.Now(), self: netip.MustParseAddrPort(cfg.Self.Addr), changed: make(chan struct{}, 1),
		members: map[peer.ID]cluster.Member{}, seeds: make([]resolvedSeed, len(cfg.Seeds)), targets: map[string]*target{},
	}
	c := memberlist.DefaultLANConfig()
	// A name per boot spares a restarted node memberlist's name conflicts.
	c.Name = nameOf(cfg.Self.ID)
	c.Label = "ringfence"
	// The holders find out who is dead much sooner. Gossip must above all stay quiet when CPU is short.
	c.ProbeInterval, c.ProbeTimeout, c.AwarenessMaxMultiplier = probeInterval, probeInterval/2, 1
	c.IndirectChecks, c.SuspicionMult, c.RetransmitMult = 1, 6, 2
	c.GossipInterval, c.PushPullInterval, c.TCPTimeout = 100*time.Millisecond, 20*time.Second, 5*time.Second
	c.DisableTcpPings, c.EnableCompression = true, false
	c.Delegate, c.Events = delegate{g}, delegate{g}
	c.Logger = slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug)
	var err error
	if c.Keyring, err = keyring(cfg.Secrets); err != nil {
		return nil, err
	}
	g.network = newNetwork(cfg.Port, g.self, cfg.Self.ID, g.speaksTo)
	c.Transport = g.network
	if g.list, err = memberlist.Create(c); err != nil {
		_ = g.network.Shutdown()
		return nil, fmt.Errorf("starting gossip: %w", err)
	}
	return g, nil
}

// speaksTo keeps callers from probing each other. Hundreds of them, short of CPU, would
// raise and refute suspicions until they did nothing else.
func (g *Gossip) speaksTo(id peer.ID) bool {
	return !g.cfg.Calling() || g.closing.Load() || g.cfg.Held(id)
}

func keyring(secrets []string) (ring *memberlist.Keyring, err error) {
	keys := make([][]byte, len(secrets))
	for i, secret := range secrets {
		if keys[i], err = hkdf.Key(sha256.New, []byte(secret), nil, "ringfence gossip key", 32); err != nil {
			return nil, err
		}
	}
	if len(keys) > 0 {
		return memberlist.NewKeyring(keys, keys[0])
	}
	return nil, nil
}

// Run starts looking for other nodes, in the background until Close.
func (g *Gossip) Run() {
	var ctx context.Context
	ctx, g.cancel = context.WithCancel(context.Background())
	for i := range g.cfg.Seeds {
		g.running.Go(func() { g.keepResolving(ctx, i) })
	}
	g.running.Go(func() {
		ticker := time.NewTicker(retryEvery)
		defer ticker.Stop()
		for ctx.Err() == nil {
			g.visitTargets(ctx)
			if v, changed := g.view(); changed {
				g.cfg.Publish(v)
			}
			select {
			case <-g.changed:
				time.Sleep(gatherChanges)
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
}

// update changes the state and wakes the publisher. It does not block, because
// memberlist calls it under a lock of its own.
func (g *Gossip) update(change func()) {
	g.mu.Lock()
	change()
	g.published = false
	g.mu.Unlock()
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

func (g *Gossip) view() (v cluster.View, changed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.published {
		return v, false
	}
	g.published = time.Since(g.started) >= loneSeedWait
	v = cluster.View{Members: slices.Collect(maps.Values(g.members)), SeedsTried: true}
	for _, t := range g.targets {
		if t.answer.ID != 0 {
			v.Members = append(v.Members, t.answer)
		}
	}
	seen := map[*target]bool{}
	for _, seed := range g.seeds {
		v.SeedsTried = v.SeedsTried && seed.tried
		if len(seed.addrs) == 0 {
			v.Seeds = append(v.Seeds, cluster.Member{})
		}
		for _, addr := range seed.addrs {
			t := cmp.Or(g.targets[addr], &target{})
			if !seen[t] && (t.answer.ID == 0 || !slices.Contains(v.Seeds, t.answer)) {
				v.Seeds, seen[t] = append(v.Seeds, t.answer), true
			}
		}
	}
	if len(v.Seeds) == 1 && v.Seeds[0].ID == g.cfg.Self.ID && g.cfg.Seeds[0].isName() && time.Since(g.started) < loneSeedWait {
		v.SeedsTried = false
	}
	return v, true
}

// Close tells the others that this node is going, and stops.
func (g *Gossip) Close() {
	if g.closing.Store(true); g.cancel != nil {
		g.cancel()
	}
	// Peers find out in other ways too, so a leave that times out does no harm.
	_ = g.list.Leave(leaveTimeout)
	_ = g.list.Shutdown()
	g.running.Wait()
	// memberlist does not wait for a probe in flight, which lasts one interval.
	time.Sleep(time.Until(g.network.lastWrite().Add(probeInterval)))
}

// delegate copies what it needs at once: memberlist's nodes are live state.
type delegate struct{ g *Gossip }

func nameOf(id peer.ID) string { return strconv.FormatUint(uint64(id), 16) }

func idOf(name string) peer.ID {
	id, _ := strconv.ParseUint(name, 16, 64) // zero is nobody
	return peer.ID(id)
}

// callOnlyMark, which no name can start with, precedes the name of such a node.
const callOnlyMark = "\x00"

func memberOf(n *memberlist.Node) cluster.Member {
	name, callOnly := strings.CutPrefix(string(n.Meta), callOnlyMark)
	return cluster.Member{ID: idOf(n.Name), Name: name, Addr: n.Address(), CallOnly: callOnly}
}

func (d delegate) NotifyJoin(n *memberlist.Node) {
	m := memberOf(n)
	d.g.update(func() { d.g.members[m.ID] = m })
}

func (d delegate) NotifyLeave(n *memberlist.Node) {
	m := memberOf(n)
	d.g.update(func() {
		d.g.lose(m)
		delete(d.g.members, m.ID)
	})
}

func (d delegate) NodeMeta(int) []byte {
	if d.g.cfg.Self.CallOnly {
		return []byte(callOnlyMark + d.g.cfg.Self.Name)
	}
	return []byte(d.g.cfg.Self.Name)
}

func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
