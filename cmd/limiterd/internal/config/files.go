package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const maxFolderDepth, maxFolderEntries = 16, 10_000

// A listing is what some paths hold, with their folders opened.
type listing struct {
	files   []file
	folders []string
	opened  []os.FileInfo // a link may lead to a folder that is listed already
	entries int
	// leftOut has a warning for each file that is not to be read.
	leftOut []string
}

type file struct {
	path string
	// byContent is for a file in a folder whose name does not say that it is YAML.
	byContent bool
}

// Watched lists the files and folders in which a change can change the rules.
func Watched(paths []string) []string {
	l, _ := list(paths) // the load reports that
	watched := slices.Concat(paths, l.folders)
	for _, f := range l.files {
		watched = append(watched, f.path)
	}
	return watched
}

func list(paths []string) (l listing, err error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.IsDir() {
			l.files = append(l.files, file{path: path})
			continue
		}
		before := len(l.files)
		if err := l.open(path, info, maxFolderDepth); err != nil {
			return l, err
		}
		if len(l.files) == before {
			return l, fmt.Errorf("%s: the folder has no rules file", path)
		}
	}
	return l, nil
}

// open follows links, since the kubelet mounts each file and subfolder as one.
func (l *listing) open(folder string, info os.FileInfo, depth int) error {
	if slices.ContainsFunc(l.opened, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
		return nil
	}
	l.folders, l.opened = append(l.folders, folder), append(l.opened, info)
	entries, err := os.ReadDir(folder)
	if l.entries += len(entries); err == nil && (depth == 0 || l.entries > maxFolderEntries) {
		err = fmt.Errorf("%s: folders may have %d files in all, and %d levels", folder, maxFolderEntries, maxFolderDepth)
	}
	for i := 0; err == nil && i < len(entries); i++ {
		err = l.add(filepath.Join(folder, entries[i].Name()), depth)
	}
	return err
}

func (l *listing) add(path string, depth int) error {
	name := strings.ToLower(filepath.Base(path))
	isYAML := filepath.Ext(name) == ".yaml" || filepath.Ext(name) == ".yml"
	switch info, err := os.Stat(path); {
	case strings.HasPrefix(name, "."): // an editor's, or the kubelet's second copy
		if isYAML {
			l.leaveOut(path, "it is hidden")
		}
	case err == nil && info.IsDir():
		return l.open(path, info, depth-1)
	case isYAML:
		l.files = append(l.files, file{path: path})
	case err != nil || !info.Mode().IsRegular():
		l.leaveOut(path, "it is no plain file")
	case isBackup(name):
		l.leaveOut(path, "its name is a backup's")
	default:
		l.files = append(l.files, file{path, true})
	}
	return nil
}

func (l *listing) leaveOut(path, why string) {
	l.leftOut = append(l.leftOut, fmt.Sprintf("%q is left out, as %s", path, why))
}

func isBackup(name string) bool {
	return strings.HasSuffix(name, "~") || strings.HasSuffix(name, "#") || strings.Contains(name, ".yaml.") || strings.Contains(name, ".yml.") ||
		slices.Contains([]string{".bak", ".old", ".orig", ".tmp", ".disabled"}, filepath.Ext(name))
}

// looksLikeRules goes by the first field, so that a broken file is still an error and a README is not.
func looksLikeRules(text []byte) bool {
	return regexp.MustCompile(`\A(\s*(#.*|---.*|name:.*)\n)*[\s{"']*(domain|descriptors|rules)["']?\s*:`).Match(text)
}
