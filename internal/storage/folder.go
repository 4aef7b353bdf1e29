// Package storage keeps a node's snapshots in a folder: one whole file, and
// smaller ones of what changed since. Each appears atomically, or not at all.
package storage

import (
	"bufio"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Files are named by a number that rises, and end in one of these.
const (
	usual   = ".snapshot"
	final   = ".final" // written after the node stopped serving, and good for one boot
	damaged = ".damaged"
)

// Changes are folded into a whole file when they outweigh it, or are this many.
const maxFiles = 100

// A Folder is locked by one node. It is not safe for concurrent use.
type Folder struct {
	dir  string
	lock *flock.Flock
	last uint64
	// files are those in force, oldest first.
	files                    []string
	wholeBytes, changesBytes int64
	// unsound maps a damaged file to the name that sets it aside. It stays in force
	// until a whole file records the loss, or a later boot would not know of it.
	unsound map[string]string
	// stale means that changes cannot be added: none of this boot's is whole yet,
	// or some were taken and never written.
	stale bool
}

// Open creates the folder if need be, for its owner alone.
func Open(dir string) (*Folder, error) {
	f := &Folder{dir: dir, lock: flock.New(filepath.Join(dir, "lock")), unsound: map[string]string{}}
	if err := f.claim(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Folder) claim() error {
	f.stale = true
	if err := errors.Join(f.lock.Unlock(), os.MkdirAll(f.dir, 0o700)); err != nil {
		return fmt.Errorf("the folder for snapshots: %w", err)
	}
	if locked, err := f.lock.TryLock(); err != nil {
		return fmt.Errorf("the folder for snapshots: %w", err)
	} else if !locked {
		return fmt.Errorf("another node is using %s; each needs a name or a data folder of its own", f.dir)
	}
	// Whatever is here already must sort before what this node writes.
	entries, err := os.ReadDir(f.dir)
	for _, e := range entries {
		number, _, _ := parseName(e.Name())
		f.last = max(f.last, number)
	}
	return err
}

func parseName(name string) (number uint64, kind string, ok bool) {
	kind = filepath.Ext(name)
	number, err := strconv.ParseUint(strings.TrimSuffix(name, kind), 10, 64)
	return number, kind, err == nil && (kind == usual || kind == final)
}

// claimed is false once the folder has been deleted or moved under the node.
func (f *Folder) claimed() bool {
	held, heldErr := f.lock.Stat()
	there, thereErr := os.Stat(f.lock.Path())
	return f.lock.Locked() && heldErr == nil && thereErr == nil && os.SameFile(held, there)
}

// Close unlocks the folder.
func (f *Folder) Close() error { return f.lock.Unlock() }

// Loaded is what Load found.
type Loaded struct {
	// Final means that the newest file was written after its node stopped serving.
	Final bool
	// Damage has an error for each file that the next whole Write will set aside.
	Damage []error
}

// Load reads every file in order. Of a damaged one it reads what comes before the
// damage. A file that cannot be opened is an error: it may well be whole.
func (f *Folder) Load(read Reader) (loaded Loaded, err error) {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return loaded, err
	}
	renames := map[string]string{}
	for _, e := range entries {
		number, kind, ok := parseName(e.Name())
		if !ok {
			continue
		}
		path := filepath.Join(f.dir, e.Name())
		file, err := os.Open(path)
		if err != nil {
			return loaded, err
		}
		failure := errors.Join(Decode(file, read), file.Close())
		var unreadable *os.PathError
		renames[path] = f.path(number, usual)
		f.files = append(f.files, renames[path])
		switch loaded.Final = kind == final; {
		case errors.Is(failure, ErrNewer), errors.As(failure, &unreadable):
			return loaded, fmt.Errorf("%s: %w", path, failure)
		case failure != nil:
			f.unsound[renames[path]] = f.path(number, damaged)
			loaded.Damage = append(loaded.Damage, fmt.Errorf("%s: %w", f.path(number, damaged), failure))
		}
	}
	// A rename needs no room, so even on a full disk a final file is used once.
	for from, to := range renames {
		if err := os.Rename(from, to); err != nil {
			return loaded, err
		}
	}
	return loaded, f.sync()
}

func (f *Folder) path(number uint64, kind string) string {
	return filepath.Join(f.dir, fmt.Sprintf("%012d%s", number, kind))
}

// Stale reports that the files are behind, even if nothing has changed since the
// last try.
func (f *Folder) Stale() bool { return f.stale || !f.claimed() }

// Frames yields a snapshot's frames, each with the time just after it was made.
type Frames func(whole bool) iter.Seq2[time.Time, []byte]

// Write adds a file of changes, or replaces all files by a whole one.
func (f *Folder) Write(frames Frames, isFinal bool) error {
	if !f.claimed() {
		if err := f.claim(); err != nil {
			return err
		}
	}
	whole, kind := isFinal || f.stale || len(f.files) >= maxFiles || f.changesBytes > f.wholeBytes, usual
	if isFinal {
		kind = final
	}
	f.stale = true
	f.last++
	path, temporary := f.path(f.last, kind), filepath.Join(f.dir, "writing")
	size, err := writeFile(temporary, frames(whole))
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary) // it would only take up the room that is lacking
		return err
	}
	f.files = append(f.files, path)
	if err := f.sync(); err != nil {
		return err
	}
	if f.stale, f.changesBytes = false, f.changesBytes+size; whole {
		for _, old := range f.files[:len(f.files)-1] {
			if failure := f.retire(old); !errors.Is(failure, os.ErrNotExist) {
				err = errors.Join(err, failure)
			}
		}
		f.files, f.wholeBytes, f.changesBytes = []string{path}, size, 0
	}
	return err
}

func (f *Folder) retire(path string) error {
	if aside, ok := f.unsound[path]; ok {
		return os.Rename(path, aside)
	}
	return os.Remove(path)
}

func writeFile(path string, frames iter.Seq2[time.Time, []byte]) (size int64, err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	w, encoded := bufio.NewWriterSize(file, 256<<10), fileHeader(version)
	for at, payload := range frames {
		encoded = appendFrame(encoded, at, payload)
		if _, err := w.Write(encoded); err != nil {
			return 0, err
		}
		size, encoded = size+int64(len(encoded)), encoded[:0]
	}
	_, _ = w.Write(appendFrame(encoded, time.Time{}, nil)) // Flush reports a failure
	return size, errors.Join(w.Flush(), file.Sync())
}

// sync makes renames last. Windows has no call for it.
func (f *Folder) sync() error {
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	if runtime.GOOS != "windows" {
		err = dir.Sync()
	}
	return errors.Join(err, dir.Close())
}
