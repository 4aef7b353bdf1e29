//go:build unix

package chaos

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// inZones puts each host in the zone that a letter names.
func inZones(hosts []fleet.Host, zones string) []fleet.Host {
	for i := range hosts {
		hosts[i].Zone = zones[i : i+1]
	}
	return hosts
}

func inZone(nodes []*fleet.Process, zone string) []*fleet.Process {
	return slices.DeleteFunc(slices.Clone(nodes), func(p *fleet.Process) bool { return p.Zone != zone })
}

// killZones starts with the zone that has half the nodes.
func killZones(l *lab) {
	l.found(inZones(l.hosts(6), "aaabbc"))
	for _, name := range []string{"a", "b"} {
		zone := inZone(l.fleet.Running(), name)
		l.kill(zone...)
		l.settle()
		l.work()
		l.start(hostsOf(zone)...)
	}
}

// cutZone cuts off the zone that has most of the nodes.
func cutZone(l *lab) {
	nodes := l.found(inZones(l.namespaces(5), "aaabc"))
	zone := inZone(nodes, "a")
	others := without(nodes, zone...)
	l.fault(zone...)
	for _, p := range zone {
		l.drop(p, "", others...)
	}
	l.settle(others...)
	l.awaitDegraded(zone[0])
	l.holdThenHeal(zone...)
}
