package ringfence_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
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

func TestBillingDays(t *testing.T) {
	berlin, err := ringfence.ParseZone("Europe/Berlin")
	require.NoError(t, err)
	for _, c := range []struct {
		day            int
		at, start, end string
	}{
		{31, "2027-02-27 23:59", "2027-01-31 00:00", "2027-02-28 00:00"},
		{31, "2027-02-28 00:00", "2027-02-28 00:00", "2027-03-31 00:00"},
		{30, "2028-02-29 12:00", "2028-02-29 00:00", "2028-03-30 00:00"},
		{31, "2027-05-01 00:00", "2027-04-30 00:00", "2027-05-31 00:00"},
		{17, "2027-01-02 00:00", "2026-12-17 00:00", "2027-01-17 00:00"},
		{28, "2027-03-28 01:00", "2027-03-28 00:00", "2027-04-28 00:00"}, // the clocks go forward that night
	} {
		const layout = "2006-01-02 15:04"
		at, err := time.ParseInLocation(layout, c.at, berlin)
		require.NoError(t, err)
		start, end := ringfence.Limit{Per: ringfence.Month, FromDay: c.day, Zone: berlin}.Around(at)
		assert.Equal(t, []string{c.start, c.end}, []string{start.In(berlin).Format(layout), end.In(berlin).Format(layout)})
	}
	for _, text := range []string{"9 per calendar month from day 0", "9 per calendar month from day 32", "9 per calendar week from day 2"} {
		_, err := ringfence.ParseLimit(text)
		assert.Error(t, err, text)
	}
}
