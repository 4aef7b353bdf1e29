package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSupportCommands(t *testing.T) {
	t.Parallel()
	f := newFleet(t, `rules:
  - {name: plan, limits: [{name: pace, limit: 5/h}, {name: quota, count: 90, per: month, from_day: 31}]}
  - {name: login, limits: [1/15min], block_for: 1h}
  - {name: jobs, limits: [1 in flight]}`)
	admin := writeFile(t, "admin", "the-administrators-token")
	f.Flags = []string{"--admin-token-file", admin}
	nodes := startCluster(t, f, 3)
	as := func(token, command string) (int, string) {
		return run(t, append(strings.Fields(command), "--http", f.FreeAddr()+","+nodes[1].HTTP, "--token-file", token)...)
	}
	expect := func(command string, code int, pattern string) []string {
		got, output := as(admin, command)
		assert.Equal(t, code, got, command)
		require.Regexp(t, pattern, output, command)
		return regexp.MustCompile(pattern).FindStringSubmatch(output)
	}
	receipt := expect("allow plan acme --cost 5 --reserve", 0, `receipt: (\S+)`)[1]
	expect("allow plan acme", 3, `denied: 0 left of 5/h \(pace\)`)
	expect("settle plan acme --cost 2 --receipt="+receipt, 0, "settled: 3 left")
	expect("record plan acme --cost 4", 0, "recorded: 0 left")
	expect("refund plan acme", 0, "refunded")
	expect("usage plan acme", 0, `(?s)pace: 5/h +5 +0 .*quota: 90 per calendar month from day 31 in UTC +5 +85`)
	expect("override plan acme --limit 50/h --for 7d", 0, "overridden: 45 left of 50/h")
	expect("allow-all plan acme login acme", 0, `login "acme" allowed`)
	expect("allow-each plan acme login acme", 3, `login "acme" denied: .*blocked, retry in 1h`)
	expect("lookup acme", 0, `(?s)login .*blocked for .*plan +50/h +7 +43 .*overridden for 7.0d.*jobs`)
	expect("block plan \x1b[2J --for 2h", 0, "blocked")
	expect("exceptions", 0, `(?s)login +blocked .*"\\x1b\[2J".*plan +50/h +7.0d +"acme"`)
	expect("block login acme --for 0", 0, "not blocked")
	expect("override plan acme --for 0", 0, "not overridden")
	expect("exceptions plan --prefix acme --json", 0, `"exceptions":\[\]`)
	lease := expect("allow jobs k", 0, `lease: (\S+)`)[1]
	lease = expect("renew jobs k --lease="+lease, 0, `lease: (\S+)`)[1]
	expect("release jobs k --lease="+lease, 0, "released: 1 left")
	expect("pause jobs k --for 1min", 0, "paused: .*blocked")
	expect("block plan acme --for 2y", 2, "longer than 366d")
	expect("status", 0, `(?s)holder.*login .* 1/15min; then blocked for 1h`)

	for _, command := range []string{"block plan acme --for 1h", "override plan acme --for 1h --limit 9/s", "exceptions", "lookup acme"} {
		code, output := as(filepath.Join(f.Dir, "token"), command)
		assert.Equal(t, 1, code)
		assert.Contains(t, output, "admin token")
	}
	assert.Contains(t, f.Logs(), "blocked a key")
	assert.NotContains(t, f.Logs(), "acme")

	require.NoError(t, os.WriteFile(filepath.Join(f.Dir, "rules.yaml"), []byte("rules: [broken"), 0o600))
	awaitText(t, func() string { _, output := as(admin, "status"); return output }, "The rules are stale on n0, n1, n2")
	code, help := run(t, "help", "block")
	assert.Zero(t, code)
	assert.Contains(t, help, "--for")
}
