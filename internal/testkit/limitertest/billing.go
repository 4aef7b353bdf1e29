package limitertest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence"
)

func billingCases() []contractCase {
	return []contractCase{{"billing day", billingDay}, {"moved billing day", movedBillingDay}}
}

// nextMonth moves to the next month's start. It returns what moves to a day from then on, and gives that date.
func (t *trial) nextMonth() (goTo func(months, day int) time.Time, date func(months, day int) time.Time) {
	year, month, _ := t.clock.Wall().UTC().Date()
	date = func(months, day int) time.Time {
		return time.Date(year, month+1+time.Month(months), day, 0, 0, 0, 0, time.UTC)
	}
	return func(months, day int) time.Time {
		t.clock.Advance(date(months, day).Sub(t.clock.Wall()))
		return date(months, day)
	}, date
}

func billedOn(key string, day int) ringfence.Request {
	return ringfence.Request{Rule: "plan", Key: key, Limits: []ringfence.Limit{{Count: 3, Per: ringfence.Month, FromDay: day}}}
}

func billingDay(t *trial) {
	goTo, date := t.nextMonth()
	goTo(0, 16)
	assert.Equal(t, 3, t.passes(4, billedOn("k", 17)))
	assert.Equal(t, day, t.allow(billedOn("k", 17)).RetryAfter)
	goTo(0, 17)
	assert.Equal(t, 3, t.passes(4, billedOn("k", 17)))
	now := goTo(1, 2)
	assert.Equal(t, date(1, 17).Sub(now), t.allow(billedOn("k", 17)).RetryAfter)
}

func movedBillingDay(t *trial) {
	goTo, date := t.nextMonth()
	goTo(0, 3)
	moves := []int{5, 10, 17}
	for _, to := range moves {
		assert.Equal(t, 2, t.passes(2, billedOn(fmt.Sprint(to), 1)))
	}
	goTo(0, 10)
	for _, to := range moves {
		assert.Equal(t, 1, t.passes(3, billedOn(fmt.Sprint(to), to)), "to day %d", to)
	}
	assert.EqualValues(t, 3, t.usage(billedOn("5", 5)).Limits[0].Used)
	for _, now := range [][2]int{{0, 10}, {1, 2}} {
		at := goTo(now[0], now[1])
		for _, to := range moves {
			assert.Equal(t, date(1, to).Sub(at), t.allow(billedOn(fmt.Sprint(to), to)).RetryAfter, "to day %d, at %s", to, at)
		}
	}
	for _, to := range moves {
		goTo(1, to)
		assert.Equal(t, 3, t.passes(4, billedOn(fmt.Sprint(to), to)), "to day %d", to)
	}
}
