package ringfence_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func ExampleParseLimit() {
	limit, err := ringfence.ParseLimit("60 per minute")
	fmt.Println(limit.Count, limit.Window, err)
	// Output: 60 1m0s <nil>
}

func TestSpellingsOfALimit(t *testing.T) {
	for want, spellings := range map[ringfence.Limit][]string{
		{Count: 3, Window: time.Minute}: {
			"3/min", "3 / MIN", "3/60s", "3 per minute", " 3/m ", "3/1 Minute", "3r/m", "3 requests per 60 seconds", "3\u00a0/\tmin", "3/0.5m30s",
		},
		{Count: 5, Window: 500 * time.Millisecond}:       {"5/500ms", "5/0.5s", "5/.5 sec"},
		{Count: 10000, Window: 24 * time.Hour}:           {"10000/day", "10,000/d", "10_000/24h", "10 000 per day"},
		{Count: 7, Window: 14 * 24 * time.Hour}:          {"7/2w", "7 per 2 weeks"},
		{Count: 1, Window: 30 * 24 * time.Hour}:          {"1/month", "1/30d"},
		{Count: 10, Window: time.Second, Burst: 1500}:    {"10/s burst 1500", "10 per second, Burst: 1,500", "10r/s burst=1500", "10/s with a burst of 1500"},
		{Count: 4, InFlight: true}:                       {"4 in flight", "4 In-Flight", "4 concurrent", "4 calls in flight"},
		{Count: 9, Per: ringfence.Month, Zone: time.UTC}: {"9/calendar month in utc", "9 per Calendar Month in UTC"},
		{Count: 1e15, Window: 365 * 24 * time.Hour}:      {"1000000000000000/year"},
	} {
		for _, text := range append(spellings, want.String()) {
			got, err := ringfence.ParseLimit(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, text)
		}
	}
}

func TestBadLimitsNameTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"": "count and a window", "50": "count and a window", "/s": "whole number", "5/": "length of time",
		"0/s": "count 0", "-1/s": "whole number", "1.5/s": "whole number", "1,5/s": "whole number", "1.000/s": "whole number",
		"5/60": "units", "5/fortnight": "units", "5/-1s": "units", "5/s/s": "units", "5/1e9s": "units",
		"5/0s": "between 1ms", "5/0.5ms": "milliseconds", "5/2y": "longer than", "5/99999999999999999999w": "longer than",
		"5/calendar year": "none of day", "5/calendar day in Mars/Olympus": "is unknown", "5/calendar day in Local": "may differ",
		"99999999999999999999/s": "above", strings.Repeat("9", 1000): "too long",
	} {
		_, err := ringfence.ParseLimit(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestZoneWithoutANameIsRefused(t *testing.T) {
	assert.ErrorContains(t, ringfence.Limit{Count: 1, Per: ringfence.Day, Zone: time.FixedZone("", 3600)}.Validate(), "no name")
}

func FuzzParseLimit(f *testing.F) {
	for _, seed := range []string{"3/min", "1,000 per 1h30m", "5/.5s", "1/366d", "2 in flight", "7/s burst 9", "9/calendar week in Asia/Tokyo"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := ringfence.ParseLimit(text); err == nil {
			again, err := ringfence.ParseLimit(l.String())
			require.NoError(t, err)
			require.Equal(t, l.String(), again.String())
		}
	})
}
