package wire

import (
	"encoding/binary"
	"slices"
	"unsafe"
)

// A message has the values that it always needs, in a fixed order, and then tagged fields
// as protobuf writes them. A reader passes over numbers that it does not know, so a later
// release can add fields without a new version.

const numberType, bytesType = 0, 2

// UintField writes a tagged number, unless it is zero.
func (b *Buffer) UintField(number int, v uint64) {
	if v != 0 {
		b.Uint(uint64(number)<<3 | numberType)
		b.Uint(v)
	}
}

// Flag writes a field that says all by being there.
func (b *Buffer) Flag(number int, set bool) {
	if set {
		b.UintField(number, 1)
	}
}

// TextField writes a tagged string, unless it is empty.
func (b *Buffer) TextField(number int, s string) {
	if s != "" {
		b.Uint(uint64(number)<<3 | bytesType)
		b.Text(s)
	}
}

// OpenField is Open for a tagged field.
func (b *Buffer) OpenField(number int) int {
	b.Uint(uint64(number)<<3 | bytesType)
	return b.Open()
}

// Open starts what Bytes would write, for content that is written in place until Close.
func (b *Buffer) Open() (start int) {
	b.Byte(0)
	return len(*b)
}

// Close fills in the length.
func (b *Buffer) Close(start int) {
	n := len(*b) - start
	if n < 0x80 {
		(*b)[start-1] = byte(n)
		return
	}
	*b = slices.Replace(*b, start-1, start, binary.AppendUvarint(nil, uint64(n))...)
}

// A Field has either Uint or Bytes.
type Field struct {
	Number int
	Uint   uint64
	Bytes  []byte
}

// Text is Bytes without a copy.
func (f Field) Text() string { return unsafe.String(unsafe.SliceData(f.Bytes), len(f.Bytes)) }

// Field reads a tagged field. Its number is zero after a failure.
func (r *Reader) Field() (f Field) {
	tag := r.UpTo(1<<31 - 1)
	switch tag & 7 {
	case numberType:
		f.Uint = r.Uint()
	case bytesType:
		f.Bytes = r.Bytes()
	default:
		r.Fail()
	}
	if !r.failed {
		f.Number = int(tag >> 3)
	}
	return f
}

// SkipFields reads to the end of a message that has no known fields, and returns Err.
func (r *Reader) SkipFields() error {
	for r.More() {
		r.Field()
	}
	return r.Err()
}
