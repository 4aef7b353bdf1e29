package engine

import (
	"slices"
	"strings"

	"github.com/gaissmai/bart"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
)

// overrides finds what belongs to the override of a key.
type overrides[T any] struct {
	exact, prefixes map[string]T
	prefixLengths   []int // longest first
	ranges          bart.Table[T]
}

func compileOverrides[T any](given []ringfence.Override, compile func(ringfence.Override) T) *overrides[T] {
	if len(given) == 0 {
		return nil
	}
	c := &overrides[T]{exact: map[string]T{}, prefixes: map[string]T{}}
	for _, o := range given {
		ls := compile(o)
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

func (o *overrides[T]) find(key string) (none T, ok bool) {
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
	return none, false
}

// OverrideFinder returns what finds a key's override, if it has one.
func OverrideFinder(given []ringfence.Override) func(key string) (ringfence.Override, bool) {
	o := compileOverrides(given, func(o ringfence.Override) ringfence.Override { return o })
	return func(key string) (found ringfence.Override, ok bool) {
		if o != nil {
			found, ok = o.find(key)
		}
		return found, ok
	}
}
