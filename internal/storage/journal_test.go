package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A store is a list of records, whose snapshot repeats them all after a mark.
type store struct {
	*testing.T
	*Journal
	Loaded
	dir     string
	records []string
}

const restart = "snapshot"

func open(t *testing.T, dir, kernel string) *store {
	j, err := Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = j.Release() })
	s := &store{T: t, Journal: j, dir: dir}
	j.kernel = kernel
	s.Loaded, err = j.Load(func(_ int, _ time.Time, record []byte) error {
		if s.records = append(s.records, string(record)); string(record) == restart {
			s.records = nil
		}
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, j.Begin(s.source, 0))
	return s
}

func (s *store) source(bool) bool {
	for _, record := range append([]string{restart}, s.records...) {
		s.Append(1, []byte(record))
	}
	return false
}

func (s *store) add(records ...string) *store {
	for _, record := range records {
		s.Append(1, []byte(record))
	}
	s.records = append(s.records, records...)
	return s
}

func (s *store) kill() string {
	require.NoError(s, s.Release())
	return s.dir
}

func (s *store) newest() string { return s.folder.path(numbered(s.snapshotAt, snapshot)) }

func (s *store) mustHave(partial bool, records ...string) {
	s.Helper()
	require.Equal(s, partial, s.Partial)
	require.Equal(s, records, s.records)
}

func TestKillLosesNothing(t *testing.T) {
	dir, want := t.TempDir(), []string(nil)
	for i := range 12 {
		s := open(t, dir, "k")
		s.mustHave(false, want...)
		switch want = s.add(fmt.Sprint(i)).records; i % 4 {
		case 0:
			s.kill()
		case 1:
			require.NoError(t, s.Maintain(s.source, true))
			want = s.add("after a snapshot").records
			s.kill()
		case 2:
			require.NoError(t, s.Close(s.source))
			open(t, dir, "k").kill()
		default:
			require.NoError(t, s.Sync())
			s.kill()
		}
	}
}

func TestRingWrapsAndTheJournalIsShortened(t *testing.T) {
	s, record := open(t, t.TempDir(), "k"), make([]byte, 70_001)
	for range 2 * leastToShorten / len(record) {
		s.Append(1, record)
		require.NoError(t, s.Copy())
		if s.written.Load()-s.snapshotAt > leastToShorten {
			require.NoError(t, s.Maintain(s.source, false))
		}
	}
	info, err := os.Stat(s.newest())
	require.NoError(t, err)
	assert.Less(t, info.Size(), int64(leastToShorten+len(record)))
	again := open(t, s.add("last").kill(), "k")
	assert.False(t, again.Partial)
	assert.Equal(t, "last", again.records[len(again.records)-1])
}

func TestRebootKeepsWhatWasSyncedAndSaysSo(t *testing.T) {
	s := open(t, t.TempDir(), "k").add("synced")
	require.NoError(t, s.Sync())
	s = open(t, s.add("not synced").kill(), "another")
	s.mustHave(true, "synced")
	assert.True(t, s.Rebooted)

	require.NoError(t, s.add("more").Close(s.source))
	open(t, s.dir, "a third").mustHave(false, "synced", "more")
}

func TestKillInTheFirstSnapshotLeavesNoPast(t *testing.T) {
	f := folder{dir: t.TempDir()}
	require.NoError(t, errors.Join(f.touch(numbered(77, stopped)), os.WriteFile(f.named(temporaryName), fileHeader(version), 0o600)))
	open(t, f.dir, "k").mustHave(false)
}

func TestUnknownKernelIsAReboot(t *testing.T) {
	assert.True(t, open(t, open(t, t.TempDir(), "").add("a").kill(), "").Partial)
}

// Whatever happens to a file, the journal is either all there or known not to be.
func TestNoDamageIsSilent(t *testing.T) {
	for _, stop := range []func(*store){func(s *store) { s.kill() }, func(s *store) { require.NoError(t, s.Close(s.source)) }} {
		s := open(t, t.TempDir(), "k").add("one", "two")
		require.NoError(t, s.Sync())
		stop(s.add("three"))
		files, err := os.ReadDir(s.dir)
		require.NoError(t, err)
		for _, file := range files {
			data, err := os.ReadFile(filepath.Join(s.dir, file.Name()))
			require.NoError(t, err)
			check := func(damage func(*os.File) error) {
				dir := sparseCopy(t, s.dir)
				f, err := os.OpenFile(filepath.Join(dir, file.Name()), os.O_RDWR, 0)
				require.NoError(t, err)
				require.NoError(t, errors.Join(damage(f), f.Close()))
				records, loaded := load(t, dir)
				require.True(t, loaded.Partial || slices.Equal(records, []string{restart, "one", "two", "three"}), "%s: %q", file.Name(), records)
				require.NoError(t, os.RemoveAll(dir))
			}
			check(func(f *os.File) error { return os.Remove(f.Name()) })
			for i := range min(len(data), pageSize+64) {
				if i < 128 || i >= pageSize {
					check(func(f *os.File) error { return f.Truncate(int64(i)) })
					check(func(f *os.File) error { _, err := f.WriteAt([]byte{data[i] ^ 1<<(i%8)}, int64(i)); return err })
				}
			}
		}
	}
}

func sparseCopy(t *testing.T, from string) string {
	to := t.TempDir()
	files, err := os.ReadDir(from)
	require.NoError(t, err)
	for _, file := range files {
		f, err := os.Open(filepath.Join(from, file.Name()))
		require.NoError(t, err)
		data, readErr := io.ReadAll(io.LimitReader(f, 2*pageSize))
		info, statErr := f.Stat()
		require.NoError(t, errors.Join(readErr, statErr, f.Close()))
		path := filepath.Join(to, file.Name())
		require.NoError(t, errors.Join(os.WriteFile(path, data, 0o600), os.Truncate(path, info.Size())))
	}
	return to
}

func load(t *testing.T, dir string) (records []string, loaded Loaded) {
	j, err := Open(dir)
	require.NoError(t, err)
	j.kernel = "k"
	loaded, err = j.Load(func(_ int, _ time.Time, record []byte) error { records = append(records, string(record)); return nil })
	require.NoError(t, errors.Join(err, j.Release()))
	return records, loaded
}

func TestRecordsAfterADamagedOneAreRead(t *testing.T) {
	s := open(t, t.TempDir(), "k").add("one", "two", "three")
	require.NoError(t, s.Close(s.source))
	data, err := os.ReadFile(s.newest())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(s.newest(), bytes.Replace(data, []byte("two"), []byte("too"), 1), 0o600))
	s = open(t, s.dir, "k")
	s.mustHave(true, "one", "three")
	require.Len(t, s.Damage, 1)
	assert.False(t, s.Rebooted)
}

func TestFailedWriteIsKnownAndMended(t *testing.T) {
	s := open(t, t.TempDir(), "k").add("one")
	require.NoError(t, s.file.Close())
	require.Error(t, s.Sync())
	_, loaded := load(t, sparseCopy(t, s.add("two").dir))
	assert.True(t, loaded.Partial && !loaded.Rebooted)

	require.NoError(t, s.Maintain(s.source, false))
	open(t, s.add("three").kill(), "k").mustHave(false, "one", "two", "three")
}

func TestTailThatIsCutUnderTheNodeDoesNotCrashIt(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file be cut")
	}
	s := open(t, t.TempDir(), "k").add("one")
	require.NoError(t, os.Truncate(s.folder.named(tailName), 0))
	require.Error(t, s.add("two").Failure())
	require.NoError(t, s.Maintain(s.source, false))
	open(t, s.kill(), "k").mustHave(false, "one", "two")
}

func TestOtherFormatIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "1.snapshot")
	require.NoError(t, os.WriteFile(path, fileHeader(version+1), 0o600))
	j, err := Open(filepath.Dir(path))
	require.NoError(t, err)
	_, err = j.Load(nil)
	require.ErrorIs(t, err, ErrOtherFormat)
	require.NoError(t, j.Release())
	assert.FileExists(t, path)
}

func TestFolderThatAnotherNodeMadeAgainIsLeftToIt(t *testing.T) {
	first := open(t, filepath.Join(t.TempDir(), "node"), "k")
	require.NoError(t, os.RemoveAll(first.dir))
	second := open(t, first.dir, "k")
	require.ErrorIs(t, first.Close(first.source), ErrInUse)
	require.NoError(t, second.Close(second.source))
}

func FuzzDecode(f *testing.F) {
	f.Add(appendFrame(appendFrame(nil, 1, []byte("one")), 2, []byte("two")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		again := []byte{}
		if decode(bytes.NewReader(stream), version, func(_ int, at time.Time, record []byte) error {
			again = appendFrame(again, at.UnixMicro(), record)
			return nil
		}) == nil {
			require.Equal(t, stream, again)
		}
	})
}
