package window

import (
	"strconv"
	"strings"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A KeyUsage is the answer to a Usage.
type KeyUsage struct {
	PausedFor, OverriddenFor Micros
	Limits                   []LimitUsage
}

// A LimitUsage is what one limit counts, and when all of that has gone.
type LimitUsage struct {
	Used       int64
	ResetAfter Micros
}

// usage writes the numbers of a KeyUsage as text, which the Redis script can do too.
func (st *step) usage(q *Query) Verdict {
	numbers := []int64{int64(st.paused), int64(st.rec.leftOf(st.now, overrideLog()))}
	for i := range q.Limits {
		v := Verdict{Tightest: uint8(i)}
		st.describe(&v, q)
		numbers = append(numbers, st.readings[i].used, int64(v.ResetAfter))
	}
	var detail []byte
	for _, n := range numbers {
		detail = append(strconv.AppendInt(detail, n, 10), ' ')
	}
	return Verdict{Allowed: true, Detail: string(detail)}
}

// ReadUsage reads the Detail of a Usage.
func ReadUsage(detail string) (u KeyUsage) {
	fields := strings.Fields(detail)
	for i := 0; i+1 < len(fields); i += 2 {
		first, _ := strconv.ParseInt(fields[i], 10, 64)
		second, _ := strconv.ParseInt(fields[i+1], 10, 64)
		if i == 0 {
			u.PausedFor, u.OverriddenFor = Micros(first), Micros(second)
		} else {
			u.Limits = append(u.Limits, LimitUsage{first, Micros(second)})
		}
	}
	return u
}

// An Exception is a pause, or an override with its text.
type Exception struct {
	Rule, Key, Override string
	Left                Micros
}

// maxListBytes bounds the answer of one table.
const maxListBytes = 32 << 10

// list answers a List. The verdict is Crowded if not all exceptions fitted.
func (t *Table) list(now Micros, q *Query) Verdict {
	var b wire.Buffer
	for i := range t.len {
		rec := t.record(i)
		rule, key := rec.names()
		if q.Rule != "" && rule != q.Rule || !strings.HasPrefix(key, q.Key) {
			continue
		}
		text, overridden := rec.override(now)
		for _, e := range [...]Exception{{rule, key, text, overridden}, {rule, key, "", rec.pausedFor(now)}} {
			if e.Left == 0 {
				continue
			} else if len(b) > maxListBytes {
				return Verdict{Crowded: true, Detail: string(b)}
			}
			b.Text(e.Rule)
			b.Text(e.Key)
			b.Text(e.Override)
			b.Uint(uint64(e.Left))
		}
	}
	return Verdict{Detail: string(b)}
}

// ReadExceptions reads the Detail of a List.
func ReadExceptions(detail string) (list []Exception) {
	for r := wire.NewReader([]byte(detail)); r.More(); {
		if e := (Exception{r.Text(), r.Text(), r.Text(), Micros(r.UpTo(2 * maxSpan))}); r.Err() == nil {
			list = append(list, e)
		}
	}
	return list
}
