package window

import (
	"github.com/ringfence-go/ringfence/internal/wire"
)

// Append encodes the query.
func (q *Query) Append(data []byte) []byte {
	b := wire.Buffer(data)
	b.Byte(byte(q.Op))
	b.Text(q.Rule)
	b.Text(q.Key)
	b.Uint(uint64(q.Cost))
	b.Len(len(q.Limits))
	for _, l := range q.Limits {
		b.Uint(uint64(l.Count))
		b.Uint(uint64(l.Window))
		b.Uint(uint64(l.Tick))
		b.Uint(uint64(-l.Special))
	}
	if q.Undoable || q.Receipt != "" {
		b.Bool(q.Undoable)
		b.Text(q.Receipt)
	}
	return b
}

// Decode undoes Append. The query reuses the memory of its limits, and its
// strings point into data.
func (q *Query) Decode(data []byte) error {
	r := wire.NewReader(data)
	q.Op, q.Rule, q.Key = Op(r.UpTo(uint64(opCount-1))), r.Text(), r.Text()
	q.Cost, q.Limits = int64(r.UpTo(maxEntryCost)), q.Limits[:0]
	for range r.UpTo(MaxLimits) {
		l := Limit{Count: int64(r.UpTo(maxEntryCost)), Window: Micros(r.UpTo(maxSpan)), Tick: Micros(r.UpTo(maxSpan))}
		if l.Special = -Micros(r.UpTo(maxSpan)); l.Window == 0 {
			r.Fail()
		}
		q.Limits = append(q.Limits, l)
	}
	if len(q.Limits) == 0 {
		r.Fail()
	}
	if q.Undoable, q.Receipt = false, ""; r.More() {
		q.Undoable, q.Receipt = r.Bool(), r.Text()
	}
	return r.Err()
}
