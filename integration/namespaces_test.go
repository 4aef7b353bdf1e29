//go:build netns

package integration

import (
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/chaos"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// As root: go test -tags netns -exec 'unshare --net --mount' -run TestPartitions ./integration
func TestPartitions(t *testing.T) {
	for _, s := range chaos.PartitionScenarios() {
		t.Run(s.Name, func(t *testing.T) { play(t, s) })
	}
}

func TestFullDisk(t *testing.T) {
	require.NoError(t, exec.Command("ip", "link", "set", "lo", "up").Run())
	f, disk := newFleet(t, "rules: [{name: r, limits: [10/h]}]"), t.TempDir()
	require.NoError(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"))
	defer func() { assert.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) }()
	f.Flags = []string{"--data-dir", disk}
	p := startCluster(t, f, 1)[0]
	allow := func(key string, cost int64) fleet.Answer {
		a, err := p.Allow(t.Context(), "r", key, cost)
		require.NoError(t, err)
		return a
	}
	restart := func() {
		p.Kill()
		var err error
		p, err = f.Start(p.Host)
		require.NoError(t, errors.Join(err, f.WaitSettled(t.Context(), 1, p)))
	}
	filler := filepath.Join(disk, "filler")
	fill := func(times int) {
		require.Eventually(t, func() bool {
			_ = os.WriteFile(filler, make([]byte, 2<<20), 0o600)
			for range 100 {
				allow(rand.Text(), 1)
			}
			return strings.Count(f.Logs(), "no space left on device") >= times
		}, time.Minute, 200*time.Millisecond)
	}

	fill(1)
	assert.Equal(t, fleet.Answer{Allowed: true, Remaining: 6}, allow("k", 4))
	require.NoError(t, os.Remove(filler))
	awaitText(t, f.Logs, "writing the journal again")
	restart()
	assert.Equal(t, fleet.Answer{Allowed: true, Remaining: 5}, allow("k", 1))

	fill(2)
	allow("k", 1)
	restart()
	assert.True(t, allow("k", 1).Degraded, "a kill on a full disk")
}
