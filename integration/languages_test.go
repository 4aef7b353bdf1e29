//go:build services

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// script runs a file with Debian's interpreter and libraries.
func script(t *testing.T, path, addr, token string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), map[string]string{".py": "/usr/bin/python3", ".js": "node"}[filepath.Ext(path)], append([]string{path}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "NODE_PATH=/usr/share/nodejs", "LIMITER_TOKEN="+token, "LIMITER_URL=redis://:"+token+"@"+addr), t.Output()
	return cmd
}

func TestLanguages(t *testing.T) {
	for _, path := range []string{"testdata/throttle.py", "testdata/throttle.js"} {
		t.Run(path, func(t *testing.T) {
			throughAKill(t, func(addr, token string) round {
				cmd := script(t, path, addr, token)
				in, err := cmd.StdinPipe()
				require.NoError(t, err)
				out, err := cmd.StdoutPipe()
				require.NoError(t, err)
				require.NoError(t, cmd.Start())
				t.Cleanup(func() { _ = cmd.Wait() }) // which the test's context has ended
				return func() (passed int) {
					fmt.Fprintln(in)
					_, err := fmt.Fscanln(out, &passed)
					require.NoError(t, err)
					return passed
				}
			})
		})
	}
	t.Run("redis-cli", func(t *testing.T) {
		throughAKill(t, func(addr, token string) round {
			return func() int {
				var commands strings.Builder
				for i := range 300 {
					fmt.Fprintf(&commands, "CL.THROTTLE key%d 9 1 3600\n", i%50)
				}
				cmd := exec.CommandContext(t.Context(), "redis-cli", "--csv", "-u", "redis://default:"+token+"@"+addr)
				cmd.Stdin = strings.NewReader(commands.String())
				output, err := cmd.Output()
				require.NoError(t, err)
				require.Equal(t, 300, strings.Count(string(output), ",10,"), string(output))
				return strings.Count("\n"+string(output), "\n0,10,")
			}
		})
	})
}

func TestLanguagesExamples(t *testing.T) {
	f := newFleet(t, "rules: [{name: demo, limits: [3/min]}]")
	p := startCluster(t, f, 1)[0]
	for _, c := range [][2]string{
		{"with_redis.py", "allowed 2\nallowed 4\n"}, {"with_redis.js", "allowed 1\nallowed 3\n"}, {"with_http.js", "allowed 0\n"}, {"with_http.py", "denied 0\n"},
	} {
		cmd := script(t, "../examples/clients/"+c[0], p.RESP, f.Token, "k")
		cmd.Env = append(cmd.Env, "LIMITER_HTTP=http://"+p.HTTP, "no_proxy=*")
		output, err := cmd.Output()
		require.NoError(t, err, c[0])
		assert.Equal(t, c[1], string(output))
	}
}
