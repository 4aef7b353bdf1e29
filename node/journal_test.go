package node_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func clockAfter(d time.Duration) *limitertest.Clock {
	return limitertest.NewClock(limitertest.Start().Add(d))
}

func files(t *testing.T, dir, pattern string) []string {
	names, err := filepath.Glob(filepath.Join(dir, "*", pattern))
	require.NoError(t, err)
	return names
}

// stoppedNode has spent 4 of 10 an hour.
func stoppedNode(t *testing.T) node.Config {
	cfg := node.Config{Rules: rule("10/h"), DataDir: t.TempDir(), Clock: clockAfter(0)}
	n := nodetest.Start(t, cfg)
	spend(t, n, "k", 4)
	require.NoError(t, n.Close())
	return cfg
}

func TestDowntimeFollowsTheWallClockButNotBackwards(t *testing.T) {
	for downtime, wait := range map[time.Duration]time.Duration{20 * time.Minute: 40 * time.Minute, -5 * time.Hour: time.Hour, time.Hour: 0} {
		cfg := stoppedNode(t)
		cfg.Clock = clockAfter(downtime)
		d := spend(t, nodetest.Start(t, cfg), "k", 7)
		assert.Equal(t, wait, d.RetryAfter)
		assert.False(t, d.Degraded)
	}
}

func TestFolderIsPrivateAndLocked(t *testing.T) {
	cfg := stoppedNode(t)
	for _, path := range append(files(t, cfg.DataDir, "*"), files(t, cfg.DataDir, "")...) {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.True(t, info.Mode().Perm()&0o077 == 0 || runtime.GOOS == "windows", path)
	}
	nodetest.Start(t, cfg)
	_, err := node.Start(t.Context(), cfg)
	require.ErrorContains(t, err, "another node is using")
	cfg.Name = "../Other"
	nodetest.Start(t, cfg)
	assert.DirExists(t, filepath.Join(cfg.DataDir, "%2e.%2f%4fther"))
}

func TestFolderThatIsDeletedUnderANodeIsMadeAgain(t *testing.T) {
	cfg := stoppedNode(t)
	n := nodetest.Start(t, cfg)
	require.NoError(t, os.Rename(cfg.DataDir, filepath.Join(t.TempDir(), "gone")))
	require.Eventually(t, func() bool { return len(files(t, cfg.DataDir, "*.snapshot")) > 0 }, nodetest.Patience, 10*time.Millisecond)
	_, err := node.Start(t.Context(), cfg)
	require.ErrorContains(t, err, "another node is using")
	require.NoError(t, n.Close())

	d := spend(t, nodetest.Start(t, cfg), "k", 1)
	assert.True(t, !d.Degraded && d.Remaining == 5, "%+v", d)
}

// killed returns a node's configuration with the folder that a kill would leave now.
func killed(t *testing.T, cfg node.Config) node.Config {
	from := cfg.DataDir
	cfg.DataDir = t.TempDir()
	require.NoError(t, os.CopyFS(cfg.DataDir, os.DirFS(from)))
	return cfg
}

// rebooted is killed, without what only the kernel had.
func rebooted(t *testing.T, cfg node.Config) node.Config {
	cfg = killed(t, cfg)
	require.NoError(t, os.Remove(files(t, cfg.DataDir, "tail")[0]))
	return cfg
}

func monthly(scope ringfence.Scope) []ringfence.Rule {
	return []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("10 per calendar month"), OnDegraded: ringfence.Deny, Scope: scope}}
}

func TestKillLosesNothingAndMarksNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a crash from a reboot")
	}
	for _, scope := range []ringfence.Scope{ringfence.Global, ringfence.Local} {
		cfg := node.Config{Rules: monthly(scope), DataDir: t.TempDir(), Clock: clockAfter(0)}
		for want := int64(9); want > 0; want-- {
			d := spend(t, nodetest.Start(t, cfg), "k", 1)
			require.True(t, d.Allowed && !d.Degraded && d.Remaining == want, "%+v", d)
			cfg = killed(t, cfg)
		}
	}
}

func TestLossIsMarkedUntilItIsResetOrAccepted(t *testing.T) {
	for _, scope := range []ringfence.Scope{ringfence.Global, ringfence.Local} {
		t.Run(fmt.Sprint(scope), func(t *testing.T) {
			t.Parallel()
			cfg := node.Config{Rules: monthly(scope), DataDir: t.TempDir(), Clock: clockAfter(0)}
			spend(t, nodetest.Start(t, cfg), "k", 4)
			cfg = rebooted(t, cfg)
			n := nodetest.Start(t, cfg)
			d, err := n.Reset(t.Context(), key("reset"))
			require.NoError(t, err)
			assert.False(t, d.Degraded)
			require.NoError(t, n.Close())

			n = nodetest.Start(t, cfg) // both outlast a clean restart
			d = spend(t, n, "k", 1)
			assert.True(t, !d.Allowed && d.Degraded && d.Cause == ringfence.CauseLost, "%+v", d)
			d = spend(t, n, "reset", 1)
			assert.True(t, d.Allowed && !d.Degraded && d.Remaining == 9, "%+v", d)
			assert.Equal(t, scope == ringfence.Local, n.Status().LostLocal)

			require.NoError(t, n.AcceptLosses())
			require.Eventually(t, func() bool { return !spend(t, n, "other", 1).Degraded }, nodetest.Patience, 10*time.Millisecond)
		})
	}
}

func TestDenyRuleAcceptsALossByItself(t *testing.T) {
	cfg, clock := stoppedNode(t), clockAfter(0)
	cfg.Rules[0].OnDegraded, cfg.Rules[0].AcceptLossAfter, cfg.Clock = ringfence.Deny, time.Minute, clock
	nodetest.Start(t, cfg)
	n := nodetest.Start(t, rebooted(t, cfg))
	clock.Advance(time.Minute - time.Second)
	assert.False(t, spend(t, n, "k", 1).Allowed)
	clock.Advance(time.Second)
	d := spend(t, n, "k", 6)
	assert.True(t, d.Allowed && d.Remaining == 0 && d.Cause == ringfence.CauseLost, "%+v", d)
	assert.False(t, spend(t, n, "k", 1).Allowed)
	assert.Positive(t, n.Status().Lost)

	clock.Advance(time.Hour)
	assert.False(t, spend(t, n, "k", 1).Degraded)
	assert.Zero(t, n.Status().Lost, "no window reaches it any more")
}

// damage flips a bit in a stopped node's file.
func damage(t *testing.T, cfg node.Config) (path string, data []byte) {
	path = files(t, cfg.DataDir, "*.snapshot")[0]
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[len(data)/2] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path, data
}

func TestBootThatCannotWriteIsKnownToTheNext(t *testing.T) {
	cfg := node.Config{Rules: rule("10/h"), DataDir: t.TempDir(), Logger: new(logBuffer).logger()}
	temporary := filepath.Join(cfg.DataDir, "local", "writing")
	require.NoError(t, os.MkdirAll(filepath.Join(temporary, "in the way"), 0o700))
	n, err := node.Start(t.Context(), cfg)
	require.NoError(t, err)
	assert.False(t, spend(t, n, "k", 1).Degraded)
	require.ErrorContains(t, n.Close(), "closing the journal")
	require.NoError(t, os.RemoveAll(temporary))
	assert.True(t, spend(t, nodetest.Start(t, cfg), "k", 1).Degraded)
}

func TestDamagedFileIsSetAsideAndReported(t *testing.T) {
	var log logBuffer
	cfg := stoppedNode(t)
	path, data := damage(t, cfg)
	cfg.Logger = log.logger()
	n := nodetest.Start(t, cfg)
	assert.True(t, spend(t, n, "k", 1).Degraded)
	assert.EqualValues(t, 1, n.Status().SnapshotsDamaged)
	require.NoError(t, n.Close())

	assert.Contains(t, log.String(), "setting a damaged file aside")
	kept, err := os.ReadFile(strings.TrimSuffix(path, ".snapshot") + ".damaged")
	require.NoError(t, err)
	assert.Equal(t, data, kept)
}

func TestOldSnapshotDoesNotUpsetARunningCluster(t *testing.T) {
	t.Parallel()
	cfg := stoppedNode(t)
	cfg.Secret = rand.Text()
	running := nodetest.Cluster(t, 1, node.Config{Rules: cfg.Rules, Secret: cfg.Secret, Clock: cfg.Clock})[0]
	spend(t, running, "k", 1)
	cfg.Name, cfg.Join = "local", []string{running.Addr()}
	nodetest.Settle(t, running, nodetest.Cluster(t, 1, cfg)[0])
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		d, err := running.Peek(t.Context(), key("k"))
		assert.True(c, err == nil && d.Remaining == 5 && !d.Degraded, "%+v", d)
	}, nodetest.Patience, 10*time.Millisecond)
}

// The file in testdata must open for ever. Ten seconds earlier, each key under each
// rule spent 4 and was refunded 1.
func TestVersionOneSnapshot(t *testing.T) {
	cfg := node.Config{DataDir: t.TempDir(), Clock: clockAfter(10 * time.Second), Rules: []ringfence.Rule{
		{Name: "exact", Limits: limitertest.Limits("10/min", "20/h")},
		{Name: "bucketed", Limits: []ringfence.Limit{{Count: 10, Window: 30 * 24 * time.Hour, Buckets: 30}}},
		{Name: "calendar", Limits: limitertest.Limits("10 per calendar month in Europe/Berlin")},
		{Name: "slots", Limits: limitertest.Limits("10 in flight")},
		{Name: "local", Limits: limitertest.Limits("10/h"), Scope: ringfence.Local},
	}}
	keys := []string{"acme", strings.Repeat("long", 20), "\xff"}
	require.NoError(t, os.CopyFS(cfg.DataDir, os.DirFS("testdata/snapshot-v1")))
	n := nodetest.Start(t, cfg)
	for rule, want := range map[string]string{
		"exact": "7 50s", "bucketed": "7 719h59m50s", "calendar": "7 598h59m50s", "slots": "6 20s", "local": "7 59m50s",
	} {
		for _, k := range keys {
			d, err := n.Peek(t.Context(), ringfence.Request{Rule: rule, Key: k})
			require.NoError(t, err)
			assert.Equal(t, want, fmt.Sprint(d.Remaining, " ", d.ResetAfter), rule)
			assert.False(t, d.Degraded)
		}
	}
}

func TestNodesFindTheirFoldersAtNewAddresses(t *testing.T) {
	t.Parallel()
	cfg := node.Config{Rules: monthly(ringfence.Global), DataDir: t.TempDir()}
	for _, want := range []int64{6, 2} {
		nodes := nodetest.Cluster(t, 3, cfg)
		for i := range 50 {
			d := spend(t, nodes[i%3], fmt.Sprint(i), 4)
			require.True(t, !d.Degraded && d.Remaining == want, "%+v", d)
		}
		for _, n := range nodes {
			require.NoError(t, n.Close())
		}
	}
	assert.Len(t, files(t, cfg.DataDir, "lock"), 3)
}

func TestOnlyTheLastNodeWithoutAFolderWarns(t *testing.T) {
	t.Parallel()
	var log logBuffer
	nodes := nodetest.Cluster(t, 2, node.Config{Rules: rule("10/h"), Logger: log.logger()})
	spend(t, nodes[0], "k", 1)
	for i, n := range nodes {
		require.NoError(t, n.Close())
		assert.Equal(t, i, strings.Count(log.String(), "these counts are lost"))
	}
}

func TestSnapshotsOfTheFirstRelease(t *testing.T) {
	for _, c := range []struct {
		folder, damaged string
		marked          bool
	}{
		{"single-final", "", false}, {"single-killed", "", true}, {"single-final", "a", true},
		{"cluster-final", "", false}, {"cluster-killed", "", true}, {"cluster-final", "b", true},
	} {
		t.Run(c.folder+c.damaged, func(t *testing.T) {
			t.Parallel()
			cfg := node.Config{DataDir: t.TempDir(), Clock: clockAfter(limitertest.StoredFor), Rules: limitertest.StoredRules()}
			require.NoError(t, os.CopyFS(cfg.DataDir, os.DirFS("testdata/v1-"+c.folder)))
			if paths, _ := filepath.Glob(filepath.Join(cfg.DataDir, c.damaged, "*.final")); c.damaged != "" {
				info, err := os.Stat(paths[0])
				require.NoError(t, err)
				require.NoError(t, os.Truncate(paths[0], info.Size()-40)) // in the last frame, which has no counts
			}
			folders, err := os.ReadDir(cfg.DataDir)
			require.NoError(t, err)
			var nodes []*node.Node
			for _, folder := range folders {
				if cfg.Name = folder.Name(); len(folders) > 1 {
					cfg.Bind, cfg.Secret = "127.0.0.1:0", t.Name()
				}
				if nodes = append(nodes, nodetest.Start(t, cfg)); len(folders) > 1 {
					cfg.Join = []string{nodes[0].Addr()}
				}
			}
			if c.damaged == "b" { // nothing says which boot it stands for
				require.Eventually(t, func() bool { return nodes[0].Forget("b") == nil }, nodetest.Patience, 10*time.Millisecond)
			}
			nodetest.Settle(t, nodes...)
			// Partial history is offered to the owners, and the last key comes in its own time.
			require.EventuallyWithT(t, func(collect *assert.CollectT) {
				for _, rule := range cfg.Rules {
					for k := range 8 {
						d, err := nodes[0].Peek(t.Context(), ringfence.Request{Rule: rule.Name, Key: fmt.Sprint("k", k)})
						require.True(collect, err == nil && d.Remaining < d.Limit && d.Degraded == c.marked, "%s: %+v", rule.Name, d)
					}
				}
			}, nodetest.Patience, 10*time.Millisecond)
			limitertest.CheckStored(t, nodes[0], 8)
		})
	}
}

func TestReceiptsBucketsAndPausesOutlastARestart(t *testing.T) {
	cfg := node.Config{Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("100/h", "1/min burst 50")}}, DataDir: t.TempDir(), Clock: clockAfter(0)}
	n, req, paused := nodetest.Start(t, cfg), ringfence.Request{Rule: "r", Key: "k", Cost: 40, Reserve: true}, ringfence.Request{Rule: "r", Key: "p", For: time.Hour}
	d, err := n.Allow(t.Context(), req)
	require.NoError(t, err)
	_, err = n.Pause(t.Context(), paused)
	require.NoError(t, errors.Join(err, n.Close()))

	cfg.Clock = clockAfter(5 * time.Minute)
	n = nodetest.Start(t, cfg)
	assert.Equal(t, 55*time.Minute, spend(t, n, "p", 1).RetryAfter)
	assert.EqualValues(t, 14, spend(t, n, "k", 1).Remaining)
	req.Receipt, req.Cost = d.Receipt, 30
	d, err = n.Settle(t.Context(), req)
	require.NoError(t, err)
	assert.EqualValues(t, 24, d.Remaining)
}

func TestManyQuickRestartsMarkNothing(t *testing.T) {
	cfg := stoppedNode(t)
	for range 20 {
		require.NoError(t, nodetest.Start(t, cfg).Close())
	}
	d := spend(t, nodetest.Start(t, cfg), "k", 1)
	assert.True(t, !d.Degraded && d.Remaining == 5, "%+v", d)
}
