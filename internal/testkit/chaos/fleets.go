//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// foundFleet starts thirty nodes in three zones. The seeds are the last three, which stay longest.
func (l *lab) foundFleet() []*fleet.Process {
	l.callersEach, l.pause = 1, 20*time.Millisecond
	hosts := inZones(l.hosts(30), strings.Repeat("abc", 10))
	for _, h := range hosts[27:] {
		l.fleet.Seeds = append(l.fleet.Seeds, h.Bind)
	}
	nodes := l.start(hosts...)
	l.spendIdleKeys(nodes...)
	return nodes
}

func fleetDeploy(l *lab) {
	before := l.foundFleet()
	for batch := range slices.Chunk(before, 8) { // a surge of a quarter
		hosts := l.hosts(len(batch))
		for i := range hosts {
			hosts[i].Zone = batch[i].Zone
		}
		l.start(hosts...)
		l.terminate(batch...)
		l.settle()
	}
	status, err := l.fleet.Running()[0].Status(l.ctx)
	l.must(err)
	l.note = fmt.Sprint(status.Epoch, " epochs in all")
}

// fleetHalving stops every holder, and ten callers with them.
func fleetHalving(l *lab) {
	l.terminate(l.byAge(l.foundFleet())[:15]...)
	l.settle()
}

func fleetZone(l *lab) {
	l.kill(inZone(l.foundFleet(), "a")...)
	l.settle()
}

// killMostHolders leaves no majority. The rest must go on by themselves, with the loss marked.
func killMostHolders(l *lab) {
	l.callersEach = 2
	nodes := l.found(l.hosts(8))
	l.excuse(nodes...)
	for _, p := range nodes[:3] { // first, so that none outlives a new epoch
		l.must(p.Freeze())
	}
	l.kill(nodes[:3]...)
	l.awaitDegraded(nodes[7])
	l.settle()
	l.excuse(nodes[3:]...)
	l.must(fleet.Until(l.ctx, func() error {
		if r := l.load.Call(nodes[7], "rate", "hot0", 1); r.Degraded || r.Failed {
			return errors.New("the fleet has not mended itself")
		}
		return nil
	}))
	l.launch(hostsOf(nodes[:3])...)
	l.awaitNoLoss()
}
