package ringfence_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

// These zones skip midnight, repeat it, go back across it, shift by half an hour,
// or have skipped a whole day.
func TestPeriodsTileTime(t *testing.T) {
	for _, name := range []string{"UTC", "Europe/Berlin", "America/Havana", "America/Santiago", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia"} {
		zone, err := ringfence.ParseZone(name)
		require.NoError(t, err)
		for _, period := range []ringfence.Period{ringfence.Day, ringfence.Week, ringfence.Month} {
			at, _ := period.Around(time.Date(2006, 1, 1, 0, 0, 0, 0, time.UTC), zone)
			for at.Year() < 2042 {
				start, end := period.Around(at, zone)
				require.True(t, start.Equal(at), "%s %s: %s starts at %s", name, period, at, start)
				for _, inside := range []time.Time{at.Add(30 * time.Minute), end.Add(-time.Microsecond)} {
					again, _ := period.Around(inside, zone)
					require.True(t, again.Equal(start), "%s %s: %s", name, period, inside)
				}
				first := end.In(zone)
				require.NotEqual(t, first.Day(), first.Add(-time.Microsecond).Day())
				require.True(t, period != ringfence.Week || first.Weekday() == time.Monday)
				require.True(t, period != ringfence.Month || first.Day() == 1)
				at = end
			}
		}
	}
}
