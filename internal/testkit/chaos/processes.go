//go:build unix

package chaos

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// The targets for a call at a surviving node.
const (
	graceful   = 250 * time.Millisecond
	afterCrash = time.Second
	afterHang  = 2500 * time.Millisecond
)

// ProcessScenarios need nothing but signals and loopback.
func ProcessScenarios() []Scenario {
	return []Scenario{
		{"kill-each-node", afterCrash, killEachNode},
		{"restart-at-once", afterCrash, restartAtOnce},
		{"freeze-and-wake", afterHang, freezeAndWake},
		{"terminate-several", graceful, terminateSeveral},
		{"rolling-replacement-idle", graceful, rollingReplacementIdle},
		{"rolling-restart-one-seed", graceful, rollingRestartOneSeed},
		{"scale-1-3-10-2", graceful, scale},
		{"start-one-by-one", graceful, startOneByOne},
		{"two-lose-younger", afterCrash, twoLoseYounger},
		{"two-lose-older", afterCrash, twoLoseOlder},
		{"three-lose-two", afterCrash, threeLoseTwo},
		{"restart-all", graceful, restartAll},
		{"kill-all", afterCrash, killAll},
		{"kill-only-node", afterCrash, killOnlyNode},
		{"reboot-all", afterCrash, rebootAll},
		{"kill-most-holders", afterCrash, killMostHolders},
		{"kill-zones", afterCrash, killZones},
		{"change-secret", graceful, changeSecret},
	}
}

func without(nodes []*fleet.Process, gone ...*fleet.Process) []*fleet.Process {
	return slices.DeleteFunc(slices.Clone(nodes), func(p *fleet.Process) bool { return slices.Contains(gone, p) })
}

func hostsOf(nodes []*fleet.Process) (hosts []fleet.Host) {
	for _, p := range nodes {
		hosts = append(hosts, p.Host)
	}
	return hosts
}

func killEachNode(l *lab) {
	for _, p := range l.found(l.hosts(3)) {
		l.kill(p)
		l.settle()
		l.work()
		l.start(p.Host)
	}
}

// restartAtOnce brings the name back before gossip has noticed the crash: at the
// same address, then at a new one.
func restartAtOnce(l *lab) {
	nodes := l.found(l.hosts(3))
	l.kill(nodes[0])
	l.start(nodes[0].Host)
	l.kill(nodes[1])
	l.start(l.fleet.NewHost(nodes[1].Name))
}

func (l *lab) freezeThenWake(p *fleet.Process) {
	l.fault(p)
	l.must(p.Freeze())
	l.settle(without(l.fleet.Running(), p)...)
	l.work()
	l.must(p.Wake())
	l.settle()
	l.work()
}

func freezeAndWake(l *lab) {
	for _, p := range l.found(l.hosts(3))[:2] {
		l.freezeThenWake(p)
	}
}

func terminateSeveral(l *lab) {
	nodes := l.found(l.hosts(5))
	l.terminate(nodes[:3]...)
	l.settle()
}

func rollingReplacementIdle(l *lab) {
	l.quiet = true
	for _, p := range l.found(l.hosts(3)) {
		l.terminate(p)
		l.start(l.hosts(1)...)
		l.fleet.Seeds = []string{l.fleet.Running()[2].Bind}
	}
}

// rollingRestartOneSeed restarts the only seed, which has nobody to join and must
// be found by the others before it founds a cluster of its own.
func rollingRestartOneSeed(l *lab) {
	nodes := l.found(l.hosts(1))
	for _, p := range append(nodes, l.start(l.hosts(2)...)...) {
		l.terminate(p)
		l.start(p.Host)
	}
}

func scale(l *lab) {
	nodes := l.found(l.hosts(1))
	nodes = append(nodes, l.start(l.hosts(2)...)...)
	nodes = append(nodes, l.start(l.hosts(7)...)...)
	l.terminate(nodes[:8]...)
	l.settle()
}

// startOneByOne lists all three as seeds. The first must wait for a second.
func startOneByOne(l *lab) {
	hosts := l.hosts(3)
	l.fleet.Seeds = []string{hosts[0].Bind, hosts[1].Bind, hosts[2].Bind}
	first := l.launch(hosts[0])[0]
	l.excuse(first)
	l.awaitDegraded(first)
	l.start(hosts[1])
	l.spendIdleKeys(first)
	l.drive(first)
	l.start(hosts[2])
}

func twoLoseYounger(l *lab) {
	nodes := l.found(l.hosts(2))
	l.kill(nodes[1])
	l.settle()
}

// twoLoseOlder leaves half of the roster without its oldest, which is no
// majority. The restart proves the other half dead, and no count is lost.
func twoLoseOlder(l *lab) {
	nodes := l.found(l.hosts(2))
	l.excuse(nodes[1])
	l.kill(nodes[0])
	l.awaitDegraded(nodes[1])
	l.start(nodes[0].Host)
}

// threeLoseTwo loses both copies of a third of the keys. The survivor is exact
// again once an operator has accepted that.
func threeLoseTwo(l *lab) {
	nodes := l.found(l.hosts(3))
	survivor := nodes[2]
	l.excuse(survivor)
	l.fault(nodes[:2]...)
	// Frozen first, so that the second to die cannot outlive a new epoch.
	for _, p := range nodes[:2] {
		l.must(p.Freeze())
	}
	l.kill(nodes[:2]...)
	l.awaitDegraded(survivor)
	l.forgetPast()
	for _, p := range nodes[:2] {
		l.must(survivor.Forget(l.ctx, p.Name))
	}
	l.awaitNoLoss()
}

// changeSecret takes three rolling restarts: accept the new, use it, drop the old.
func changeSecret(l *lab) {
	nodes := l.found(l.hosts(3))
	old, next := l.fleet.Secret, "the next "+l.fleet.Secret
	for _, secrets := range []string{old + "\n" + next, next + "\n" + old, next} {
		l.must(os.WriteFile(filepath.Join(l.fleet.Dir, "secret"), []byte(secrets), 0o600))
		for i, p := range nodes {
			l.terminate(p)
			nodes[i] = l.start(p.Host)[0]
		}
	}
}
