package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/hashicorp/go-sockaddr"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
)

// MinSecretBytes is the length of the shortest cluster secret.
const MinSecretBytes = 16

// ErrSecretRequired means that a node would be open to the network.
var ErrSecretRequired = errors.New("a cluster secret is required")

// Config describes a node. The zero Config is a single node that opens no
// socket and serves requests which bring their own limits.
type Config struct {
	Rules []ringfence.Rule

	// Bind is the IP and port for gossip and peers, over both TCP and UDP. Port 0
	// picks a free one. Empty means a single node that opens no socket.
	Bind string
	// Advertise is the IP, or IP and port, that peers reach this node at. Empty
	// means Bind or, if that is unspecified, this host's private address.
	Advertise string
	// Join lists seeds: addresses or DNS names, whose port defaults to this node's, or
	// SRV names like _peers._tcp.example.com. It may include this node, so all can be
	// given the same list.
	Join []string
	// Expect is the least number of nodes that may found a cluster. Set it when
	// seeds come from DNS, which may at first list only some.
	Expect int
	// Name is unique in the cluster. Empty means the advertised address.
	Name string
	// Zone is this node's failure domain, such as an availability zone. A key's two copies are in different zones.
	Zone string
	// Holders is how many members hold counts, at least. The rest are callers, which get the
	// same answers from those. Zero means 5, and it is never under 3.
	Holders int
	// CallOnly keeps this node from ever holding counts. It is for instances that are
	// short-lived, have no disk, or are all replaced at once.
	CallOnly bool
	// Cluster keeps this node apart from those that have another name here, or none.
	Cluster string
	// Secret encrypts gossip and gives peers mutual TLS. Any address but a
	// loopback one needs it. Use random text of MinSecretBytes or more.
	Secret string
	// OtherSecrets are accepted from peers too, while the secret is changed.
	OtherSecrets []string

	// DataDir keeps a journal, in a folder per node, so that counts outlast a crash
	// or a restart of the whole cluster. It holds keys. Empty means none.
	DataDir string

	// Timeout is how long a call waits for an exact answer before its rule's
	// OnDegraded policy gives one. Zero means 3s, which outlasts a takeover.
	Timeout time.Duration
	// LeaveTimeout bounds the handover in Close. Zero means 15s.
	LeaveTimeout time.Duration
	// MaxMemory caps the bytes that counts take. From two thirds of it, the rule that
	// takes the most gets no new keys. Zero means a third of the container's memory
	// limit, or 2 GiB if there is none.
	MaxMemory int64

	// Logger never sees a key. Nil means slog.Default().
	Logger *slog.Logger
	// Clock moves the windows, for tests. Nil means real time.
	Clock ringfence.Clock
}

func (c Config) withDefaults() (Config, error) {
	switch {
	case c.Timeout < 0 || c.Timeout > time.Minute:
		return c, fmt.Errorf("timeout %s is not between zero and a minute", c.Timeout)
	case c.LeaveTimeout < 0 || c.MaxMemory < 0 || c.Expect < 0:
		return c, errors.New("the leave timeout, the memory cap and expect cannot be negative")
	case c.Holders < 0 || c.Holders > cluster.MostHolders:
		return c, fmt.Errorf("holders is %d; it must be from %d to %d", c.Holders, cluster.LeastHolders, cluster.MostHolders)
	case c.CallOnly && len(c.Join) == 0:
		return c, errors.New("a node that only calls needs seeds to join")
	case c.Bind == "" && (len(c.Join) > 0 || c.Expect > 1 || c.Advertise != ""):
		return c, errors.New("a node needs a bind address to be part of a cluster")
	case slices.ContainsFunc(c.secrets(), func(s string) bool { return len(s) < MinSecretBytes }):
		return c, fmt.Errorf("a cluster secret needs %d bytes or more", MinSecretBytes)
	}
	c.Timeout = cmp.Or(c.Timeout, 3*time.Second)
	c.LeaveTimeout = cmp.Or(c.LeaveTimeout, 15*time.Second)
	if c.MaxMemory == 0 {
		c.MaxMemory = defaultMaxMemory()
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, cmp.Or(ringfence.ValidateName(c.Name), ringfence.ValidateName(c.Zone), ringfence.ValidateName(c.Cluster))
}

// defaultMaxMemory leaves room for the collector, and for the rest of the process.
func defaultMaxMemory() int64 {
	if limit, err := memlimit.FromCgroup(); err == nil {
		return int64(limit / 3)
	}
	return 2 << 30
}

func (c Config) secrets() []string {
	if c.Secret == "" && len(c.OtherSecrets) == 0 {
		return nil
	}
	return append([]string{c.Secret}, c.OtherSecrets...)
}

// addresses leaves the advertised port zero if it is to be the bound one.
func (c Config) addresses() (bind, advertise netip.AddrPort, err error) {
	if bind, err = ParseBind(c.Bind); err != nil {
		return bind, advertise, err
	}
	text := c.Advertise
	if text == "" && !bind.Addr().IsUnspecified() {
		text = bind.Addr().String()
	}
	exposed := !bind.Addr().IsLoopback()
	if text == "" && c.Secret != "" {
		if text, err = sockaddr.GetPrivateIP(); err != nil || text == "" {
			return bind, advertise, errors.Join(errors.New("this host has no private address; give one to advertise"), err)
		}
	}
	if ip, err := netip.ParseAddr(text); err == nil {
		advertise = netip.AddrPortFrom(ip.Unmap(), 0)
	} else {
		advertise, _ = netip.ParseAddrPort(text)
	}
	switch {
	case c.Secret == "" && (exposed || advertise.IsValid() && !advertise.Addr().IsLoopback()):
		err = fmt.Errorf("%w, because %s is not a loopback address", ErrSecretRequired, cmp.Or(c.Advertise, c.Bind))
	case !advertise.IsValid() || advertise.Addr().IsUnspecified():
		err = fmt.Errorf("advertise address %q is not an IP that peers can reach", text)
	}
	return bind, advertise, err
}

// ParseBind reads an address to listen on: "IP:port", or ":port" for all of them.
// Host names are refused, since what they expose is not plain to see.
func ParseBind(text string) (netip.AddrPort, error) {
	if strings.HasPrefix(text, ":") {
		text = "0.0.0.0" + text
	}
	addr, err := netip.ParseAddrPort(text)
	if err != nil {
		return addr, fmt.Errorf("address %q is not an IP and a port, like 127.0.0.1:7946", text)
	}
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()), nil
}
