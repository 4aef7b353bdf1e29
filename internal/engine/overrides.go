package engine

import (
	"slices"
	"strings"

	"github.com/gaissmai/bart"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
)

// overrides finds the limits of a key that has its own. Without any, it is unlimited.
type overrides struct {
	exact, prefixes map[string]limits
	prefixLengths   []int // longest first
	ranges          bart.Table[limits]
}

func compileOverrides(given []ringfence.Override) *overrides {
	if len(given) == 0 {
		return nil
	}
	c := &overrides{exact: map[string]limits{}, prefixes: map[string]limits{}}
	for _, o := range given {
		ls := convert(o.Limits)
		if prefix, isPrefix := strings.CutSuffix(o.Key, "*"); isPrefix {
			c.prefixes[prefix] = ls
			c.prefixLengths = append(c.prefixLengths, len(prefix))
			continue
		}
		c.exact[o.Key] = ls
		if addresses, ok := clientaddr.ParseRange(o.Key); ok {
			c.ranges.Insert(addresses, ls)
		}
	}
	slices.Sort(c.prefixLengths)
	c.prefixLengths = slices.Compact(c.prefixLengths)
	slices.Reverse(c.prefixLengths)
	return c
}

func (o *overrides) find(key string) (limits, bool) {
	if found, ok := o.exact[key]; ok {
		return found, true
	}
	if o.ranges.Size() > 0 {
		if addresses, isRange := clientaddr.ParseRange(key); isRange {
			if found, ok := o.ranges.LookupPrefix(addresses); ok {
				return found, true
			}
		}
	}
	for _, n := range o.prefixLengths {
		if n <= len(key) {
			if found, ok := o.prefixes[key[:n]]; ok {
				return found, true
			}
		}
	}
	return limits{}, false
}
