//go:build mutants

package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A missing safeguard also breaks other checks, and which seed fails first is a race.
const overLimit = `[1-9]\d* over the limit`

type edit struct{ file, from, to string }

// The simulator must catch a protocol that lacks any one of its safeguards. Each
// is cut out of a copy of the source, so the real code has no switch for it.
func TestMissingSafeguardsAreCaught(t *testing.T) {
	for name, edits := range map[string][]edit{
		"the fence": {
			{"replica/replica.go", "case h.Stamp != r.stamp:", "case h.Stamp != r.stamp && h.Kind != peer.Copy:"},
			{"replica/commit.go", "err != nil || r.term.Backup != r.self", "err != nil"},
		},
		"the wait for the backup": {
			{"replica/commit.go", "b := st.Begin(r.header(peer.Copy))", "early, _ := peer.ReadCommit(body)\nst.SendAnswer(r.header(peer.Answer), r.self, t, early.Result)\nb := st.Begin(r.header(peer.Copy))"},
		},
		"writing before answering": {
			{"protocol/journal.go", "	p.core.cfg.Journal.Append(j.Now, j.Entries)", "if j.Now%50_000 > 10_000 {\nreturn\n}\np.core.cfg.Journal.Append(j.Now, j.Entries)"},
		},
		"the rule that callers have no vote": {
			{"cluster/fork.go", "!c.fleet.hadReserves && c.epoch.outnumber", "c.epoch.outnumber"},
		},
		"the end of a loan": {
			{"caller/borrow.go", "now.Timers-cr.askedAt.Timers < window.LoanLife && now.Windows-cr.askedAt.Windows < window.LoanLife &&", ""},
		},
		"the recall of loans": {
			{"replica/commit.go", "if r.awaitsLoans(st, q, t.Origin.Repeated) {", "if false {"},
		},
		"the lease": {
			{"replica/commit.go", "(r.term.Backup == 0 || leased)", "true"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			runs, sought := "TestWild", overLimit
			switch name {
			case "the rule that callers have no vote":
				runs = "TestFleet"
			case "the end of a loan":
				runs = "TestCredit"
			case "the recall of loans":
				runs, sought = "TestCredit", `[1-9]\d* needless denials`
			}
			output, err := exec.Command("go", "test", "-overlay", overlay(t, edits), "-run", runs, "-seeds", "3000", "-until", sought).CombinedOutput()
			require.Error(t, err)
			assert.Regexp(t, sought, string(output))
			t.Log(string(output))
		})
	}
}

func overlay(t *testing.T, edits []edit) string {
	dir, replace := t.TempDir(), map[string]string{}
	for _, e := range edits {
		original, err := filepath.Abs(filepath.Join("../..", e.file))
		require.NoError(t, err)
		source, err := os.ReadFile(original)
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(source), e.from), "%s no longer holds %q once", e.file, e.from)
		replace[original] = filepath.Join(dir, filepath.Base(e.file))
		require.NoError(t, os.WriteFile(replace[original], []byte(strings.Replace(string(source), e.from, e.to, 1)), 0o600))
	}
	data, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), data, 0o600))
	return filepath.Join(dir, "overlay.json")
}
