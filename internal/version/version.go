// Package version says which release of Ringfence a program has.
package version

import (
	"cmp"
	"regexp"
	"runtime/debug"
	"strings"
)

const module = "github.com/ringfence-go/ringfence"

// The linker sets these where the build has no version control to ask.
var release, commit string

// String starts with "devel" if the build does not say.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return cmp.Or(release, strings.TrimSuffix("devel-"+Commit(), "-"))
}

// Commit is empty if the build does not say. It ends in "+dirty" if files were changed since.
func Commit() string {
	info, ok := debug.ReadBuildInfo()
	if !ok || commit != "" || info.Main.Path != module {
		return commit
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	// A module that was fetched by its branch has the commit at the end of its version.
	revision := cmp.Or(settings["vcs.revision"], strings.TrimPrefix(regexp.MustCompile(`-[0-9a-f]{12}$`).FindString(info.Main.Version), "-"))
	if revision = revision[:min(12, len(revision))]; settings["vcs.modified"] == "true" {
		revision += "+dirty"
	}
	return revision
}
