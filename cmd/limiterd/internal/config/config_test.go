package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
)

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestEveryFileOfAFolderIsLoadedOrNamed(t *testing.T) {
	dir := folder(t, map[string]string{
		"a.yaml": "name: resource\ndomain: a", "b": "\uFEFF# limits\r\n---\r\ndomain: b", "sub/deeper/c.json": `{"domain": "c"}`, "..data/team/d.yaml": "domain: d",
		"README.md": "Each file has a\ndomain: line", "a.yaml~": "domain: a", ".e.yaml": "domain: e",
	})
	require.NoError(t, os.Symlink("..data/team", filepath.Join(dir, "team")))
	require.NoError(t, os.Symlink("..", filepath.Join(dir, "sub", "loop")))
	loaded, err := config.Load([]string{dir}, config.Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b", "c", "d"}, loaded.Envoy.Domains())
	assert.Len(t, loaded.Warnings, 3)
	for _, name := range []string{"README.md", "a.yaml~", ".e.yaml"} {
		assert.Contains(t, strings.Join(loaded.Warnings, "\n"), name+`" is left out`)
	}
	assert.Contains(t, config.Watched([]string{dir}), filepath.Join(dir, "sub", "deeper"))
}

func TestFolderWithNothingRightIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		"notes": "there is no rules file", "domain: [": "line 2",
		"domain: a\ndescriptors: [{key: k, rate_limit: {unit: day, unit_multiplier: 0}}]": "unit_multiplier",
	} {
		_, err := config.Load([]string{folder(t, map[string]string{"limits": text})}, config.Options{})
		assert.ErrorContains(t, err, want)
	}
}

func TestDoubtfulRoutes(t *testing.T) {
	for rule, want := range map[string]string{
		"key: {header: api_key}": "underscores_in_headers", "key: client_address, overrides: {192.0.2.0/33: 2/s}": "override 1",
		`ipv6_prefix: 48, overrides: {"2001:db8::/56": 2/s}`: "its /48", `key: client_address, overrides: {"2001:db8::/56": 2/s, 10.*: 2/s}`: "",
	} {
		loaded, err := config.Load([]string{folder(t, map[string]string{"r.yaml": "rules: [{name: a, limits: 1/s}, {name: r, limits: 1/s, " + rule + "}]"})}, config.Options{})
		require.NoError(t, err)
		assert.Contains(t, strings.Join(loaded.Warnings, ""), want)
		assert.Equal(t, want == "", len(loaded.Warnings) == 0)
	}
}
