// Package version says which release of Ringfence a program has.
package version

import (
	"cmp"
	"runtime/debug"
)

const module = "github.com/ringfence-go/ringfence"

// release is set by the linker in release archives.
var release string

// String is "devel" if the build does not say.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return cmp.Or(release, "devel")
}
