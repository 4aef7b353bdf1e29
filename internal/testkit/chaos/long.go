//go:build unix

package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/node"
)

// LongScenarios take minutes, or much memory.
func LongScenarios() []Scenario {
	return []Scenario{
		{"million-keys", afterCrash, millionKeys},
		{"million-keys-restart", graceful, millionKeysRestart},
		{"fleet-deploy", afterHang, fleetDeploy},
		{"fleet-halving", afterHang, fleetHalving},
		{"fleet-zone", afterCrash, fleetZone},
		{"soak", afterHang, soak},
		{"ten-minutes-full-cpu", 3 * time.Second, fullCPU},
	}
}

func millionKeys(l *lab) {
	nodes := l.found(l.hosts(3))
	l.excuse(nodes...)
	l.spendOnce(1_000_000, true)
	l.settle()
	l.settling = 0
	l.kill(nodes[0])
	l.settle()
	l.start(nodes[0].Host)
	l.terminate(nodes[1])
	l.settle()
	l.excuse(l.fleet.Running()...)
	l.spendOnce(1_000_000, false)
	l.settle()
}

// millionKeysRestart kills a node that holds them all. The time to settle is how long it takes to be ready.
func millionKeysRestart(l *lab) {
	nodes := l.found(l.hosts(1))
	l.excuse(nodes...)
	l.spendOnce(1_000_000, true)
	l.settle()
	l.settling = 0
	l.kill(nodes...)
	nodes = l.start(hostsOf(nodes)...)
	l.note = fmt.Sprint("ready after ", l.settling.Round(time.Millisecond))
	l.excuse(nodes...)
	l.spendOnce(1_000_000, false)
	l.settle()
}

// spendOnce calls each of many keys that have a limit of one, through an embedded
// node that joins for the purpose.
func (l *lab) spendOnce(keys int64, wantAllowed bool) {
	n, err := node.Start(l.ctx, node.Config{
		Bind: l.fleet.FreeAddr(), Join: l.fleet.Seeds, Secret: l.fleet.Secret, Logger: slog.New(slog.DiscardHandler),
	})
	l.must(err)
	defer func() { l.must(n.Close()) }()
	l.must(n.WaitReady(l.ctx))
	var (
		callers     sync.WaitGroup
		next, wrong atomic.Int64
	)
	for range 256 {
		callers.Go(func() {
			req := ringfence.Request{Rule: "once", Limits: []ringfence.Limit{{Count: 1, Window: time.Hour}}}
			for i := next.Add(1); i <= keys; i = next.Add(1) {
				req.Key = fmt.Sprintf("%016d", i)
				if d, err := n.Allow(l.ctx, req); err != nil || d.Degraded || d.Allowed != wantAllowed {
					wrong.Add(1)
				}
			}
		})
	}
	if callers.Wait(); wrong.Load() > 0 {
		l.must(fmt.Errorf("%d of %d keys got a wrong or inexact answer", wrong.Load(), keys))
	}
}

// fullCPU must not be mistaken for a fault.
func fullCPU(l *lab) {
	nodes := l.found(l.hosts(3))
	before, err := nodes[0].Status(l.ctx)
	l.must(err)
	ctx, cancel := context.WithTimeout(l.ctx, 10*time.Minute)
	defer cancel()
	var spinners sync.WaitGroup
	for range 4 * runtime.NumCPU() {
		spinners.Go(func() {
			// It is killed when the time is up, and ends by itself if this process dies.
			_ = exec.CommandContext(ctx, "sh", "-c", "while kill -0 $PPID; do :; done").Run()
		})
	}
	spinners.Wait()
	if after, err := nodes[0].Status(l.ctx); err != nil || after.Epoch != before.Epoch || ctx.Err() == nil {
		l.must(fmt.Errorf("the epoch went from %d to %d (error: %w)", before.Epoch, after.Epoch, err))
	}
}
