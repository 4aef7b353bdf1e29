package rules

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

// Watch calls changed with the new rules whenever the file changes, or with the
// reason why it can no longer be used, until ctx ends. Its first call, within a
// second, is for the file as it is then.
func Watch(ctx context.Context, path string, changed func([]ringfence.Rule, error)) error {
	return yamlfile.Watch(ctx, func() []string { return []string{path} }, func() { changed(Load(path)) })
}
