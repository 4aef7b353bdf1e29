package rules

import (
	"strings"
	"time"

	"github.com/ringfence-go/ringfence"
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
	var (
		inFlight int64
		lease    time.Duration
	)
	err = v.Read("a limit", yamlfile.Fields{
		"count":  func(v yamlfile.Value) (err error) { l.Count, err = parsed(v, "count", ringfence.ParseCount); return },
		"window": func(v yamlfile.Value) (err error) { l.Window, err = parsed(v, "window", ringfence.ParseWindow); return },
		"per":    func(v yamlfile.Value) (err error) { l.Per, err = parsed(v, "per", ringfence.ParsePeriod); return },
		"zone":   func(v yamlfile.Value) (err error) { l.Zone, err = parsed(v, "zone", ringfence.ParseZone); return },
		"in_flight": func(v yamlfile.Value) (err error) {
			l.InFlight = true
			inFlight, err = parsed(v, "in_flight", ringfence.ParseCount)
			return err
		},
		"lease": func(v yamlfile.Value) (err error) { lease, err = parsed(v, "lease", ringfence.ParseWindow); return },
		"buckets": func(v yamlfile.Value) error {
			n, err := parsed(v, "buckets", ringfence.ParseCount)
			if err != nil || n < 1 || n > ringfence.MaxBuckets {
				return v.Errorf("buckets must be a whole number from 1 to %d", ringfence.MaxBuckets)
			}
			l.Buckets = int(n)
			return nil
		},
	})
	switch {
	case err != nil:
	case l.InFlight && l.Count == 0 && l.Window == 0:
		l.Count, l.Window = inFlight, lease
	case l.InFlight || lease != 0:
		err = v.Errorf("a limit on calls in flight is written {in_flight: 20, lease: 30s}")
	case l.Count == 0 || l.Window == 0 && l.Per == 0:
		err = v.Errorf("a limit needs a count and a window, both above zero")
	}
	return l, err
}

func parsed[T any](v yamlfile.Value, what string, parse func(string) (T, error)) (result T, err error) {
	text, err := v.Text(what)
	if err != nil {
		return result, err
	}
	result, err = parse(text)
	return result, v.Wrap(err)
}
