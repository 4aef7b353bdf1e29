package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A contender is one system under one load.
type contender struct {
	name  string
	allow allowFunc
	// drive, if set, takes the place of driving allow from this process alone.
	drive func(load) (*sample, error)
	// start, if set, gives the contender for one run.
	start func() contender
	// used is nil if the contender keeps no count that could be verified.
	used usedFunc
	pids []int // of its other processes
}

type row struct {
	name         string
	perSecond    []float64 // of each run, sorted
	p50, p99     time.Duration
	cpuPerDecide time.Duration
}

type table struct {
	title string
	rows  []row
}

func median[T time.Duration | float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// cpuTime sums this process and the given ones, from Linux's /proc.
func cpuTime(pids []int) (total time.Duration) {
	for _, pid := range append(slices.Clone(pids), os.Getpid()) {
		_, stat, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))), ") ")
		for _, ticks := range strings.Fields(stat)[11:13] {
			total += time.Duration(must(strconv.Atoi(ticks))) * 10 * time.Millisecond
		}
	}
	return total
}

func (b *bench) measure(c contender, l load) (s *sample) {
	if c.start != nil {
		b.within(func(b *bench) { s = b.measure(c.start(), l) })
		return s
	}
	b.runs++
	l.Duration, l.Run = b.duration, b.runs
	if c.drive == nil {
		c.drive = func(l load) (*sample, error) { return drive(b.ctx, l, c.allow) }
	}
	runtime.GC() // so that nobody collects another's garbage
	before := cpuTime(c.pids)
	s, err := c.drive(l)
	s.CPU = cpuTime(c.pids) - before
	if err == nil && s.check != nil {
		err = s.check()
	} else if err == nil && c.used != nil {
		err = verify(b.ctx, l, s, c.used)
	}
	if err != nil {
		check(fmt.Errorf("%s: %.500w", c.name, err))
	}
	return s
}

// compare takes the contenders by turns, because a machine's speed drifts. Ratios
// are to the first.
func (b *bench) compare(title string, l load, contenders ...contender) table {
	samples := make([][]*sample, len(contenders))
	for range b.rounds {
		for i, c := range contenders {
			samples[i] = append(samples[i], b.measure(c, l))
		}
	}
	t := table{title: title}
	fmt.Printf("\n### %s\n\n| | Decisions/s | Range | Ratio | p50 | p99 | CPU per decision |\n|---|--:|--:|--:|--:|--:|--:|\n", title)
	for i, c := range contenders {
		r := summarize(c.name, samples[i])
		t.rows = append(t.rows, r)
		fmt.Printf("| %s | %s | %s–%s | %.2f | %s | %s | %s |\n", r.name, brief(median(r.perSecond)), brief(r.perSecond[0]), brief(slices.Max(r.perSecond)),
			median(r.perSecond)/median(t.rows[0].perSecond), briefTime(r.p50), briefTime(r.p99), briefTime(r.cpuPerDecide))
	}
	return t
}

func summarize(name string, samples []*sample) row {
	var p50, p99, cpu []time.Duration
	r := row{name: name}
	for _, s := range samples {
		r.perSecond = append(r.perSecond, float64(s.Calls)/s.Elapsed.Seconds())
		p50, p99, cpu = append(p50, s.Latency.quantile(0.5)), append(p99, s.Latency.quantile(0.99)), append(cpu, s.CPU/time.Duration(max(1, s.Calls)))
	}
	slices.Sort(r.perSecond)
	r.p50, r.p99, r.cpuPerDecide = median(p50), median(p99), median(cpu)
	return r
}

func brief(n float64) string {
	if n >= 999_500 {
		return fmt.Sprintf("%.2fM", n/1e6)
	}
	return fmt.Sprintf("%.3gk", n/1e3)
}

func briefTime(d time.Duration) string {
	switch {
	case d >= 999500*time.Nanosecond:
		return fmt.Sprintf("%.3g ms", d.Seconds()*1e3)
	case d >= time.Microsecond:
		return fmt.Sprintf("%.3g µs", d.Seconds()*1e6)
	}
	return fmt.Sprintf("%d ns", d)
}
