package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func TestAllOrNoneLeavesNoReceiptsInABucket(t *testing.T) {
	onBoth(t, func(t *testing.T, l ringfence.Limiter) {
		reserved, each := limited("tokens", "1/s burst 100000"), limited("tokens", "1/s burst 100000")
		reserved.Reserve = true
		d, err := l.Allow(t.Context(), reserved)
		require.NoError(t, err)
		for range 7000 {
			_, err := l.AllowAll(t.Context(), each, limited("total", "1000000/h"))
			require.NoError(t, err)
		}
		reserved.Receipt, reserved.Cost = d.Receipt, 90_000
		d, err = l.Settle(t.Context(), reserved)
		require.NoError(t, err)
		assert.EqualValues(t, 3000, d.Remaining)
	})
}
