package storage

import (
	"cmp"
	"errors"
	"os"
	"syscall"
)

// The journal is shortened once it is twice what its snapshot took, and at least this or
// half of the room that is left.
const leastToShorten = 64 << 20

var errFolderGone = errors.New("the data folder has gone")

// A Source appends a little more of all state, from the start if first.
type Source func(first bool) (more bool)

// Begin follows Load, and comes before the node serves. It writes a snapshot unless the
// journal is whole. Whatever else fails is left to Maintain, but the next boot must know of it.
// The memory that all state takes stands in for the size of a snapshot, until there is one.
func (j *Journal) Begin(source Source, stateBytes int64) error {
	j.snapshotBytes = min(j.head-j.snapshotAt, uint64(stateBytes))
	if j.Failure() != nil && j.startAnew(source, true) != nil {
		_ = os.Remove(j.folder.named(tailName))
		_ = j.folder.touch(numbered(j.head+1, sequel)) // for a folder that holds nothing else
	} else if j.tail.mapped == nil {
		_ = j.mapTail()
	}
	return j.folder.forgetStop()
}

// Maintain syncs, mends and shortens the journal, as is due. An error means that a crash
// now would leave partial history.
func (j *Journal) Maintain(source Source, shorten bool) (err error) {
	if !j.folder.claimed() {
		_ = j.fail(errFolderGone)
		if err := j.folder.claim(); err != nil {
			return err
		}
	}
	free, _ := diskSpace(j.folder.dir)
	if _ = j.Sync(); j.Failure() != nil {
		if err = j.startAnew(source, false); errors.Is(err, syscall.ENOSPC) {
			j.makeRoom()
		}
	} else if shorten || j.written.Load()-j.snapshotAt > max(min(leastToShorten, free/2), 2*j.snapshotBytes) {
		err = j.shorten(source)
	}
	if err == nil && j.tail.mapped == nil {
		err = j.mapTail()
	}
	return err
}

// makeRoom is for a journal that has filled the disk itself. It is partial already, so what
// follows its snapshot can go, which leaves room for a new one.
func (j *Journal) makeRoom() {
	entries, _ := j.folder.list()
	var own uint64
	for _, e := range entries {
		if info, err := os.Stat(j.folder.path(e)); err == nil {
			own += uint64(info.Size())
		}
	}
	if _, total := diskSpace(j.folder.dir); own < total/2 {
		return
	}
	path, keep := j.folder.path(numbered(j.snapshotAt, snapshot)), int64(fileHeaderBytes)+int64(j.snapshotBytes)
	if info, err := os.Stat(path); err == nil && info.Size() > 2*keep {
		_ = os.Truncate(path, keep) // the next try says if that was no help
	}
	for _, e := range entries {
		if e.kind == sequel { // an unfinished snapshot
			_ = os.Truncate(j.folder.path(e), 0)
		}
	}
}

// Close leaves a journal that is whole even after a reboot. Nothing may be appended meanwhile
// but by the source.
func (j *Journal) Close(source Source) (err error) {
	if !j.folder.claimed() {
		_ = j.fail(errFolderGone)
		err = j.folder.claim()
	}
	switch {
	case err != nil:
	case j.Sync() == nil && j.Failure() == nil:
		err = errors.Join(j.folder.touch(numbered(j.written.Load(), stopped)), j.folder.sync())
	default:
		err = j.startAnew(source, true)
	}
	if j.shut(); err == nil {
		err = ifThere(os.Remove(j.folder.named(tailName)))
	}
	return errors.Join(err, j.folder.lock.Unlock())
}

// shorten writes a snapshot into a sequel, so the journal is whole at every moment.
func (j *Journal) shorten(source Source) error {
	file, err := j.createFile()
	if err != nil {
		return j.fail(err)
	}
	j.copying.Lock()
	err = j.copyLocked()
	start := numbered(j.written.Load(), sequel)
	if j.setFile(file); err == nil {
		err = j.renameFile(file.Name(), start)
	}
	j.copying.Unlock()
	if err = cmp.Or(j.fail(err), j.fill(source)); err != nil {
		return err
	}
	return j.fail(j.promote(j.folder.path(start), start.number))
}

// startAnew writes a snapshot that does not go on from the files, so it gets its name only
// when it is done. If the node is not serving, it is also marked as the end of the journal.
func (j *Journal) startAnew(source Source, isStopped bool) (err error) {
	defer func() {
		if j.fail(err) != nil {
			j.copying.Lock()
			j.setFile(nil)
			j.copying.Unlock()
			_ = os.Remove(j.folder.named(temporaryName)) // it would only take up the room that is lacking
		}
	}()
	if j.tail.mapped != nil {
		_ = j.tail.mapped.Flush() // so that even a boot after a reboot knows of the failure
	}
	entries, err := j.folder.list()
	if err != nil {
		return err
	}
	file, err := j.createFile()
	if err != nil {
		return err
	}
	j.copying.Lock()
	j.mu.Lock()
	start := j.head + 1
	if len(entries) > 0 {
		start = max(start, entries[len(entries)-1].number+1)
	}
	j.setFile(file)
	j.useTail(j.spareTail(), start)
	j.failure = nil
	j.mu.Unlock()
	j.copying.Unlock()
	if err = j.fill(source); err == nil && isStopped {
		err = j.folder.touch(numbered(j.written.Load(), stopped))
	}
	if err != nil {
		return err
	}
	return j.promote(file.Name(), start)
}

func (j *Journal) spareTail() *tail {
	if j.tail.mapped == nil {
		return j.tail
	}
	return unmappedTail()
}

const temporaryName = "writing"

func (j *Journal) createFile() (*os.File, error) {
	path := j.folder.named(temporaryName)
	if err := os.WriteFile(path, fileHeader(version), 0o600); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
}

// renameFile needs copying. It closes the file meanwhile, as Windows wants.
func (j *Journal) renameFile(from string, to entry) error {
	j.setFile(nil)
	if err := os.Rename(from, j.folder.path(to)); err != nil {
		return err
	}
	file, err := os.OpenFile(j.folder.path(to), os.O_WRONLY|os.O_APPEND, 0)
	j.setFile(file)
	return err
}

func (j *Journal) fill(source Source) error {
	for first := true; source(first); first = false {
		if j.unwritten() > leastRingBytes/2 {
			if err := cmp.Or(j.Copy(), j.Failure()); err != nil {
				return err
			}
		}
	}
	return cmp.Or(j.Sync(), j.Failure())
}

func (j *Journal) unwritten() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.head - j.written.Load()
}

func (j *Journal) promote(path string, start uint64) error {
	j.copying.Lock()
	err := j.renameFile(path, numbered(start, snapshot))
	j.copying.Unlock()
	if err = cmp.Or(err, j.folder.sync()); err != nil {
		return err
	}
	j.snapshotAt, j.snapshotBytes = start, j.written.Load()-start
	_ = j.folder.retire(start, j.unsound) // what stays is passed over, and goes the next time
	return nil
}

// mapTail makes appended records outlast the process from now on.
func (j *Journal) mapTail() error {
	path, temporary := j.folder.named(tailName), j.folder.named(temporaryName)
	if err := ifThere(os.Remove(path)); err != nil {
		return err
	}
	t, err := createTail(temporary, j.kernel)
	if err == nil {
		err = j.switchTo(t, func() error { return os.Rename(temporary, path) })
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}

func (j *Journal) switchTo(t *tail, publish func() error) error {
	j.copying.Lock()
	defer j.copying.Unlock()
	err := j.copyLocked() // an Append may hold mu, and wait for this
	j.mu.Lock()
	defer j.mu.Unlock()
	if err = cmp.Or(err, j.copyLocked(), j.failure); err != nil {
		j.failLocked(err)
	} else {
		t.startAt(j.head)
		err = publish()
	}
	if err != nil {
		t.close()
		return err
	}
	j.useTail(t, j.head)
	return nil
}
