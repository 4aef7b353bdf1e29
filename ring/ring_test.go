package ring_test

import (
	"fmt"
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

// If the partitions change, so must protocol.Version and the snapshot format.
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
