//go:build unix

package chaos

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

const soakFor = 30 * time.Minute

// footprint is the least that a node held over some readings, which leaves out
// garbage and the goroutines of the moment. Counts are not part of the heap here:
// the monthly keys of the errands rightly grow.
type footprint struct{ heapMB, goroutines float64 }

func (f *footprint) read(l *lab, p *fleet.Process) {
	_, text, err := p.Request(l.ctx, "/metrics", nil)
	l.must(err)
	metric := func(name string) float64 {
		_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
		line, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(line, 64)
		l.must(err)
		return value
	}
	// The next collection is due at twice what the last one found live.
	f.heapMB = min(f.heapMB, (metric("go_memstats_next_gc_bytes")/2-metric("ringfence_memory_bytes"))/1e6)
	f.goroutines = min(f.goroutines, metric("go_goroutines"))
}

// soak has a fault every few seconds. One node is at worst frozen, so that a leak
// has half an hour to show.
func soak(l *lab) {
	l.briefKeys = true
	nodes := l.found(l.hosts(3))
	early, late := footprint{math.Inf(1), math.Inf(1)}, footprint{math.Inf(1), math.Inf(1)}
	faults, stopErrands := 0, l.runErrands(nodes)
	for ; l.load.Now() < soakFor; faults++ {
		switch i := 1 + rand.IntN(2); rand.IntN(5) {
		case 0:
			l.kill(nodes[i])
			nodes[i] = l.start(nodes[i].Host)[0]
		case 1:
			l.kill(nodes[i])
			l.settle()
			nodes[i] = l.start(l.hosts(1)...)[0]
		case 2:
			l.terminate(nodes[i])
			nodes[i] = l.start(nodes[i].Host)[0]
		case 3:
			l.terminate(l.start(l.hosts(2)...)...)
			l.settle()
		default:
			l.freezeThenWake(nodes[rand.IntN(3)])
		}
		l.must(fleet.Sleep(l.ctx, 2*time.Second))
		if now := l.load.Now(); now > soakFor*5/6 {
			late.read(l, nodes[0])
		} else if now > soakFor/6 && now < soakFor/3 {
			early.read(l, nodes[0])
		}
	}
	l.note = fmt.Sprintf("%d faults, and %d keys checked through every call. At the node that ran throughout, goroutines went from %.0f to %.0f, and the heap beside counts from %.1f to %.1f MB.",
		faults, stopErrands(), early.goroutines, late.goroutines, early.heapMB, late.heapMB)
	if late.goroutines > early.goroutines+20 || late.heapMB > early.heapMB+5 {
		l.must(fmt.Errorf("something leaks: %s", l.note))
	}
}
