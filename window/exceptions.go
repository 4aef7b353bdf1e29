package window

import (
	"strconv"
	"strings"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A pause is an entry in a log of its own, at the time that it ends. So is an override, whose
// log has its text in the header. The text means nothing to a table.

func pauseLog() logName    { return logName{kind: pauses} }
func overrideLog() logName { return logName{kind: overrides} }

// MaxOverrides is for one table.
const MaxOverrides = 512

// MaxOverrideBytes bounds the text of one.
const MaxOverrideBytes = 4096

func (rec *record) leftOf(now Micros, name logName) Micros {
	if l := rec.find(name); l != nil && l.newest.cost > 0 {
		return max(0, l.newest.tail+l.skew-now)
	}
	return 0
}

func (rec *record) override(now Micros) (text string, left Micros) {
	if left = rec.leftOf(now, overrideLog()); left > 0 {
		text = rec.find(overrideLog()).header.text
	}
	return text, left
}

func (st *step) pause(length Micros) {
	if length > st.paused {
		st.write(&header{logName: pauseLog()}, change{verb: admit, cost: 1, time: length})
	}
}

// setException replaces a pause or an override. A length of zero ends it.
func (st *step) setException(h *header, length Micros) {
	if st.rec.leftOf(st.now, h.logName) > 0 {
		st.write(h, change{verb: wipe})
	}
	if length > 0 {
		st.write(h, change{verb: admit, cost: 1, time: length})
	}
}

// locksOut follows a denial. One that is only for those ahead, or that a waiter would sit out, is no cause.
func (st *step) locksOut(q *Query, denial *Verdict) bool {
	return q.For > 0 && st.paused == 0 && denial.RetryAfter >= q.Patience && !st.fits(q, q.Cost)
}

func (st *step) hasRoomToOverride() bool {
	t, count := st.table, 0
	if st.rec.leftOf(st.now, overrideLog()) > 0 {
		return true
	}
	for i := 0; t.headers.hadOverride && i < t.len; i++ {
		if t.record(i).leftOf(st.now, overrideLog()) > 0 {
			count++
		}
	}
	return count < MaxOverrides
}

// Outdated reports whether a query was made without the key's override, or under one that has
// ended. It then fills in a zero Verdict that says so, and the query must not be applied.
func (t *Table) Outdated(v *Verdict, now Micros, q *Query) bool {
	if !t.headers.hadOverride && q.Override == "" || !q.Op.Traits().HeedsOverride {
		return false
	}
	text, left := "", Micros(0)
	if rec := t.find(q.Rule, q.Key); rec != nil {
		text, left = rec.override(now)
	}
	if v.Outdated = text != q.Override; v.Outdated {
		v.Detail, v.ResetAfter = text, left
	}
	return v.Outdated
}

// usage has numbers in its Detail: what is left of a pause and of an override, and then for
// each limit what is used and when that has gone.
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

// An Exception is a pause, or an override with its text.
type Exception struct {
	Rule, Key, Override string
	Left                Micros
}

// maxListBytes bounds the answer of one table.
const maxListBytes = 32 << 10

// list is Crowded if it has left some out.
func (t *Table) list(now Micros, q *Query) (v Verdict) {
	var b wire.Buffer
	for i := 0; i < t.len && !v.Crowded; i++ {
		rec := t.record(i)
		rule, key := rec.names()
		if q.Rule != "" && rule != q.Rule || !strings.HasPrefix(key, q.Key) {
			continue
		}
		text, overridden := rec.override(now)
		for _, e := range [...]Exception{{rule, key, text, overridden}, {rule, key, "", rec.leftOf(now, pauseLog())}} {
			if v.Crowded = v.Crowded || e.Left > 0 && len(b) > maxListBytes; e.Left > 0 && !v.Crowded {
				b.Text(e.Rule)
				b.Text(e.Key)
				b.Text(e.Override)
				b.Uint(uint64(e.Left))
			}
		}
	}
	v.Detail = string(b)
	return v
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
