package replica

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/peer"
)

func TestRecordsDoNotGrowWithHandoffs(t *testing.T) {
	var a, b recents
	ticket := &peer.Ticket{Caller: 7, Life: longestDelay}
	a.of(ticket, 0).add(1, []byte("first try"))
	a.of(ticket, 0).add(1, []byte("second try"))
	b.of(ticket, 0).add(2, []byte("another call"))
	handOff := func() (bytes int) {
		for _, pair := range [][2]*recents{{&b, &a}, {&a, &b}} {
			whole, err := pair[0].merge(0, pair[1].export(0))
			require.NoError(t, err)
			require.True(t, whole)
		}
		return len(a.of(ticket, 0).records) + len(b.of(ticket, 0).records)
	}
	assert.Equal(t, handOff(), handOff())
	for _, rs := range []*recents{&a, &b} {
		assert.Equal(t, "second try", string(rs.of(ticket, 0).find(1)))
		assert.Equal(t, "another call", string(rs.of(ticket, 0).find(2)))
	}
}
