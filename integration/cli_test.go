package integration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// run runs limiterd to its end. Leading NAME=value arguments are its environment.
func run(t *testing.T, args ...string) (code int, output string) {
	cmd := exec.CommandContext(t.Context(), limiterd)
	cmd.Dir, cmd.Env = t.TempDir(), os.Environ()
	for ; len(args) > 0 && strings.HasPrefix(args[0], "LIMITERD_"); args = args[1:] {
		cmd.Env = append(cmd.Env, args[0])
	}
	cmd.Args = append(cmd.Args, args...)
	text, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	require.True(t, err == nil || errors.As(err, &exit), err)
	return cmd.ProcessState.ExitCode(), string(text)
}

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	example, err := filepath.Abs("../examples/rules.yaml")
	require.NoError(t, err)
	broken := writeFile(t, "broken.yaml", "rules:\n  - name: a\n    limits: [5/eon]\n")
	anyPorts := []string{"serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"}
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{nil, 0, "Usage: limiterd <command>"},
		{[]string{"--version"}, 0, "peer protocol"},
		{[]string{"serve", "--help"}, 0, "$LIMITERD_SECRET_FILE"},
		{[]string{"check", example}, 0, "vendor: 50/s, 100000/day"},
		{[]string{"check", broken}, 1, "broken.yaml: line 3: limit \"5/eon\""},
		{[]string{"check", "missing.yaml"}, 1, "missing.yaml"},
		{[]string{"serve", "--rulez", "x"}, 2, "--rules"},
		{[]string{"serve", "--max-memory", "5"}, 2, "like 512MiB"},
		{append([]string{"LIMITERD_RULES=" + broken}, anyPorts...), 1, "line 3"},
		{append(anyPorts, "--bind", "0.0.0.0:0"), 1, "--secret-file"},
		{append(anyPorts, "--token-file", writeFile(t, "token", "#tokens for production\n")), 1, "is empty but for"},
		{append(anyPorts, "--token-file", writeFile(t, "token", "0123456789abcdef # billing\n")), 1, "line of its own"},
		{[]string{"serve", "redis://:password@127.0.0.1:1"}, 2, "redis://…@127.0.0.1:1"},
		{[]string{"peek", "r", "M\xfcller", "--http", "127.0.0.1:1"}, 1, "not UTF-8"},
		{[]string{"check", writeFile(t, "v6.yaml", `rules: [{name: r, limits: 1/s, key: client_address, overrides: {"::1": 2/s}}]`)}, 0, "as its /64"},
		{[]string{"check", writeFile(t, "id.yaml", `rules: [{name: r, limits: 1/s, match: {path: "/users/:id"}}]`)}, 1, "like /users/{id}"},
		{append(anyPorts, "--secret-file", writeFile(t, "secret", "short\n")), 1, "needs 16 or more"},
		{append(anyPorts, "--token-file", writeFile(t, "token", "\n")), 1, "is empty"},
	} {
		code, output := run(t, c.args...)
		assert.Equal(t, c.code, code, c.args)
		assert.Contains(t, output, c.want)
	}
}

func TestSecretAsEditorsSaveItAndAWrongOne(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "rules: []")
	first := startCluster(t, f, 1)[0]
	f.Flags = []string{"--secret-file", writeFile(t, "secret", "\uFEFF# the cluster secret\r\n"+f.Secret+" \r\n\r\n")}
	second, err := f.Start(f.NewHost("second"))
	require.NoError(t, err)
	require.NoError(t, f.WaitSettled(t.Context(), 2, first, second))
	assert.ErrorContains(t, first.Forget(t.Context(), "second"), "it is running")

	f.Flags = []string{"--secret-file", writeFile(t, "secret", "not the secret of this cluster")}
	stranger, err := f.Start(f.NewHost("stranger"))
	require.NoError(t, err)
	require.NoError(t, fleet.Until(t.Context(), func() error {
		if _, log, _ := strings.Cut(f.Logs(), "stranger.log"); !strings.Contains(log, "different cluster secret") {
			return errors.New("the stranger has not been told")
		}
		return nil
	}))
	status, _, err := stranger.Request(t.Context(), "/readyz", nil)
	require.NoError(t, err)
	assert.Equal(t, 503, status)
	require.NoError(t, f.WaitSettled(t.Context(), 2, first, second))
}

func TestDemo(t *testing.T) {
	t.Parallel()
	code, output := run(t, "demo", "--seconds", "3")
	assert.Zero(t, code, output)
	assert.Contains(t, output, "kill -9")
	assert.Contains(t, output, "in any one second: 10 of 10")
}
