package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

const module = "github.com/ringfence-go/ringfence"

// limiterd is the binary under test.
var limiterd string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "ringfence-integration-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	limiterd = filepath.Join(dir, "limiterd")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if output, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-o", limiterd, module+"/cmd/limiterd").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building limiterd: %v: %s", err, output))
	}
	// A race must fail the test even in a process that is killed later.
	if err := os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	m.Run()
}

func newFleet(t *testing.T, rules string) *fleet.Fleet {
	f, err := fleet.New(limiterd, rules)
	require.NoError(t, err)
	t.Cleanup(func() {
		if logs := f.Logs(); !assert.NotContains(t, logs, "DATA RACE") || t.Failed() {
			t.Log(logs)
		}
		assert.NoError(t, f.Close())
	})
	return f
}

func startCluster(t *testing.T, f *fleet.Fleet, size int) []*fleet.Process {
	var hosts []fleet.Host
	for i := range size {
		hosts = append(hosts, f.NewHost(fmt.Sprint("n", i)))
	}
	processes, err := f.StartCluster(t.Context(), hosts...)
	require.NoError(t, err)
	return processes
}
