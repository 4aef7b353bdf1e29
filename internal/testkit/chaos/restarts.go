//go:build unix

package chaos

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// restartAll stops the cluster all at once, then one by one. The second time, only
// the last node has any counts, and it is the last to start again.
func restartAll(l *lab) {
	nodes := l.found(l.hosts(3))
	hosts := hostsOf(nodes)
	l.terminate(nodes...)
	nodes = l.start(hosts...)
	for _, p := range nodes {
		l.terminate(p)
	}
	early := l.launch(hosts[:2]...)
	l.excuse(early...)
	l.awaitDegraded(early[0])
	l.must(fleet.Until(l.ctx, func() error {
		if status, _, err := early[0].Request(l.ctx, "/readyz", nil); status != http.StatusOK {
			return errors.Join(err, errors.New("a Service would send these nodes no calls"))
		}
		return nil
	}))
	l.start(hosts[2])
}

// killAll kills them again as they recover, and then just two. Nothing may be lost or marked.
func killAll(l *lab) {
	nodes := l.found(l.hosts(3))
	l.kill(nodes...)
	for range 3 {
		nodes = l.launch(hostsOf(nodes)...)
		l.must(fleet.Sleep(l.ctx, rand.N(1500*time.Millisecond)))
		l.kill(nodes...)
	}
	nodes = l.start(hostsOf(nodes)...)
	l.excuse(nodes[2])
	l.kill(nodes[:2]...)
	l.start(hostsOf(nodes[:2])...)
}

func killOnlyNode(l *lab) {
	nodes := l.found(l.hosts(1))
	l.kill(nodes...)
	l.start(hostsOf(nodes)...)
}

// rebootAll leaves what a power cut would. Every answer must then be marked, until an
// operator accepts that the last moments are lost.
func rebootAll(l *lab) {
	nodes := l.found(l.hosts(3))
	l.terminate(nodes...) // which puts the idle keys on the disk
	nodes = l.start(hostsOf(nodes)...)
	l.kill(nodes...)
	for _, p := range nodes {
		l.must(os.Remove(filepath.Join(l.fleet.Dir, "limiterd-data", p.Name, "tail")))
	}
	l.forgetPast()
	l.idleKeysSaved = true
	nodes = l.launch(hostsOf(nodes)...)
	l.settle()
	l.excuse(nodes...)
	l.awaitDegraded(nodes[1])
	l.must(nodes[0].Forget(l.ctx, "--lost"))
	l.awaitNoLoss()
	l.drive(nodes...)
}
