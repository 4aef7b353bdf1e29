package window_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ringfence-go/ringfence/window"
)

const (
	ms    = window.Millisecond
	start = 1_000_000 * window.Second
)

// TestMain fixes the seed, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "300") != nil {
		panic("rapid has other flags")
	}
	m.Run()
}

// A list is the plain form of a log: one timestamp per unit admitted.
type list []window.Micros

func (l list) inside(now, span window.Micros) list {
	return slices.DeleteFunc(slices.Clone(l), func(at window.Micros) bool { return at+span <= now })
}

func (l *list) decide(now window.Micros, q *window.Query) window.Verdict {
	v := window.Verdict{Allowed: true}
	for i, limit := range q.Limits {
		inside := l.inside(now, limit.Window)
		if excess := int64(len(inside)) + q.Cost - limit.Count; excess > 0 {
			if wait := inside[excess-1] + limit.Window - now; wait > v.RetryAfter {
				v = window.Verdict{Tightest: uint8(i), RetryAfter: wait}
			}
		}
	}
	if v.Allowed && q.Op == window.Take {
		*l = append(*l, slices.Repeat(list{now}, int(q.Cost))...)
	}
	left := func(i uint8) int64 { return q.Limits[i].Count - int64(len(l.inside(now, q.Limits[i].Window))) }
	for i := range uint8(len(q.Limits)) {
		if v.Allowed && left(i) <= left(v.Tightest) { // limits are drawn shortest first
			v.Tightest = i
		}
	}
	v.Remaining = left(v.Tightest)
	if span := q.Limits[v.Tightest].Window; len(l.inside(now, span)) > 0 {
		v.ResetAfter = (*l)[len(*l)-1] + span - now
	}
	return v
}

func drawLimits(t *rapid.T) (limits []window.Limit) {
	spans := rapid.SliceOfNDistinct(rapid.SampledFrom([]window.Micros{1, 2, 7, 500, 1500, 60_000, 366 * 86_400_000}), 1, 3, rapid.ID).Draw(t, "windows")
	slices.Sort(spans)
	for _, span := range spans {
		limits = append(limits, window.Limit{Count: rapid.Int64Range(3, 300).Draw(t, "count"), Window: span * ms})
	}
	return limits
}

func drawPause(t *rapid.T, limits []window.Limit) window.Micros {
	span := rapid.SampledFrom(limits).Draw(t, "scale").Window / ms
	return ms * rapid.SampledFrom([]window.Micros{0, 0, 0, 1, 1, span / 50, span / 7, span - 1, span}).Draw(t, "pause")
}

func drawQuery(t *rapid.T, limits []window.Limit) *window.Query {
	most := slices.MinFunc(limits, func(a, b window.Limit) int { return int(a.Count - b.Count) }).Count
	return &window.Query{
		Op:   rapid.SampledFrom([]window.Op{window.Take, window.Take, window.Take, window.Peek}).Draw(t, "op"),
		Rule: "r", Key: fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "key")), Cost: rapid.Int64Range(1, most).Draw(t, "cost"), Limits: limits,
	}
}

func copyAll(t require.TestingT, from, to *window.Table, fromNow, toNow window.Micros, size int) {
	for at, first := window.Position(0), true; first || at != window.Position(0); first = false {
		var chunk []byte
		chunk, at = from.Export(fromNow, at, size, nil)
		require.NoError(t, to.Import(toNow, chunk))
	}
}

// A replica is a table with a clock of its own.
type replica struct {
	*window.Table
	skew window.Micros
}

// The log must decide as a list does, while it is swept, copied, handed from
// table to table and merged with stale copies of itself.
func TestLogDecidesAsAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits, now, model := drawLimits(t), start, map[string]*list{"0": {}, "1": {}, "2": {}}
		owner, backup, former := replica{authored(1, true), 0}, replica{authored(2, true), 77 * ms}, replica{authored(3, true), -5 * ms}
		for step := range rapid.IntRange(1, 300).Draw(t, "steps") {
			now += drawPause(t, limits)
			switch rapid.IntRange(0, 20).Draw(t, "event") {
			case 7:
				owner.Sweep(now+owner.skew, 2)
			case 8:
				owner, backup = backup, owner
				owner.SetAuthor(window.Author{Branch: 7, Term: 10 + uint32(step), Whole: true})
			case 9:
				copyAll(t, owner.Table, former.Table, now+owner.skew, now+former.skew, 1)
				backup, former = former, backup
			case 10:
				copyAll(t, former.Table, owner.Table, now+former.skew, now+owner.skew, 1000)
			}
			q, patch := drawQuery(t, limits), []byte(nil)
			require.Equal(t, model[q.Key].decide(now, q), owner.Apply(now+owner.skew, q, &patch))
			for range 2 {
				outcome, err := backup.Merge(now+backup.skew, q.Rule, q.Key, patch)
				require.NoError(t, err)
				require.Zero(t, outcome)
			}
		}
	})
}

func TestNoWindowHoldsMoreThanTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits, now, table := drawLimits(t)[:1], start, window.NewTable(0)
		l := &limits[0]
		if buckets := window.Micros(rapid.IntRange(0, 30).Draw(t, "buckets")); buckets > 0 {
			l.Grain = l.Window / buckets
		}
		var admitted list
		for range rapid.IntRange(1, 300).Draw(t, "steps") {
			now += drawPause(t, limits) + window.Micros(rapid.IntRange(0, 999).Draw(t, "micros"))
			q := drawQuery(t, limits)
			q.Op, q.Key = window.Take, "k"
			v := table.Apply(now, q, nil)
			if v.Allowed {
				admitted = append(admitted, slices.Repeat(list{now}, int(q.Cost))...)
				require.LessOrEqual(t, int64(len(admitted.inside(now, l.Window))), l.Count)
				continue
			}
			require.Greater(t, int64(len(admitted.inside(now, l.Window+l.Grain+ms)))+q.Cost, l.Count, "held longer than a bucket")
			if rapid.IntRange(0, 9).Draw(t, "wait") == 5 {
				q.Op = window.Peek
				require.False(t, table.Apply(now+v.RetryAfter-1, q, nil).Allowed)
				now += v.RetryAfter
				require.True(t, table.Apply(now, q, nil).Allowed)
			}
		}
	})
}
