//go:build netns

package integration

import (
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
	filler := filepath.Join(disk, "filler")
	require.Eventually(t, func() bool {
		_ = os.WriteFile(filler, make([]byte, 2<<20), 0o600)
		_, err := p.Allow(t.Context(), "r", "other", 1)
		return err == nil && strings.Contains(f.Logs(), "no space left on device")
	}, time.Minute, 500*time.Millisecond)
	a, err := p.Allow(t.Context(), "r", "k", 4)
	require.NoError(t, err)
	assert.Equal(t, fleet.Answer{Allowed: true, Remaining: 6}, a)

	require.NoError(t, os.Remove(filler))
	awaitText(t, f.Logs, "writing snapshots again")
	require.NoError(t, fleet.Terminate(p))
	p, err = f.Start(p.Host)
	require.NoError(t, err)
	require.NoError(t, f.WaitSettled(t.Context(), 1, p))
	a, err = p.Allow(t.Context(), "r", "k", 1)
	require.NoError(t, err)
	assert.Equal(t, fleet.Answer{Allowed: true, Remaining: 5}, a)
}
