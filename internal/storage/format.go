package storage

import (
	"bufio"
	"cmp"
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
// in little-endian order. In version 1, an empty frame ends the file.
const (
	magic           = "ringfence snapshot\n"
	version         = 3
	fileHeaderBytes = len(magic) + 5
	frameHeadBytes  = 12
	maxFrameBytes   = 16 << 20
)

// ErrOtherFormat means that another release wrote the file. It is not damaged, and must
// be left as it is.
var ErrOtherFormat = errors.New("the file is from another release")

// errTorn means that a file stops in the middle of a frame, as one may after a power cut.
var errTorn = errors.New("the file is cut short")

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func fileHeader(version byte) []byte {
	header := append([]byte(magic), version)
	return binary.LittleEndian.AppendUint32(header, checksum(header))
}

func appendFrame(b []byte, unixMicros int64, payload []byte) []byte {
	start := len(b)
	b = binary.LittleEndian.AppendUint32(b, uint32(len(payload)))
	b = binary.LittleEndian.AppendUint64(b, uint64(unixMicros))
	b = append(b, payload...)
	return binary.LittleEndian.AppendUint32(b, checksum(b[start:]))
}

func readVersion(r io.Reader) (int, error) {
	header := make([]byte, fileHeaderBytes)
	if _, err := io.ReadFull(r, header); err != nil {
		return 0, fmt.Errorf("reading the header: %w", err)
	}
	switch found := header[len(magic)]; {
	case !slices.Equal(header, fileHeader(found)) || found == 0:
		return 0, errors.New("the header is not a journal's")
	case found != 1 && found != version:
		return 0, fmt.Errorf("%w: its format is %d, and this one reads 1 and %d", ErrOtherFormat, found, version)
	default:
		return int(found), nil
	}
}

// A Reader takes one record of a file with the given version. Its memory is then reused.
type Reader func(version int, at time.Time, record []byte) error

// decode passes on every frame that it can find, and returns the first fault. It gets past
// a damaged frame unless the length is what is damaged.
func decode(source io.Reader, version int, read Reader) (fault error) {
	r, frame := bufio.NewReaderSize(source, 256<<10), make([]byte, frameHeadBytes)
	for n, lastSound := 1, 0; n-lastSound <= 2; n++ {
		if _, err := io.ReadFull(r, frame[:frameHeadBytes]); errors.Is(err, io.EOF) && version > 1 {
			return fault
		} else if err != nil || [frameHeadBytes]byte(frame) == [frameHeadBytes]byte{} {
			return cmp.Or(fault, errors.Join(fmt.Errorf("%w before frame %d", errTorn, n), err))
		}
		size := int(binary.LittleEndian.Uint32(frame))
		if size < 0 || size > maxFrameBytes {
			return cmp.Or(fault, fmt.Errorf("frame %d has an impossible length", n))
		}
		end := frameHeadBytes + size
		frame = slices.Grow(frame[:frameHeadBytes], size+4)[:end+4]
		if _, err := io.ReadFull(r, frame[frameHeadBytes:]); err != nil {
			return cmp.Or(fault, fmt.Errorf("%w in frame %d: %w", errTorn, n, err))
		}
		if checksum(frame[:end]) != binary.LittleEndian.Uint32(frame[end:]) {
			fault = cmp.Or(fault, fmt.Errorf("frame %d does not match its checksum", n))
			continue
		}
		if lastSound = n; size == 0 && version == 1 {
			return fault
		}
		if err := read(version, time.UnixMicro(int64(binary.LittleEndian.Uint64(frame[4:]))), frame[frameHeadBytes:end]); err != nil && fault == nil {
			fault = fmt.Errorf("frame %d: %w", n, err)
		}
	}
	return fault
}
