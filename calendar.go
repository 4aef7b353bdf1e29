package ringfence

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// A Period is a stretch of the calendar.
type Period uint8

// The periods. A week starts on Monday.
const (
	Day Period = iota + 1
	Week
	Month
)

func (p Period) String() string {
	if p < Day || p > Month {
		return fmt.Sprintf("Period(%d)", uint8(p))
	}
	return [...]string{Day: "day", Week: "week", Month: "month"}[p]
}

// ParsePeriod reads "day", "week" or "month".
func ParsePeriod(text string) (Period, error) {
	text = strings.TrimSpace(text)
	for p := Day; p <= Month; p++ {
		if strings.EqualFold(text, p.String()) {
			return p, nil
		}
	}
	return 0, fmt.Errorf("calendar period %.40q is none of day, week and month", text)
}

// ParseZone reads the name of a time zone, such as "Europe/Berlin" or "UTC".
func ParseZone(name string) (*time.Location, error) {
	if name = strings.TrimSpace(name); strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("time zone %.60q is unknown; write one like Europe/Berlin, with its capitals", name)
	}
	return zone, nil
}

// Around returns the start and the end of the period that holds t, in a zone.
// A nil zone means UTC.
func (p Period) Around(t time.Time, zone *time.Location) (start, end time.Time) {
	return Limit{Per: p, Zone: zone}.Around(t)
}

// Around returns the start and the end of a calendar quota's period that holds t.
func (l Limit) Around(t time.Time) (start, end time.Time) {
	t = t.In(cmp.Or(l.Zone, time.UTC))
	year, month, date := t.Date()
	first := time.Date(year, month, date, 0, 0, 0, 0, time.UTC)
	next := first.AddDate(0, 0, 1)
	switch l.Per {
	case Week:
		first = first.AddDate(0, 0, -(int(t.Weekday())+6)%7)
		next = first.AddDate(0, 0, 7)
	case Month:
		if first.Before(l.billingDay(year, month)) {
			month--
		}
		first, next = l.billingDay(year, month), l.billingDay(year, month+1)
	}
	start, end = dawn(first, t.Location()), dawn(next, t.Location())
	// Where clocks go back across midnight, the old date shows again for a while.
	if !t.Before(end) {
		return l.Around(end)
	}
	return start, end
}

func (l Limit) billingDay(year int, month time.Month) time.Time {
	last := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return time.Date(year, month, min(max(l.FromDay, 1), last), 0, 0, 0, 0, time.UTC)
}

// dawn is the first instant at which a zone's clocks show the date, or a later
// one. time.Date will not do: daylight saving skips midnight in some zones and
// repeats it in others, and it may then pick either side.
func dawn(date time.Time, zone *time.Location) (first time.Time) {
	for _, nearby := range []time.Time{date.Add(-day), date.Add(day)} {
		_, offset := nearby.In(zone).Zone()
		midnight := date.Add(-time.Duration(offset) * time.Second)
		_, actual := midnight.In(zone).Zone()
		if actual >= offset && (first.IsZero() || midnight.Before(first)) {
			first = midnight
		}
	}
	return first
}
