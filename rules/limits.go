package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

func readLimits(v yamlfile.Value) (limits []ringfence.Limit, err error) {
	items := v.Items()
	for i, item := range items {
		if text, _ := item.Text(""); i+1 < len(items) && text != "" && strings.Trim(text, "0123456789") == "" {
			return nil, item.Errorf("limit %q has no window; inside [ ] a comma splits a number, so write 1000 or 1_000 for 1,000", text)
		}
		l, err := readLimit(item)
		if err != nil {
			return nil, err
		}
		limits = append(limits, l)
		if err := ringfence.ValidateLimits(limits); err != nil {
			return nil, item.Wrap(err)
		}
	}
	return limits, nil
}

func readLimit(v yamlfile.Value) (l ringfence.Limit, err error) {
	if !v.IsMap() {
		return parsed(v, "a limit", ringfence.ParseLimit)
	}
	var f request.LimitFields
	asText := func(text string) (string, error) { return text, nil }
	err = v.Read("a limit", yamlfile.Fields{
		"count": into(&f.Count, "count", ringfence.ParseCount), "window": into(&f.Window, "window", ringfence.ParseWindow),
		"burst": into(&f.Burst, "burst", func(text string) (int64, error) {
			n, err := ringfence.ParseCount(text)
			if err != nil || n < 1 {
				return 0, errors.New("burst must be a whole number, 1 or more")
			}
			return n, nil
		}),
		"name": into(&f.Name, "name", asText), "limit": into(&f.Spelled, "limit", asText),
		"from_day": into(&f.FromDay, "from_day", func(text string) (*int64, error) {
			n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			if err != nil {
				return nil, fmt.Errorf("from_day %.20q is not a number between 1 and 31", text)
			}
			return &n, nil
		}),
		"per": into(&f.Per, "per", asText), "zone": into(&f.Zone, "zone", asText),
		"in_flight": into(&f.InFlight, "in_flight", ringfence.ParseCount), "lease": into(&f.Lease, "lease", ringfence.ParseWindow),
		"buckets": into(&f.Buckets, "buckets", func(text string) (int64, error) {
			n, err := ringfence.ParseCount(text)
			if err != nil || n < 1 || n > ringfence.MaxBuckets {
				return 0, fmt.Errorf("buckets must be a whole number from 1 to %d", ringfence.MaxBuckets)
			}
			return n, nil
		}),
	})
	if err != nil {
		return l, err
	}
	l, err = f.Limit()
	return l, v.Wrap(err)
}

func into[T any](field *T, what string, parse func(string) (T, error)) func(yamlfile.Value) error {
	return func(v yamlfile.Value) (err error) { *field, err = parsed(v, what, parse); return err }
}

func parsed[T any](v yamlfile.Value, what string, parse func(string) (T, error)) (result T, err error) {
	text, err := v.Text(what)
	if err != nil {
		return result, err
	}
	result, err = parse(text)
	return result, v.Wrap(err)
}

// isWord reports whether a word stands in place of a list of limits.
func isWord(v yamlfile.Value, word string) bool {
	items := v.Items()
	if len(items) != 1 {
		return false
	}
	text, _ := items[0].Text("")
	return strings.EqualFold(text, word)
}
