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
	t = t.In(cmp.Or(zone, time.UTC))
	year, month, date := t.Date()
	days := 1
	switch p {
	case Week:
		date, days = date-(int(t.Weekday())+6)%7, 7
	case Month:
		date, days = 1, time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	}
	first := time.Date(year, month, date, 0, 0, 0, 0, time.UTC)
	start, end = dawn(first, t.Location()), dawn(first.AddDate(0, 0, days), t.Location())
	// Where clocks go back across midnight, the old date shows again for a while.
	if !t.Before(end) {
		return p.Around(end, zone)
	}
	return start, end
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
