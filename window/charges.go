package window

import "strings"

// maxCharges bounds the entries of one Charges. Beyond it, neighbours are joined at the later time.
const maxCharges = 256

// Charges are the admissions of one log, for a store of another kind to count.
type Charges struct {
	// Query is a Record of their whole cost, under limits that name the log.
	Query Query
	// Entries, for a sliding log, say when they were made.
	Entries []Entry
}

// An Entry is some cost, and when it was admitted.
type Entry struct {
	Time Micros
	Cost int64
}

// TakeCharges takes the admissions of up to most keys out of the table, going on as
// Export does. Slots stay, because only this table can release them.
func (t *Table) TakeCharges(now Micros, from Position, most int) (taken []Charges, next Position) {
	next = t.scan(now, from, func(rec *record) bool {
		rule, key := rec.names()
		st, before, holdsSlots := step{table: t, now: now, rec: rec}, rec.bytes(), false
		for l := range rec.logs {
			if c := l.charges(now); c.Query.Cost > 0 {
				c.Query.Op, c.Query.Rule, c.Query.Key = Record, strings.Clone(rule), strings.Clone(key)
				taken = append(taken, c)
				st.write(l.header, change{verb: wipe})
			}
			holdsSlots = holdsSlots || l.header.kind == Slots && l.expiry() > now
		}
		if t.changed(rec, before); !holdsSlots {
			t.remove(t.position(t.hash(rule, key), rule, key))
		}
		return len(taken) < most
	})
	return taken, next
}

func (l *log) charges(now Micros) (c Charges) {
	at, h, q := now-l.skew, l.header, &c.Query
	switch {
	case l.expiry() <= now:
	case h.kind == Tokens:
		q.Cost, q.Limits = l.owed(at), []Limit{{Kind: Tokens, Name: h.name, Count: h.refill.count, Window: h.refill.every, Burst: 1}}
	case h.kind == Calendar && l.newest.tail-periodGrace > at:
		q.Cost, q.Limits = l.total(), []Limit{{Kind: Calendar, Name: h.name, Count: 1, Window: l.newest.tail - periodGrace - at}}
	case h.kind == Sliding:
		for _, v := range h.views {
			q.Limits = append(q.Limits, Limit{Count: 1, Window: v.window, Grain: v.grain})
		}
		horizon := l.horizon(at)
		for e := range l.all {
			if e.time > horizon {
				q.Cost, c.Entries = q.Cost+e.cost, append(c.Entries, Entry{e.time + l.skew, e.cost})
			}
		}
		c.Entries = fewer(c.Entries)
	}
	return c
}

func fewer(entries []Entry) []Entry {
	if len(entries) <= maxCharges {
		return entries
	}
	joined := make([]Entry, maxCharges)
	for i, e := range entries {
		j := &joined[i*maxCharges/len(entries)]
		j.Time, j.Cost = e.Time, j.Cost+e.Cost
	}
	return joined
}
