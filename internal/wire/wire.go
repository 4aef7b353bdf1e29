// Package wire holds the binary primitives that peer messages are made of.
package wire

import (
	"encoding/binary"
	"errors"
	"unsafe"
)

// ErrMalformed means that the bytes ended early or held an impossible value.
var ErrMalformed = errors.New("malformed data")

// A Buffer grows as values are written to it.
type Buffer []byte

// Byte writes one byte.
func (b *Buffer) Byte(v byte) { *b = append(*b, v) }

// Bool writes one byte.
func (b *Buffer) Bool(v bool) {
	if v {
		b.Byte(1)
	} else {
		b.Byte(0)
	}
}

// Uint writes a number, short if it is small.
func (b *Buffer) Uint(v uint64) { *b = binary.AppendUvarint(*b, v) }

// Int writes a signed number, short if it is near zero.
func (b *Buffer) Int(v int64) { *b = binary.AppendVarint(*b, v) }

// Len writes the length of a list.
func (b *Buffer) Len(n int) { b.Uint(uint64(n)) }

// Fixed writes eight bytes, which suits random ids.
func (b *Buffer) Fixed(v uint64) { *b = binary.LittleEndian.AppendUint64(*b, v) }

// Text writes a string with its length.
func (b *Buffer) Text(s string) { b.Len(len(s)); *b = append(*b, s...) }

// Bytes writes a slice with its length.
func (b *Buffer) Bytes(v []byte) { b.Len(len(v)); b.Raw(v) }

// Raw writes a slice as it is.
func (b *Buffer) Raw(v []byte) { *b = append(*b, v...) }

// A Reader undoes a Buffer. After a failure every read gives zero, so callers
// check Err once, before they act on what they read.
type Reader struct {
	data   []byte
	at     int
	failed bool
}

// NewReader reads data, which must not change while anything read from it is
// in use: strings and slices point into it.
func NewReader(data []byte) Reader { return Reader{data: data} }

// Err reports whether any read failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// Fail marks the data as malformed.
func (r *Reader) Fail() { r.at, r.failed = len(r.data), true }

// More reports whether anything is left to read.
func (r *Reader) More() bool { return r.at < len(r.data) }

// Rest reads all that is left.
func (r *Reader) Rest() []byte { return r.take(len(r.data) - r.at) }

func (r *Reader) take(n int) []byte {
	r.at += n
	return r.data[r.at-n : r.at : r.at]
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if !r.More() {
		r.Fail()
		return 0
	}
	r.at++
	return r.data[r.at-1]
}

// Bool reads one byte.
func (r *Reader) Bool() bool { return r.Byte() != 0 }

// Uint reads an unsigned number.
func (r *Reader) Uint() uint64 {
	if r.More() && r.data[r.at] < 0x80 {
		r.at++
		return uint64(r.data[r.at-1])
	}
	v, n := binary.Uvarint(r.data[r.at:])
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.at += n
	return v
}

// UpTo reads an unsigned number, and fails if it is above most.
func (r *Reader) UpTo(most uint64) uint64 {
	v := r.Uint()
	if v > most {
		r.Fail()
		return 0
	}
	return v
}

// Int reads a signed number.
func (r *Reader) Int() int64 {
	v := r.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Len reads the length of a list. Items take a byte or more each, so a length
// that the data could not hold fails before anything is allocated for it.
func (r *Reader) Len() int {
	n := r.Uint()
	if n > uint64(len(r.data)-r.at) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Fixed reads eight bytes.
func (r *Reader) Fixed() uint64 {
	if len(r.data)-r.at < 8 {
		r.Fail()
		return 0
	}
	return binary.LittleEndian.Uint64(r.take(8))
}

// Bytes reads a slice without copying it.
func (r *Reader) Bytes() []byte { return r.take(r.Len()) }

// Text reads a string without copying it. Clone what is kept for long.
func (r *Reader) Text() string {
	b := r.Bytes()
	return unsafe.String(unsafe.SliceData(b), len(b))
}
