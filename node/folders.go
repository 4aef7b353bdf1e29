package node

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/storage"
)

// openFolder locks this node's folder in the data folder. A node without a name is known
// by its address, which may have changed. So if it has no free folder of its own, it takes
// the one that another such node has used last.
func openFolder(cfg Config) (journal *storage.Journal, dir string, err error) {
	open := func(name string) bool {
		dir = filepath.Join(cfg.DataDir, name)
		journal, err = storage.Open(dir)
		return !errors.Is(err, storage.ErrInUse)
	}
	if cfg.Name != "" || cfg.Bind == "" {
		open(folderName(cmp.Or(cfg.Name, loneName)))
		return journal, dir, err
	}
	own, names := folderName(cfg.Bind), unnamedFolders(cfg.DataDir)
	if bind, _ := ParseBind(cfg.Bind); slices.Contains(names, own) && bind.Port() != 0 && !bind.Addr().IsUnspecified() {
		names = slices.Insert(names, 0, own)
	}
	for i := 2; !slices.ContainsFunc(names, open) && !open(own); i++ {
		own, names = fmt.Sprint(folderName(cfg.Bind), "+", i), nil
	}
	return journal, dir, err
}

// unnamedFolders lists those that are named after an address, the last used first.
func unnamedFolders(dataDir string) (names []string) {
	folders, _ := os.ReadDir(dataDir) // one that is not there has none
	usedAt := map[string]time.Time{}
	for _, folder := range folders {
		escaped, _, _ := strings.Cut(folder.Name(), "+")
		addr, _ := url.PathUnescape(strings.ReplaceAll(escaped, "_", ":"))
		if _, err := ParseBind(addr); err != nil || !folder.IsDir() {
			continue
		}
		names = append(names, folder.Name())
		files, _ := os.ReadDir(filepath.Join(dataDir, folder.Name()))
		for _, file := range files {
			if info, err := file.Info(); err == nil && info.ModTime().After(usedAt[folder.Name()]) {
				usedAt[folder.Name()] = info.ModTime()
			}
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return usedAt[b].Compare(usedAt[a]) })
	return names
}

// folderName keeps any name one plain folder, and two names apart, on every system.
func folderName(name string) string {
	var b strings.Builder
	for i, c := range []byte(name) {
		switch {
		case c >= 'a' && c <= 'z', c >= '0' && c <= '9', c == '-', c == '.' && i > 0:
			b.WriteByte(c)
		case c == ':':
			b.WriteByte('_')
		default:
			fmt.Fprintf(&b, "%%%02x", c)
		}
	}
	return b.String()
}
