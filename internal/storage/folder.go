// Package storage keeps a node's journal in a folder.
//
// The journal is one stream of frames. Its newest part is in the tail, a ring in a mapped
// file, which costs no system call to write and which the kernel keeps when the process
// dies. From there it is copied to files that are named by where in the stream they start.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// Files are named by a number that rises, and end in one of these.
const (
	// A snapshot holds all state, along with what changed while and after that was written.
	snapshot = ".snapshot"
	// A sequel goes on from the file before. It is renamed once it has become a snapshot.
	sequel = ".journal"
	// An empty file of this kind says where the stream ended when its node stopped.
	stopped = ".stopped"
	// In version 1, the snapshot that a node wrote when it had stopped.
	final   = ".final"
	damaged = ".damaged"
)

// ErrInUse means that another node has the folder.
var ErrInUse = errors.New("another node is using the folder")

// A folder is locked by one node.
type folder struct {
	dir  string
	lock *flock.Flock
}

type entry struct {
	number     uint64
	kind, name string
}

func numbered(number uint64, kind string) entry {
	return entry{number, kind, fmt.Sprintf("%012d%s", number, kind)}
}

func (f folder) claim() error {
	if err := errors.Join(f.lock.Unlock(), os.MkdirAll(f.dir, 0o700)); err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	if locked, err := f.lock.TryLock(); err != nil {
		return fmt.Errorf("the data folder: %w", err)
	} else if !locked {
		return fmt.Errorf("%w %s; each needs a name or a data folder of its own", ErrInUse, f.dir)
	}
	return nil
}

// claimed is false once the folder has been deleted or moved under the node.
func (f folder) claimed() bool {
	held, heldErr := f.lock.Stat()
	there, thereErr := os.Stat(f.lock.Path())
	return f.lock.Locked() && heldErr == nil && thereErr == nil && os.SameFile(held, there)
}

// list returns the numbered files in order.
func (f folder) list() (entries []entry, err error) {
	files, err := os.ReadDir(f.dir)
	for _, file := range files {
		kind := filepath.Ext(file.Name())
		number, err := strconv.ParseUint(strings.TrimSuffix(file.Name(), kind), 10, 55)
		if err == nil && slices.Contains([]string{snapshot, sequel, stopped, final}, kind) {
			entries = append(entries, entry{number, kind, file.Name()})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.number, b.number) })
	return entries, err
}

func (f folder) path(e entry) string { return f.named(e.name) }

func (f folder) named(name string) string { return filepath.Join(f.dir, name) }

func (f folder) touch(e entry) error { return os.WriteFile(f.path(e), nil, 0o600) }

// sync makes renames last. Windows has no call for it.
func (f folder) sync() error {
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	if runtime.GOOS != "windows" {
		err = dir.Sync()
	}
	return errors.Join(err, dir.Close())
}

// forgetStop comes before a node serves: what says that its journal is whole holds for one
// boot. Neither step needs room on the disk.
func (f folder) forgetStop() error {
	entries, err := f.list()
	for _, e := range entries {
		switch e.kind {
		case stopped:
			err = errors.Join(err, os.Remove(f.path(e)))
		case final:
			err = errors.Join(err, os.Rename(f.path(e), f.path(numbered(e.number, snapshot))))
		}
	}
	return cmp.Or(err, f.sync())
}

// retire removes the files before a snapshot, or sets them aside if they are damaged.
func (f folder) retire(before uint64, unsound []uint64) error {
	entries, err := f.list()
	for _, e := range entries {
		switch {
		case e.number >= before:
		case e.kind != stopped && slices.Contains(unsound, e.number):
			err = errors.Join(err, os.Rename(f.path(e), f.path(numbered(e.number, damaged))))
		default:
			err = errors.Join(err, os.Remove(f.path(e)))
		}
	}
	return err
}

func ifThere(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
