package caller

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/window"
)

func TestFunnelIsForQueuesAndNotForDistance(t *testing.T) {
	const ms = window.Millisecond
	share := func(fastest, usual, gap window.Micros) (on int) {
		var f funnel
		for i := range window.Micros(100 * funnelRound) {
			if f.note(i*gap, map[bool]window.Micros{true: fastest, false: usual}[i == 0]); f.on.Load() {
				on++
			}
		}
		return on / funnelRound
	}
	assert.Greater(t, share(ms/10, 5*ms, ms), 90)
	assert.Zero(t, share(3*ms, 5*ms, ms), "a slow network")
	assert.Zero(t, share(ms/10, 5*ms, 100*ms), "too few calls to batch")
}
