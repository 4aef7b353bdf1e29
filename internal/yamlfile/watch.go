package yamlfile

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/fsnotify/fsnotify"
)

// stillFor is how long contents must hold still, so that a file which is half
// written is not read.
const stillFor = 150 * time.Millisecond

// Watch calls changed once at the start, and whenever the contents of the listed
// files have changed. Any event in their folders is a reason to look: editors and
// the kubelet replace a file rather than write to it.
func Watch(ctx context.Context, list func() []string, changed func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watching files: %w", err)
	}
	defer watcher.Close()
	var seen, reported uint64
	for look := time.After(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Errors: //nolint:errcheck // whatever was missed, looking again finds it
		case <-watcher.Events:
		case <-look:
			digest := xxhash.New()
			for _, path := range list() {
				// Either may be missing for a moment, which the load will report.
				_, _ = watcher.Add(path), watcher.Add(filepath.Dir(path))
				data, err := ReadFile(path)
				fmt.Fprintln(digest, path, xxhash.Sum64(data), err)
			}
			if look = nil; digest.Sum64() == seen {
				if seen != reported {
					reported = seen
					changed()
				}
				continue
			}
			seen = digest.Sum64()
		}
		if look == nil {
			look = time.After(stillFor)
		}
	}
}
