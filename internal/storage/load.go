package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// Loaded is what Load found.
type Loaded struct {
	// Resumed means that there was a journal.
	Resumed bool
	// Partial means that it may lack something that was appended.
	Partial bool
	// Rebooted means that all it may lack is what had not been synced.
	Rebooted bool
	// Damage has an error for each file that the next snapshot will set aside.
	Damage []error
}

// A loader reads a folder's files in order.
type loader struct {
	*Journal
	Loaded
	read Reader
	// end is where in the stream the files so far end. The tail may go on from there.
	end                      uint64
	firstFormat, broken, cut bool
	tailFits                 bool
}

// Load reads all that the folder holds. A file that cannot be opened is an error: it may well be whole.
func (j *Journal) Load(read Reader) (Loaded, error) {
	entries, err := j.folder.list()
	if err != nil {
		return Loaded{}, err
	}
	l, files := loader{Journal: j, read: read}, j.inForce(entries)
	j.tail = openTail(j.folder.named(tailName))
	for i, e := range files {
		if err := l.loadFile(e, i == 0, i == len(files)-1); err != nil {
			return Loaded{}, fmt.Errorf("%s: %w", j.folder.path(e), err)
		}
	}
	// A first boot marks the end of its snapshot before that has its name.
	_, noneUnfinished := os.Stat(j.folder.named(temporaryName))
	if l.Resumed = len(files) > 0 || j.tail != nil || len(entries) > 0 && noneUnfinished != nil; len(files) > 0 {
		j.snapshotAt = files[0].number
	}
	hasStopped, sound := slices.ContainsFunc(entries, func(e entry) bool { return e.kind == stopped && e.number == l.end }), !l.broken && len(files) > 0
	switch {
	case !l.Resumed:
	case l.firstFormat:
		l.Partial, l.Rebooted = !sound || files[len(files)-1].kind != final, sound
	case sound && !l.cut && (hasStopped || l.tailFits && !j.tail.failed()):
		return l.Loaded, j.resume(files, l.end, l.tailFits && !j.tail.failed())
	default:
		l.Partial, l.Rebooted = true, sound && j.tail != nil && !j.tail.failed() && !j.tail.writtenUnder(j.kernel)
	}
	if j.tail != nil { // which must not seem to go on from the next snapshot
		if _, to, ok := j.tail.span(); ok {
			l.end = max(l.end, to)
		}
	}
	j.useTail(unmappedTail(), l.end)
	return l.Loaded, nil
}

// inForce leaves out what the newest snapshot has replaced.
func (j *Journal) inForce(entries []entry) []entry {
	files := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.kind == stopped })
	for i, e := range slices.Backward(files) {
		if file, err := os.Open(j.folder.path(e)); err == nil {
			found, _ := readVersion(file)
			if _ = file.Close(); found == version && e.kind == snapshot {
				return files[i:]
			}
		}
	}
	return files
}

func (l *loader) loadFile(e entry, isFirst, isLast bool) error {
	file, err := os.Open(l.folder.path(e))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	found, fault := readVersion(file)
	if l.firstFormat = found == 1; found == version && (isFirst && e.kind != snapshot || !isFirst && e.number != l.end) {
		l.broken = true
	}
	l.end = e.number + uint64(max(0, info.Size()-int64(fileHeaderBytes)))
	if fault == nil {
		fault = decode(l.withTail(file, isLast && found == version), found, l.read)
	}
	_, unreadable := errors.AsType[*os.PathError](fault)
	switch {
	case errors.Is(fault, ErrOtherFormat), unreadable:
		return fault
	case fault == nil:
	case isLast && found == version && !l.tailFits && errors.Is(fault, errTorn):
		l.cut = true
	case info.Size() == 0: // left by a boot that could not write
		l.broken = true
	default:
		l.broken, l.unsound = true, append(l.unsound, e.number)
		l.Damage = append(l.Damage, fmt.Errorf("%s: %w", l.folder.path(numbered(e.number, damaged)), fault))
	}
	return nil
}

// withTail adds what was appended and never copied. After a reboot the ring's pages may be of any age.
func (l *loader) withTail(file io.Reader, isLast bool) io.Reader {
	if !isLast || l.tail == nil || !l.tail.writtenUnder(l.kernel) {
		return file
	}
	from, to, ok := l.tail.span()
	if l.tailFits = ok && from <= l.end && l.end <= to; !l.tailFits {
		return file
	}
	first, second := l.tail.parts(l.end, to)
	return io.MultiReader(file, bytes.NewReader(first), bytes.NewReader(second))
}

// resume goes on with a whole journal. A node that was killed goes on with its tail too, so
// that it changes nothing that another kill could leave half done.
func (j *Journal) resume(files []entry, end uint64, keepTail bool) (err error) {
	last := files[len(files)-1]
	if j.file, err = os.OpenFile(j.folder.path(last), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return err
	}
	j.failure = nil
	if j.written.Store(end); keepTail {
		_, j.head, _ = j.tail.span()
		_ = j.Copy() // the ring may be full; a failure is Begin's to mend
	} else {
		j.useTail(unmappedTail(), end)
		_ = j.mapTail() // before anything is appended; Maintain tries again
	}
	return nil
}
