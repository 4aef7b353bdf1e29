//go:build install

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func command(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", args, output)
	return strings.TrimSpace(string(output))
}

func TestInstallFromArchive(t *testing.T) {
	dist := t.TempDir()
	t.Setenv("DIST", dist)
	assert.Len(t, strings.Split(command(t, "..", "scripts/release", "v0.0.1", "linux/"+runtime.GOARCH, "windows/amd64"), "\n"), 2)
	name := "limiterd-v0.0.1-linux-" + runtime.GOARCH
	command(t, dist, "tar", "xzf", name+".tar.gz")
	dir := filepath.Join(dist, name)
	assert.Contains(t, command(t, dir, "./limiterd", "--version"), "v0.0.1")
	command(t, dir, "./limiterd", "check", "rules.yaml")
	assert.Contains(t, command(t, dir, "./limiterd", "demo", "--seconds", "3"), "10 of 10")
}

// This installs what is committed, not what is in the working tree.
func TestInstallFromGitURL(t *testing.T) {
	dir := t.TempDir()
	origin := filepath.Join(dir, "origin.git")
	command(t, "..", "git", "clone", "--quiet", "--bare", ".", origin)
	at := "@" + command(t, "..", "git", "rev-parse", "HEAD")
	for name, value := range map[string]string{
		"GOPRIVATE": module, "GOBIN": dir,
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + origin + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module,
	} {
		t.Setenv(name, value)
	}
	command(t, dir, "go", "install", module+"/cmd/limiterd"+at)
	assert.Contains(t, command(t, dir, "./limiterd", "demo", "--seconds", "3"), "10 of 10")

	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	_, program, _ := strings.Cut(string(readme), "```go\n")
	program, _, _ = strings.Cut(program, "```")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	command(t, dir, "go", "mod", "init", "example.com/app")
	command(t, dir, "go", "get", module+"/node"+at)
	assert.Contains(t, command(t, dir, "go", "run", "."), "true 49")
}
