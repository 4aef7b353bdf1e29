package storage

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"
)

// A file is the magic, a version, and frames. A frame is
//
//	length (4) | wall time in Unix microseconds (8) | payload | CRC-32C of those (4)
//
// in little-endian order. An empty frame ends the file.
const (
	magic         = "ringfence snapshot\n"
	version       = 2
	headerBytes   = 12
	maxFrameBytes = 16 << 20
)

// ErrNewer means that a later release wrote the file. It is not damaged, and must
// be left as it is.
var ErrNewer = errors.New("the snapshot is from a newer release")

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func fileHeader(version byte) []byte {
	header := append([]byte(magic), version)
	return binary.LittleEndian.AppendUint32(header, checksum(header))
}

func appendFrame(b []byte, at time.Time, payload []byte) []byte {
	start := len(b)
	b = binary.LittleEndian.AppendUint32(b, uint32(len(payload)))
	b = binary.LittleEndian.AppendUint64(b, uint64(at.UnixMicro()))
	b = append(b, payload...)
	return binary.LittleEndian.AppendUint32(b, checksum(b[start:]))
}

// A Reader takes one frame of a file with the given version. Its memory is then reused.
type Reader func(version int, at time.Time, payload []byte) error

// Decode passes on each frame up to the first that is damaged.
func Decode(source io.Reader, read Reader) error {
	r, frame := bufio.NewReaderSize(source, 256<<10), make([]byte, len(fileHeader(version)))
	if _, err := io.ReadFull(r, frame); err != nil {
		return fmt.Errorf("reading the header: %w", err)
	}
	found := frame[len(magic)]
	switch {
	case !slices.Equal(frame, fileHeader(found)) || found == 0:
		return errors.New("the header is not a snapshot's")
	case found > version:
		return fmt.Errorf("%w: its format is %d, and this one reads %d", ErrNewer, found, version)
	}
	for n := 1; ; n++ {
		if _, err := io.ReadFull(r, frame[:headerBytes]); err != nil {
			return fmt.Errorf("the file ends before frame %d: %w", n, err)
		}
		size := int(binary.LittleEndian.Uint32(frame))
		if size < 0 || size > maxFrameBytes {
			return fmt.Errorf("frame %d has an impossible length", n)
		}
		end := headerBytes + size
		frame = slices.Grow(frame[:headerBytes], size+4)[:end+4]
		if _, err := io.ReadFull(r, frame[headerBytes:]); err != nil {
			return fmt.Errorf("the file ends in frame %d: %w", n, err)
		}
		if checksum(frame[:end]) != binary.LittleEndian.Uint32(frame[end:]) {
			return fmt.Errorf("frame %d does not match its checksum", n)
		}
		if size == 0 {
			return nil
		}
		if err := read(int(found), time.UnixMicro(int64(binary.LittleEndian.Uint64(frame[4:]))), frame[headerBytes:end]); err != nil {
			return fmt.Errorf("frame %d: %w", n, err)
		}
	}
}
