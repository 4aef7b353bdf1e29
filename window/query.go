package window

import (
	"errors"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// ErrUnknown means that a query has an operation or a kind of limit from a later release.
var ErrUnknown = errors.New("unknown operation or kind of limit")

// The optional fields of an encoded query.
const (
	fieldReserve = iota + 1
	fieldOnlyNamed
	fieldReceipt
	fieldRevocable
	fieldAhead
	fieldFor
	fieldGlance
	fieldCredit
	fieldPatience
	fieldOverride
)

// Append encodes the query.
func (q *Query) Append(b *wire.Buffer) {
	b.Byte(byte(q.Op))
	b.Text(q.Rule)
	b.Text(q.Key)
	b.Uint(uint64(q.Cost))
	b.Len(len(q.Limits))
	for i := range q.Limits {
		l := &q.Limits[i]
		b.Byte(byte(l.Kind))
		b.Uint(uint64(l.Count))
		b.Uint(uint64(l.Window))
		if b.Uint(uint64(l.Grain)); l.Kind != Sliding {
			b.Uint(uint64(l.Elapsed))
			b.Uint(uint64(l.Following))
			b.Uint(uint64(l.Burst))
			b.Uint(uint64(l.Name))
		}
	}
	b.Flag(fieldReserve, q.Reserve)
	b.Flag(fieldOnlyNamed, q.OnlyNamed)
	b.TextField(fieldReceipt, q.Receipt)
	b.Flag(fieldRevocable, q.Revocable)
	b.UintField(fieldAhead, uint64(q.Ahead))
	if b.UintField(fieldFor, uint64(q.For)); q.For > 0 {
		b.UintField(fieldPatience, uint64(q.Patience))
	}
	b.TextField(fieldOverride, q.Override)
	if b.Flag(fieldGlance, q.Glance); q.Credit != nil {
		start := b.OpenField(fieldCredit)
		b.Bytes(q.Credit.Repaid)
		b.Bytes(q.Credit.Spent)
		b.Bytes(q.Credit.Origins)
		b.Uint(uint64(q.Credit.Want))
		b.Close(start)
	}
}

// Decode undoes Append. The query reuses the memory of its limits, and its
// strings point into data.
func (q *Query) Decode(data []byte) error {
	r := wire.NewReader(data)
	*q = Query{Op: Op(r.Byte()), Rule: r.Text(), Key: r.Text(), Cost: int64(r.UpTo(maxCost)), Limits: q.Limits[:0]}
	known := q.Op.String() != ""
	for range r.UpTo(MaxLimits) {
		l := Limit{Kind: Kind(r.Byte()), Count: int64(r.UpTo(maxCost)), Window: Micros(r.UpTo(maxSpan)), Grain: Micros(r.UpTo(maxSpan))}
		if l.Kind != Sliding {
			l.Elapsed, l.Following = Micros(r.UpTo(maxSpan)), Micros(r.UpTo(maxSpan))
			l.Burst, l.Name = int64(r.UpTo(maxCost)), int64(r.UpTo(maxTime))
		}
		if l.Window == 0 || l.Count == 0 || l.Kind == Tokens && l.Burst == 0 {
			r.Fail()
		}
		q.Limits, known = append(q.Limits, l), known && l.Kind < pauses
	}
	if len(q.Limits) == 0 {
		r.Fail()
	}
	for r.More() {
		switch f := r.Field(); f.Number {
		case fieldReserve:
			q.Reserve = true
		case fieldOnlyNamed:
			q.OnlyNamed = true
		case fieldReceipt:
			q.Receipt = f.Text()
		case fieldRevocable:
			q.Revocable = true
		case fieldAhead:
			q.Ahead = int64(min(f.Uint, maxCost))
		case fieldGlance:
			q.Glance = true
		case fieldCredit:
			in := wire.NewReader(f.Bytes)
			if q.Credit = (&Credit{in.Bytes(), in.Bytes(), in.Bytes(), int64(in.UpTo(maxCost))}); in.Err() != nil {
				r.Fail()
			}
		case fieldPatience:
			q.Patience = Micros(min(f.Uint, maxTime))
		case fieldOverride:
			if q.Override = f.Text(); len(q.Override) > MaxOverrideBytes {
				r.Fail()
			}
		case fieldFor:
			q.For = Micros(min(f.Uint, maxSpan))
		}
	}
	if r.Err() == nil && !known {
		return ErrUnknown
	}
	return r.Err()
}
