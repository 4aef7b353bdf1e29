package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// The tail's file is a page that has these, and then the ring.
const (
	atFloor  = 32 // where in the stream this ring began
	atHead   = 40 // where the stream ends, and a check of that
	atFailed = 48 // not zero if the stream lacks something
	atSize   = 56 // of the ring
	atKernel = 64 // the boot of the kernel under which it was written
	pageSize = 4096

	// A ring is smaller than the most only on a small disk.
	leastRingBytes, mostRingBytes = 128 << 10, 8 << 20
	tailName                      = "tail"
)

// A tail holds the newest part of the stream. One that is not mapped dies with the process.
type tail struct {
	memory []byte
	mapped mmap.MMap
}

func unmappedTail() *tail { return &tail{memory: make([]byte, pageSize+mostRingBytes)} }

func (t *tail) size() uint64 { return uint64(len(t.memory) - pageSize) }

// createTail takes all its room on the disk at once, so that it can be written when the disk is full.
func createTail(path, kernel string) (*tail, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_TRUNC|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	page := make([]byte, pageSize)
	copy(page, fileHeader(version))
	copy(page[atKernel:], kernel)
	free, _ := diskSpace(path)
	ringBytes := min(max(leastRingBytes, free/8), mostRingBytes)
	binary.LittleEndian.PutUint64(page[atSize:], ringBytes)
	if _, err = file.Write(page); err == nil {
		err = allocate(file, pageSize+int64(ringBytes))
	}
	if err != nil {
		return nil, err
	}
	return mapTail(file)
}

// openTail returns nil if there is none that can be used.
func openTail(path string) *tail {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if found, _ := readVersion(file); err != nil || found != version || info.Size() < pageSize+leastRingBytes {
		return nil
	}
	t, err := mapTail(file)
	if err != nil || binary.LittleEndian.Uint64(t.memory[atSize:]) != t.size() {
		t.close()
		return nil
	}
	return t
}

func mapTail(file *os.File) (*tail, error) {
	mapped, err := mmap.Map(file, mmap.RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", file.Name(), err)
	}
	return &tail{mapped, mapped}, nil
}

func (t *tail) close() {
	if t != nil && t.mapped != nil {
		_ = t.mapped.Unmap() // it fails only for a mapping that is not there
	}
}

// word is written in one step, so that a kill never leaves half of it.
func (t *tail) word(at int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&t.memory[at])) }

func withCheck(offset uint64) uint64 {
	sum := offset ^ offset>>32
	sum ^= sum >> 16
	return offset<<8 | (sum^sum>>8^0xa5)&0xff
}

func (t *tail) setHead(offset uint64) { t.word(atHead).Store(withCheck(offset)) }

func (t *tail) startAt(offset uint64) {
	t.word(atFloor).Store(offset)
	t.setHead(offset)
}

// span is the part of the stream that the ring holds.
func (t *tail) span() (from, to uint64, ok bool) {
	word := t.word(atHead).Load()
	to = word >> 8
	return max(t.word(atFloor).Load(), to-min(to, t.size())), to, word == withCheck(to)
}

func (t *tail) failed() bool { return t.word(atFailed).Load() != 0 }

func (t *tail) writtenUnder(kernel string) bool {
	return kernel != "" && string(bytes.TrimRight(t.memory[atKernel:pageSize], "\x00")) == kernel
}

// parts returns some of the stream, which may wrap around.
func (t *tail) parts(from, to uint64) (first, second []byte) {
	ring, start, size := t.memory[pageSize:], from%t.size(), to-from
	if start+size <= t.size() {
		return ring[start : start+size], nil
	}
	return ring[start:], ring[:start+size-t.size()]
}

func (t *tail) put(at uint64, frame []byte) {
	end := at + uint64(len(frame))
	first, second := t.parts(at, end)
	copy(second, frame[copy(first, frame):])
	t.setHead(end)
}

// surviveFault is deferred around writes to a mapping, which fault if its file is cut
// short, or if a file system that copies on write is full.
func surviveFault(wasPanicking bool, err *error) {
	debug.SetPanicOnFault(wasPanicking)
	if r := recover(); r != nil {
		if _, isFault := r.(interface{ Addr() uintptr }); !isFault {
			panic(r)
		}
		*err = errors.New("the tail of the journal cannot be written")
	}
}
