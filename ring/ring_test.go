package ring_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/ring"
)

func names(n int) (list []string) {
	for i := range n {
		list = append(list, string(rune('a'+i)))
	}
	return list
}

func table(t *testing.T, names []string) *ring.Table {
	table, err := ring.New(names, ring.Partitions)
	require.NoError(t, err)
	return table
}

func spell(table *ring.Table) string {
	var b strings.Builder
	for p := range ring.Partitions {
		b.WriteString(table.Owner(p) + table.Backup(p) + " ")
	}
	return b.String()
}

// If the partitions change, so must peer.Version and the format of the journal.
// If the table changes, an upgrade moves partitions for nothing.
func TestGolden(t *testing.T) {
	var partitions []int
	for _, pair := range [][2]string{{"vendor", "acme"}, {"a_b", "c"}, {"a", "b_c"}, {"", "k"}, {"k", "k"}} {
		partitions = append(partitions, ring.Partition(pair[0], pair[1], ring.Partitions))
	}
	assert.Equal(t, "[127 108 50 31 72]", fmt.Sprint(partitions))
	assert.Equal(t, "ca ab ac bc cb ac ba ba bc ab ab cb bc ac ba ab", spell(table(t, names(3)))[:47])
	assert.Equal(t, "e19584467a9ce576", fmt.Sprintf("%x", xxhash.Sum64String(spell(table(t, names(10))))))
}

func TestOrderOfNamesIsIrrelevant(t *testing.T) {
	assert.Equal(t, spell(table(t, []string{"a", "b", "c"})), spell(table(t, []string{"c", "a", "b"})))
}

func TestBackupIsTheNextOwner(t *testing.T) {
	for _, size := range []int{2, 3, 10} {
		whole := table(t, names(size))
		for i, gone := range names(size) {
			rest, owned := table(t, slices.Delete(names(size), i, i+1)), 0
			for p := range ring.Partitions {
				if whole.Owner(p) == gone {
					owned++
					require.Equal(t, rest.Owner(p), whole.Backup(p))
				}
			}
			assert.InEpsilon(t, ring.Partitions/size, owned, 0.5)
		}
	}
	assert.Empty(t, table(t, names(1)).Backup(0))
}

func TestBadMembers(t *testing.T) {
	for _, members := range [][]string{nil, {""}, {"a", "a"}} {
		_, err := ring.New(members, ring.Partitions)
		assert.Error(t, err)
	}
}

func Example() {
	table, _ := ring.New([]string{"a", "b", "c"}, ring.Partitions)
	p := ring.Partition("vendor", "acme", ring.Partitions)
	fmt.Println(table.Owner(p), table.Backup(p))
	// Output: c a
}

func TestZonesKeepCopiesApartAndLoadEven(t *testing.T) {
	for zones, most := range map[string]float64{"abc": 1.25, "aabbcc": 1.1, "aaabbc": 1.1, "aaaabbbcc": 1.1, "aabbc": 1.1, "aabb": 1.1, "aaaabc": 1.51, "aab": 1.51} {
		members, zoneOf, load := []ring.Member{}, map[string]rune{}, map[string]float64{}
		for i, zone := range zones {
			members, zoneOf[fmt.Sprint(i)] = append(members, ring.Member{Name: fmt.Sprint(i), Zone: string(zone)}), zone
		}
		table, err := ring.NewInZones(members, ring.Partitions)
		require.NoError(t, err)
		for p := range ring.Partitions {
			require.NotEqual(t, zoneOf[table.Owner(p)], zoneOf[table.Backup(p)])
			load[table.Owner(p)]++
			load[table.Backup(p)]++
		}
		// A zone holds at most one copy of each, so beside a very large one the others must hold more.
		assert.Less(t, slices.Max(slices.Collect(maps.Values(load))), most*2*ring.Partitions/float64(len(zones)), zones)
	}
}

func TestOneZoneIsAsNone(t *testing.T) {
	inOne, err := ring.NewInZones([]ring.Member{{Name: "a", Zone: "z"}, {Name: "b", Zone: "z"}, {Name: "c", Zone: "z"}}, ring.Partitions)
	require.NoError(t, err)
	assert.Equal(t, spell(table(t, names(3))), spell(inOne))
}
