package storage

import (
	"bytes"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func encoded(payloads ...string) []byte {
	b := fileHeader(version)
	for _, p := range append(payloads, "") {
		b = appendFrame(b, time.Unix(1, 0), []byte(p))
	}
	return b
}

func ignore(int, time.Time, []byte) error { return nil }

func TestEveryFlippedBitAndEveryCutIsDamage(t *testing.T) {
	file := encoded("one", "two")
	require.NoError(t, Decode(bytes.NewReader(file), ignore))
	for i := range file {
		require.Error(t, Decode(bytes.NewReader(file[:i]), ignore))
		for bit := range 8 {
			file[i] ^= 1 << bit
			err := Decode(bytes.NewReader(file), ignore)
			require.Error(t, err)
			require.NotErrorIs(t, err, ErrNewer)
			file[i] ^= 1 << bit
		}
	}
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "1.final")
	require.NoError(t, os.WriteFile(path, fileHeader(version+1), 0o600))
	f, err := Open(dir)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.Load(ignore)
	require.ErrorIs(t, err, ErrNewer)
	assert.FileExists(t, path)
}

func TestChangesAreFoldedIntoAWholeFile(t *testing.T) {
	f, err := Open(t.TempDir())
	require.NoError(t, err)
	defer f.Close()
	var kinds string
	for range 6 {
		require.NoError(t, f.Write(func(whole bool) iter.Seq2[time.Time, []byte] {
			frame := strings.Repeat("c", 400)
			if whole {
				frame = strings.Repeat("W", 1000)
			}
			kinds += frame[:1]
			return func(yield func(time.Time, []byte) bool) { yield(time.Now(), []byte(frame)) }
		}, false))
	}
	assert.Equal(t, "WcccWc", kinds)
	var read string
	_, err = f.Load(func(_ int, _ time.Time, frame []byte) error { read += string(frame[:1]); return nil })
	require.NoError(t, err)
	assert.Equal(t, "Wc", read)
}

func nothing(bool) iter.Seq2[time.Time, []byte] { return func(func(time.Time, []byte) bool) {} }

// As when a volume is mounted late.
func TestFinalFileThatAppearsUnderANodeIsNotTakenForItsLast(t *testing.T) {
	dir := t.TempDir()
	f, err := Open(dir)
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	require.NoError(t, os.WriteFile(f.path(500, final), encoded("old"), 0o600))
	require.NoError(t, f.Write(nothing, false))

	loaded, err := f.Load(ignore)
	require.NoError(t, err)
	assert.False(t, loaded.Final)
}

func TestFolderThatAnotherNodeMadeAgainIsLeftToIt(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "node")
	first, err := Open(dir)
	require.NoError(t, err)
	defer first.Close()
	require.NoError(t, os.RemoveAll(dir))
	second, err := Open(dir)
	require.NoError(t, err)
	defer second.Close()

	require.ErrorContains(t, first.Write(nothing, true), "another node is using")
	require.NoError(t, second.Write(nothing, true))
}

func FuzzDecode(f *testing.F) {
	f.Add(encoded("one", "two"))
	f.Fuzz(func(t *testing.T, file []byte) {
		again := slices.Clone(file[:min(len(file), len(fileHeader(version)))])
		err := Decode(bytes.NewReader(file), func(_ int, at time.Time, payload []byte) error {
			again = appendFrame(again, at, payload)
			return nil
		})
		if err == nil {
			require.True(t, bytes.HasPrefix(file, again))
		}
	})
}
