package line_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/line"
)

func TestLineIsASortedList(t *testing.T) {
	var (
		l    line.Line[int64]
		list []int64
	)
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		arrival := random.Int64N(300)
		at := line.Position{Arrival: arrival}
		i, found := slices.BinarySearch(list, arrival)
		if found {
			l.Remove(at)
			list = slices.Delete(list, i, i+1)
		} else {
			l.Add(at, arrival, arrival)
			list = slices.Insert(list, i, arrival)
		}
		var before int64
		for _, cost := range list[:i] {
			before += cost
		}
		require.Equal(t, before, l.CostBefore(at))
		require.Equal(t, len(list), l.Len())
	}
	var order []int64
	for arrival := range l.All {
		order = append(order, arrival)
	}
	require.Equal(t, list, order)
	require.Equal(t, list[0], l.First())
}
