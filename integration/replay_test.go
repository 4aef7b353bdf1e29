package integration

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In time order, the first client calls on lines 3, 1 and 2, and the second on 4, 5 and 8.
const accessLog = `192.0.2.1 - - [01/Mar/2030:10:00:20 +0000] "GET / HTTP/1.1" 200 5
::ffff:192.0.2.1 - a [b] c [01/Mar/2030:12:00:30 +0200] "GET / HTTP/1.1" 200 5 "-" "curl [01/Jan/2000:00:00:00 +0000] \"x"
example.com:443 192.0.2.1 - - [01/Mar/2030:04:30:10 -0530] "-" 400 0
2001:DB8::1 - - [01/Mar/2030:10:00:00 +0000] "GET / HTTP/1.1" 200 5
2001:db8:0::1 - - [01/Mar/2030:10:00:00 +0000] "GET / HTTP/1.1" 200 5

` + "\x1b[31mnot a log line\n" + `2001:db8::1 - - [01/Mar/2030:10:01:00 +0000] "GET / HTTP/1.1" 200 5
Crawler.Example.org - - [01/Mar/2030:10:00:00 +0000] "GET / HTTP/1.1" 200 5`

type replayClient struct {
	Client          string
	Allowed, Denied int
}

type replayReport struct {
	Requests, Allowed, Denied, Clients, Unreadable int
	Doubt                                          string
	MostDenied                                     []replayClient `json:"most_denied"`
	DeniedLines                                    []int          `json:"denied_lines"`
}

func replayed(t *testing.T, args ...string) (r replayReport) {
	code, output := run(t, append([]string{"replay", "--json", "--denied-lines"}, args...)...)
	require.Zero(t, code, output)
	require.NoError(t, json.Unmarshal([]byte(output), &r))
	return r
}

func TestReplay(t *testing.T) {
	t.Parallel()
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write([]byte(accessLog))
	require.NoError(t, zipper.Close())
	first, rest, _ := strings.Cut(accessLog, "\n")
	plain := writeFile(t, "access.log", accessLog)
	rules := writeFile(t, "rules.yaml", "rules: [{name: a, limits: 1/s}, {name: b, limits: 2/min, shadow: true}]")
	for _, args := range [][]string{
		{"--limit", "2/min", plain},
		{"--limit", "2/min", writeFile(t, "log.1", zipped.String())},
		{"--limit", "2/min", writeFile(t, "windows", "\uFEFF"+strings.ReplaceAll(accessLog, "\n", "\r\n"))},
		{"--limit", "2/min", writeFile(t, "long", first+strings.Repeat("x", 1<<20)), writeFile(t, "rest", rest)},
		{"--rules", rules, "--rule", "b", plain},
	} {
		r := replayed(t, args...)
		assert.Equal(t, []int{7, 6, 1, 3, 1}, []int{r.Requests, r.Allowed, r.Denied, r.Clients, r.Unreadable}, args)
		assert.Equal(t, []int{2}, r.DeniedLines, args)
		assert.Equal(t, []replayClient{{"192.0.2.1", 2, 1}}, r.MostDenied)
	}

	piped := exec.Command(limiterd, "replay", "--limit", "2/min")
	piped.Stdin = &zipped
	output, err := piped.CombinedOutput()
	require.NoError(t, err)
	assert.Contains(t, string(output), "6 allowed, 1 denied")
	assert.Contains(t, string(output), `line 7 of standard input`)
	assert.NotContains(t, string(output), "\x1b")

	const viaBalancer = `10.0.0.1 - - [01/Mar/2030:10:00:20 +0000] "GET / HTTP/1.1" 200 5 "-" "curl" "192.0.2.%d"` + "\n"
	balanced := writeFile(t, "balanced", fmt.Sprintf(viaBalancer+viaBalancer, 1, 2))
	assert.Equal(t, 2, replayed(t, "--limit", "1/s", "--client-field", "last", balanced).Clients)
	assert.Equal(t, 1, replayed(t, "--limit", "1/s", "--client-field", "1", balanced).Denied)
	assert.Contains(t, replayed(t, "--limit", "1/s", balanced, plain).Doubt, "2 of 9 lines")

	for want, args := range map[string][]string{
		"line 1 of":            {"--limit", "1/s", rules},
		"the input is empty":   {"--limit", "1/s"},
		`["a" "b"]`:            {"--rules", rules, plain},
		"how long each call":   {"--limit", "1 in flight", plain},
		"carriage return":      {"--limit", "1/s", writeFile(t, "cr", strings.ReplaceAll(accessLog, "\n", "\r"))},
		"--client-field 10 if": {"--limit", "1/s", balanced},
		"W3C format":           {"--limit", "1/s", writeFile(t, "iis", "#Fields: date time c-ip\n2030-03-01 10:00:00 192.0.2.1\n")},
		"must be a position":   {"--limit", "1/s", "--client-field", "remote_addr", plain},
		"unexpected EOF":       {"--limit", "1/s", writeFile(t, "cut.gz", "\x1f\x8b\x08")},
	} {
		code, output := run(t, append([]string{"replay"}, args...)...)
		assert.Equal(t, 1, code)
		assert.Contains(t, output, want)
	}
}

func TestReplayAgainstRedis(t *testing.T) {
	t.Parallel()
	redis, log := miniredis.RunT(t), writeFile(t, "access.log", accessLog)
	require.NoError(t, redis.Set("theirs", "kept"))
	assert.Equal(t, 1, replayed(t, "--limit", "2/min", "--redis", "redis://"+redis.Addr(), log).Denied)
	assert.Equal(t, []string{"theirs"}, redis.Keys())

	redis.Server().SetPreHook(func(c *server.Peer, command string, _ ...string) bool {
		if strings.HasPrefix(command, "EVAL") {
			c.WriteRaw("*6\r\n:0\r\n:0\r\n:0\r\n:1\r\n:1\r\n$0\r\n\r\n")
		}
		return strings.HasPrefix(command, "EVAL")
	})
	code, output := run(t, "replay", "--limit", "2/min", "--redis", "redis://"+redis.Addr(), log)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "the two disagree")
}

func TestServeOnRedisKeepsThePasswordToItself(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	redis, f := miniredis.RunT(t), newFleet(t, "rules: [{name: r, limits: [2/h]}]")
	redis.RequireAuth(password)
	f.Flags = []string{"--redis", "redis://:" + password + "@" + redis.Addr()}
	for i, name := range []string{"a", "b"} {
		p, err := f.Start(f.NewHost(name))
		require.NoError(t, err)
		require.NoError(t, f.WaitSettled(t.Context(), 1, p))
		a, err := p.Allow(t.Context(), "r", "k", 2)
		require.NoError(t, err)
		assert.True(t, a.Allowed == (i == 0) && !a.Degraded, a)
	}
	redis.Close()
	a, err := f.Running()[0].Allow(t.Context(), "r", "k", 1)
	require.NoError(t, err)
	assert.True(t, a.Degraded)
	_, status := run(t, "status", "--http", f.Running()[0].HTTP, "--token-file", filepath.Join(f.Dir, "token"))
	assert.Contains(t, status, "Redis fails: ")
	assert.NotContains(t, f.Logs(), password)

	for _, url := range []string{"redis://:%s/x@127.0.0.1:1", "redis://:1#%s@127.0.0.1:1", "redis://:%s@127.0.0.1:1/db", "http://:%s@127.0.0.1:1"} {
		code, output := run(t, "replay", "--limit", "1/s", "--redis", strings.Replace(url, "%s", password, 1))
		assert.Equal(t, 1, code)
		assert.Contains(t, output, "the URL is not of the form")
		assert.NotContains(t, output, password)
	}
}
