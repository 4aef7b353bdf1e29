package storage

import (
	"cmp"
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
)

// maxStall is how long Append waits for a disk that has fallen a whole ring behind.
const maxStall = time.Second

var errNoSnapshot = errors.New("the journal has no snapshot yet")

// A Journal is used in this order: Open, Load, Begin, and at last Close. In between, Append,
// Copy and Failure are for any goroutine, and the other methods for one.
type Journal struct {
	folder folder
	kernel string
	// due asks for a Copy, and room says that there has been one.
	due, room chan struct{}
	frames    sync.Pool // in which one is made before the lock is taken

	// copying guards file, and is taken before mu. Both guard tail.
	copying sync.Mutex
	file    *os.File
	written atomic.Uint64 // where in the stream the files end

	mu   sync.Mutex
	tail *tail
	head uint64 // where the stream ends
	// failure means that the stream lacks something. Nothing is appended until a snapshot starts a new one.
	failure error

	synced uint64
	// The snapshot in force starts at snapshotAt.
	snapshotAt, snapshotBytes uint64
	unsound                   []uint64 // the numbers of damaged files
}

// Open creates the folder if need be, for its owner alone.
func Open(dir string) (*Journal, error) {
	j := &Journal{
		folder: folder{dir, flock.New(filepath.Join(dir, "lock"))}, kernel: kernelBoot(),
		due: make(chan struct{}, 1), room: make(chan struct{}, 1), failure: errNoSnapshot,
	}
	if err := j.folder.claim(); err != nil {
		return nil, errors.Join(err, j.Release())
	}
	return j, nil
}

// Release gives the folder up, and leaves it as the death of the process would.
func (j *Journal) Release() error {
	j.shut()
	return j.folder.lock.Unlock()
}

func (j *Journal) shut() {
	j.copying.Lock()
	defer j.copying.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tail.close()
	j.setFile(nil)
	j.tail, j.failure = nil, os.ErrClosed
}

func (j *Journal) setFile(file *os.File) {
	if j.file != nil {
		_ = j.file.Close() // it has been synced, or is no longer needed
	}
	j.file = file
}

// useTail needs both locks, and leaves behind whatever the last tail had not passed on.
func (j *Journal) useTail(t *tail, offset uint64) {
	j.tail.close()
	t.startAt(offset)
	j.tail, j.head = t, offset
	j.written.Store(offset)
}

// Append adds a record, which then outlasts the process unless there is a Failure.
func (j *Journal) Append(unixMicros int64, record []byte) {
	frame, _ := j.frames.Get().(*[]byte)
	if frame == nil {
		frame = new([]byte)
	}
	defer j.frames.Put(frame)
	*frame = appendFrame((*frame)[:0], unixMicros, record)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failure != nil {
		return
	}
	if err := j.put(*frame); err != nil {
		j.failLocked(err)
	}
}

func (j *Journal) put(frame []byte) (err error) {
	size := uint64(len(frame))
	if before := j.head - j.written.Load(); before < j.tail.size()/16 && before+size >= j.tail.size()/16 || before > j.tail.size()/4 {
		signal(j.due)
	}
	if j.head+size-j.written.Load() > j.tail.size() {
		if err := j.awaitRoom(size); err != nil {
			return err
		}
	}
	defer surviveFault(debug.SetPanicOnFault(true), &err)
	j.tail.put(j.head, frame)
	j.head += size
	return nil
}

func (j *Journal) awaitRoom(size uint64) error {
	for timeout := time.After(maxStall); j.head+size-j.written.Load() > j.tail.size(); {
		signal(j.due)
		select {
		case <-j.room:
		case <-timeout:
			return errors.New("the disk does not keep up")
		}
	}
	return nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// failLocked tells the next boot, in ways that need no room on the disk.
func (j *Journal) failLocked(cause error) {
	if j.failure = cmp.Or(j.failure, cause); j.tail != nil && j.tail.mapped != nil {
		mark := func() (err error) {
			defer surviveFault(debug.SetPanicOnFault(true), &err)
			j.tail.word(atFailed).Store(math.MaxUint64)
			return nil
		}
		if mark() != nil {
			_ = os.Remove(j.folder.named(tailName)) // nothing more can be done
		}
	}
}

func (j *Journal) fail(cause error) error {
	if cause != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.failLocked(cause)
	}
	return cause
}

// Failure says why records are being dropped, or is nil.
func (j *Journal) Failure() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.failure
}

// Due says when Copy should run. Append stalls if it does not.
func (j *Journal) Due() <-chan struct{} { return j.due }

// Copy writes to the files what only the tail has.
func (j *Journal) Copy() error {
	j.copying.Lock()
	defer j.copying.Unlock()
	return j.fail(j.copyLocked())
}

// copyLocked does without mu, which an Append that waits for room holds.
func (j *Journal) copyLocked() (err error) {
	if j.file == nil {
		return nil
	}
	defer signal(j.room)
	defer surviveFault(debug.SetPanicOnFault(true), &err)
	_, head, _ := j.tail.span()
	first, second := j.tail.parts(j.written.Load(), head)
	for _, part := range [...][]byte{first, second} {
		if len(part) > 0 {
			n, err := j.file.Write(part)
			if j.written.Add(uint64(n)); err != nil {
				j.setFile(nil)
				return err
			}
		}
	}
	return nil
}

// Sync makes what has been appended outlast a reboot, if only as partial history.
func (j *Journal) Sync() error {
	j.copying.Lock()
	err, file, written := j.copyLocked(), j.file, j.written.Load()
	j.copying.Unlock()
	if err == nil && file != nil && written != j.synced {
		j.synced, err = written, file.Sync()
	}
	return j.fail(err)
}
