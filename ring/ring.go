// Package ring places keys on members: hash(key) gives a partition, and a
// consistent hash over the members gives each partition an owner and a backup.
package ring

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/buraksezer/consistent"
	"github.com/cespare/xxhash/v2"
)

// Partitions is how many partitions a cluster has.
const Partitions = 271

const (
	pointsPerMember = 50
	// maxLoad caps a member's partitions, as a multiple of the mean.
	maxLoad = 1.25
)

// Partition maps a key to one of n partitions. Rule and key are hashed apart,
// so no two pairs can be spelled alike.
func Partition(rule, key string, n int) int {
	p, _ := bits.Mul64(xxhash.Sum64String(key)^bits.RotateLeft64(xxhash.Sum64String(rule), 1), uint64(n))
	return int(p)
}

// A Table is an immutable placement. It depends only on the set of names.
type Table struct {
	owners, backups []string
}

type member string

func (m member) String() string { return string(m) }

type hasher struct{}

func (hasher) Sum64(data []byte) uint64 { return xxhash.Sum64(data) }

// New places the given number of partitions on the named members.
func New(names []string, partitions int) (*Table, error) {
	if len(names) == 0 || partitions < 1 {
		return nil, errors.New("ring: need at least one member and one partition")
	}
	members := make([]consistent.Member, len(names))
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("ring: member name %q is empty or repeated", name)
		}
		members[i] = member(name)
	}
	c := consistent.New(members, consistent.Config{
		Hasher: hasher{}, PartitionCount: partitions, ReplicationFactor: pointsPerMember, Load: maxLoad,
	})
	t := &Table{owners: make([]string, partitions), backups: make([]string, partitions)}
	for p := range t.owners {
		t.owners[p] = c.GetPartitionOwner(p).String()
	}
	if len(names) > 1 {
		for _, name := range names {
			t.placeBackups(c, name)
		}
	}
	return t, nil
}

// placeBackups backs each of the owner's partitions with the member that would
// own it were the owner gone. The library's GetClosestN names other members.
func (t *Table) placeBackups(c *consistent.Consistent, owner string) {
	if !slices.Contains(t.owners, owner) {
		return
	}
	c.Remove(owner)
	for p := range t.owners {
		if t.owners[p] == owner {
			t.backups[p] = c.GetPartitionOwner(p).String()
		}
	}
	c.Add(member(owner))
}

// Owner names the member that decides the partition's calls.
func (t *Table) Owner(partition int) string { return t.owners[partition] }

// Backup names the member that holds the second copy, or is empty if the table
// has a single member.
func (t *Table) Backup(partition int) string { return t.backups[partition] }
