//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// gossipGivesUp is longer than memberlist takes to declare a node dead and then
// stop gossiping to it, after which it would never mend a split by itself.
const gossipGivesUp = 35 * time.Second

// PartitionScenarios cut real links with nftables. They need root, and a network
// namespace with nothing else in it: run them under "unshare --net --mount".
func PartitionScenarios() []Scenario {
	return []Scenario{
		{"split-1-2", afterHang, func(l *lab) { split(l, 3, 1) }},
		{"split-2-3", afterHang, func(l *lab) { split(l, 5, 2) }},
		{"cut-zone", afterHang, cutZone},
		{"cut-between-two", afterHang, cutBetweenTwo},
		{"loss-10-percent", 3 * time.Second, packetLoss},
	}
}

// split cuts off the oldest nodes, so the leader goes with them.
func split(l *lab, size, minority int) {
	nodes := l.found(l.namespaces(size))
	small, large := nodes[:minority], nodes[minority:]
	// Two nodes may hold both copies of a key, whose answers must then be marked.
	if l.fault(small...); minority > 1 {
		l.mayMark = 1.0 / 3
	}
	for _, p := range small {
		l.drop(p, "", large...)
	}
	l.settle(large...)
	l.awaitDegraded(small[0])
	l.holdThenHeal(small...)
}

func cutBetweenTwo(l *lab) {
	nodes := l.found(l.namespaces(3))
	l.fault()
	l.drop(nodes[1], "", nodes[2])
	l.settle(nodes[:2]...)
	l.holdThenHeal(nodes[1])
}

// packetLoss may evict nodes whose streams stall, so any node may degrade at times.
func packetLoss(l *lab) {
	nodes := l.found(l.namespaces(3))
	l.fault()
	l.mayMark = 1.0 / 2
	l.drop(nodes[0], "numgen random mod 100 < 10", nodes[1:]...)
	l.drop(nodes[1], "numgen random mod 100 < 10", nodes[2])
	l.holdThenHeal(nodes[:2]...)
}

func (l *lab) holdThenHeal(filtered ...*fleet.Process) {
	l.must(fleet.Sleep(l.ctx, gossipGivesUp))
	for _, p := range filtered {
		l.must(run("ip netns exec %s nft flush ruleset", p.Namespace))
	}
	l.awaitNoLoss()
}

// drop discards the packets between p and the others that match the condition.
// Those that leave are dropped after routing, so the sender is not told.
func (l *lab) drop(p *fleet.Process, condition string, others ...*fleet.Process) {
	var ips []string
	for _, other := range others {
		ip, _, _ := net.SplitHostPort(other.Bind)
		ips = append(ips, ip)
	}
	l.must(run("ip netns exec %s nft add table ip chaos ; "+
		"add chain ip chaos in { type filter hook input priority 0 ; } ; "+
		"add chain ip chaos out { type filter hook postrouting priority 0 ; } ; "+
		"add rule ip chaos in ip saddr { %[2]s } %[3]s drop ; add rule ip chaos out ip daddr { %[2]s } %[3]s drop",
		p.Namespace, strings.Join(ips, ", "), condition))
}

// namespaces makes hosts on a bridge that leads nowhere else.
func (l *lab) namespaces(n int) (hosts []fleet.Host) {
	if interfaces, err := net.Interfaces(); err != nil || len(interfaces) != 1 {
		l.must(errors.Join(err, errors.New(`partition scenarios must run under "unshare --net --mount"`)))
	}
	undo := func(format, name string) { l.cleanup = append(l.cleanup, func() error { return run(format, name) }) }
	l.must(run("ip link add chaos type bridge"))
	undo("ip link delete %s", "chaos")
	l.must(errors.Join(run("ip link set lo up"), run("ip addr add 198.18.0.254/24 dev chaos"), run("ip link set chaos up")))
	for i := 1; i <= n; i++ {
		ns, ip, link := fmt.Sprintf("ringfence-%d-%d", os.Getpid(), i), fmt.Sprint("198.18.0.", i), fmt.Sprint("host", i)
		l.must(run("ip netns add %s", ns))
		l.must(run("ip link add %s type veth peer name eth0 netns %s", link, ns))
		undo("ip link delete %s", link)
		undo("ip netns delete %s", ns)
		l.must(errors.Join(
			run("ip link set %s master chaos up", link), run("ip -n %s addr add %s/24 dev eth0", ns, ip),
			run("ip -n %s link set eth0 up", ns), run("ip -n %s link set lo up", ns),
		))
		hosts = append(hosts, fleet.Host{Name: fmt.Sprint("n", i), Bind: ip + ":7946", HTTP: ip + ":8080", GRPC: ip + ":8081", Namespace: ns})
	}
	return hosts
}

func run(format string, args ...any) error {
	words := strings.Fields(fmt.Sprintf(format, args...))
	if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(words, " "), err, output)
	}
	return nil
}
