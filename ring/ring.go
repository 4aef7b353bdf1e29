// Package ring places keys on members: hash(key) gives a partition, and a
// consistent hash over the members gives each partition an owner and a backup.
package ring

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/buraksezer/consistent"
	"github.com/cespare/xxhash/v2"
)

// Partitions is how many partitions a cluster has.
const Partitions = 271

const (
	pointsPerMember = 50
	// maxLoad caps a member's partitions, as a multiple of the mean.
	maxLoad = 1.25
	// maxCopies is the same for all that a member holds, as far as its zone allows.
	maxCopies = 1.05
)

// Partition maps a key to one of n partitions. Rule and key are hashed apart,
// so no two pairs can be spelled alike.
func Partition(rule, key string, n int) int {
	p, _ := bits.Mul64(xxhash.Sum64String(key)^bits.RotateLeft64(xxhash.Sum64String(rule), 1), uint64(n))
	return int(p)
}

// A Table is an immutable placement. It depends only on the set of members.
type Table struct {
	owners, backups []string
}

type member string

func (m member) String() string { return string(m) }

type hasher struct{}

func (hasher) Sum64(data []byte) uint64 { return xxhash.Sum64(data) }

// A Member is a name, and the zone that it fails with. One without a zone fails alone.
type Member struct{ Name, Zone string }

// SharesZone reports whether two members fail together.
func (m Member) SharesZone(other Member) bool {
	return m == other || m.Zone != "" && m.Zone == other.Zone
}

// New places the given number of partitions on the named members.
func New(names []string, partitions int) (*Table, error) {
	members := make([]Member, len(names))
	for i, name := range names {
		members[i].Name = name
	}
	return NewInZones(members, partitions)
}

// NewInZones is New that keeps each partition's two copies in different zones, if there are two.
func NewInZones(members []Member, partitions int) (*Table, error) {
	if len(members) == 0 || partitions < 1 {
		return nil, errors.New("ring: need at least one member and one partition")
	}
	members = slices.SortedFunc(slices.Values(members), func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	points := make([]consistent.Member, len(members))
	for i, m := range members {
		if m.Name == "" || i > 0 && m.Name == members[i-1].Name {
			return nil, fmt.Errorf("ring: member name %q is empty or repeated", m.Name)
		}
		points[i] = member(m.Name)
	}
	c := consistent.New(points, consistent.Config{
		Hasher: hasher{}, PartitionCount: partitions, ReplicationFactor: pointsPerMember, Load: maxLoad,
	})
	t := &Table{owners: make([]string, partitions), backups: make([]string, partitions)}
	for p := range t.owners {
		t.owners[p] = c.GetPartitionOwner(p).String()
	}
	if zones := zonesOf(members); len(members) > 1 {
		for _, zone := range zones {
			t.placeBackups(c, zone)
		}
		if len(zones) < len(members) {
			t.evenOut(zones)
		}
	}
	return t, nil
}

// zonesOf groups the names. If all are in one zone, each is a zone by itself.
func zonesOf(members []Member) (zones [][]string) {
	several := slices.ContainsFunc(members, func(m Member) bool { return !m.SharesZone(members[0]) })
	numbers := map[string]int{}
	for _, m := range members {
		number, known := numbers[m.Zone]
		if !known || m.Zone == "" || !several {
			number, zones = len(zones), append(zones, nil)
		}
		numbers[m.Zone], zones[number] = number, append(zones[number], m.Name)
	}
	return zones
}

// placeBackups backs each of a zone's partitions with the member that would
// own it were the zone gone. The library's GetClosestN names other members.
func (t *Table) placeBackups(c *consistent.Consistent, zone []string) {
	for _, name := range zone {
		c.Remove(name)
	}
	for p := range t.owners {
		if slices.Contains(zone, t.owners[p]) {
			t.backups[p] = c.GetPartitionOwner(p).String()
		}
	}
	for _, name := range zone {
		c.Add(member(name))
	}
}

// evenOut moves backups off the members that hold more than their part, as those of a small zone would.
func (t *Table) evenOut(zones [][]string) {
	load, zoneOf, names := map[string]int{}, map[string]int{}, slices.Concat(zones...)
	for p := range t.owners {
		load[t.owners[p]]++
		load[t.backups[p]]++
	}
	for i, zone := range zones {
		for _, name := range zone {
			zoneOf[name] = i
		}
	}
	for moved, most := true, maxCopies*float64(2*len(t.owners))/float64(len(names)); moved; {
		moved = false
		for p, from := range t.backups {
			to := from
			for _, name := range names {
				if zoneOf[name] != zoneOf[t.owners[p]] && load[name] < load[to] {
					to = name
				}
			}
			if float64(load[from]) > most && load[to]+1 < load[from] {
				t.backups[p], load[from], load[to], moved = to, load[from]-1, load[to]+1, true
			}
		}
	}
}

// Owner names the member that decides the partition's calls.
func (t *Table) Owner(partition int) string { return t.owners[partition] }

// Backup names the member that holds the second copy, or is empty if the table
// has a single member.
func (t *Table) Backup(partition int) string { return t.backups[partition] }
