package ringfence

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	day = 24 * time.Hour
	// maxSpellingBytes keeps absurd numbers away from the arithmetic.
	maxSpellingBytes = 100
)

// ParseLimit reads a limit as people write it: "50/s", "5/500ms", "3 / MIN",
// "10_000/day", "7/2w", "60 per minute", "100 requests per 1.5 hours".
// The other kinds are "10/s burst 50", "20 in flight" and "1000 per calendar month from day 17 in Asia/Tokyo".
func ParseLimit(text string) (Limit, error) {
	if len(text) > maxSpellingBytes {
		return Limit{}, fmt.Errorf("a limit of %d bytes is too long; write one like 50/s", len(text))
	}
	l, err := parseLimit(strings.Join(strings.Fields(text), " "))
	if err != nil {
		return Limit{}, fmt.Errorf("limit %q: %w", text, err)
	}
	return l, nil
}

func parseLimit(spelled string) (l Limit, err error) {
	if at := max(strings.Index(spelled, "burst"), strings.Index(spelled, "Burst"), strings.Index(spelled, "BURST")); at >= 0 {
		burst := strings.TrimPrefix(strings.TrimLeft(spelled[at+len("burst"):], " :="), "of ")
		if l.Burst, err = ParseCount(burst); err != nil || l.Burst == 0 {
			return l, errors.New("the burst should be a positive whole number, as in 10/s burst 50")
		}
		spelled = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(spelled[:at], " ,;"), " a"), " with")
	}
	if err := checkUnitIsPlain(spelled); err != nil {
		return l, err
	}
	text := strings.ToLower(spelled)
	// A zone's name comes last, and keeps its capitals.
	if words := strings.Fields(spelled); len(words) > 2 && strings.EqualFold(words[len(words)-2], "in") && strings.Contains(text, "calendar") {
		if l.Zone, err = ParseZone(words[len(words)-1]); err != nil {
			return l, err
		}
		text = strings.ToLower(strings.Join(words[:len(words)-2], " "))
	}
	count, window, found := strings.Cut(strings.Replace(text, " per ", "/", 1), "/")
	for _, words := range []string{"in flight", "in-flight", "concurrent"} {
		if !found {
			count, l.InFlight = strings.CutSuffix(text, words)
			found = l.InFlight
		}
	}
	if !found {
		return l, errors.New("write a count and a window, like 50/s or 60 per minute")
	}
	count = strings.TrimSpace(count)
	for _, noun := range []string{"requests", "request", "reqs", "req", "r", "calls", "call"} {
		count = strings.TrimSuffix(count, noun)
	}
	if l.Count, err = ParseCount(count); err != nil {
		return l, err
	}
	if period, isCalendar := strings.CutPrefix(strings.TrimSpace(window), "calendar"); isCalendar {
		l.Per, l.FromDay, err = parseCalendar(period)
	} else if !l.InFlight {
		l.Window, err = ParseWindow(window)
	}
	return l, cmp.Or(err, l.Validate())
}

// parseCalendar reads a period such as "week" or "month from day 17".
func parseCalendar(text string) (p Period, fromDay int, err error) {
	period, day, hasDay := strings.Cut(text, "from")
	if hasDay {
		if fromDay, err = strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(day), "day"))); err != nil || fromDay == 0 {
			return 0, 0, errors.New("the day should be between 1 and 31, as in 1000 per calendar month from day 17")
		}
	}
	p, err = ParsePeriod(period)
	return p, fromDay, err
}

// ParseCount reads a whole number, whose digits may be grouped in threes by
// commas, underscores or spaces.
func ParseCount(text string) (int64, error) {
	text = strings.TrimSpace(text)
	groups := strings.Split(strings.NewReplacer("_", ",", " ", ",").Replace(text), ",")
	for i, g := range groups {
		if g == "" || strings.Trim(g, "0123456789") != "" || i > 0 && len(g) != 3 {
			return 0, fmt.Errorf("count %q is not a positive whole number", text)
		}
	}
	n, err := strconv.ParseInt(strings.Join(groups, ""), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("count %s is above %d", text, int64(MaxCount))
	}
	return n, nil
}

// ParseWindow reads a length of time such as "s", "500ms", "1.5 hours", "1h30m"
// or "30d". A month is 30 days and a year 365.
func ParseWindow(text string) (time.Duration, error) {
	if err := checkUnitIsPlain(text); err != nil {
		return 0, err
	}
	rest := strings.ToLower(strings.TrimSpace(text))
	if unit, ok := unitLength(rest); ok {
		return unit, nil
	}
	if rest == "" || len(rest) > maxSpellingBytes {
		return 0, errors.New("the window should be a length of time, like 30s")
	}
	total := new(big.Rat)
	for rest != "" {
		afterNumber := strings.TrimLeft(rest, "0123456789.")
		number, isNumber := new(big.Rat).SetString(rest[:len(rest)-len(afterNumber)])
		afterNumber = strings.TrimSpace(afterNumber)
		afterUnit := strings.TrimLeftFunc(afterNumber, unicode.IsLetter)
		unit, isUnit := unitLength(afterNumber[:len(afterNumber)-len(afterUnit)])
		if !isNumber || !isUnit {
			return 0, fmt.Errorf("window %q needs a positive number and one of the units ms, s, min, h, day, week, month, year", text)
		}
		total.Add(total, number.Mul(number, big.NewRat(unit.Milliseconds(), 1)))
		rest = strings.TrimSpace(afterUnit)
	}
	if total.Cmp(big.NewRat(MaxWindow.Milliseconds(), 1)) > 0 {
		return 0, fmt.Errorf("window %q is longer than 366d", text)
	}
	if !total.IsInt() {
		return 0, fmt.Errorf("window %q is not a whole number of milliseconds", text)
	}
	return time.Duration(total.Num().Int64()) * time.Millisecond, nil
}

// checkUnitIsPlain refuses a capital M, which is a month to many tools and a minute to others.
func checkUnitIsPlain(text string) error {
	if words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) }); len(words) > 0 && words[len(words)-1] == "M" {
		return errors.New("the unit M is ambiguous; write min or month")
	}
	return nil
}

func unitLength(name string) (time.Duration, bool) {
	switch name {
	case "ms", "msec", "msecs", "millisecond", "milliseconds":
		return time.Millisecond, true
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, true
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute, true
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour, true
	case "d", "day", "days":
		return day, true
	case "w", "wk", "wks", "week", "weeks":
		return 7 * day, true
	case "mo", "month", "months":
		return 30 * day, true
	case "y", "yr", "yrs", "year", "years":
		return 365 * day, true
	}
	return 0, false
}

func formatWindow(w time.Duration) string {
	for _, name := range []string{"day", "h", "min", "s", "ms"} {
		unit, _ := unitLength(name)
		switch {
		case w == unit:
			return name
		case w > 0 && w%unit == 0:
			return fmt.Sprintf("%d%s", w/unit, strings.TrimSuffix(name, "ay"))
		}
	}
	return w.String()
}
