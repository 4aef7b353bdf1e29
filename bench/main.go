// Command bench compares Ringfence with Redis, Gubernator and x/time/rate on this
// machine, and prints Markdown. It needs Linux and redis-server.
//
//	go run -C bench .                 # every case
//	go run -C bench . cluster local   # some
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"time"
)

type bench struct {
	ctx      context.Context
	rounds   int
	duration time.Duration
	runs     uint16
	cleanup  []func() error
	charted  []table
}

// A failure unwinds to main, so that every server is stopped on the way.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (b *bench) atEnd(undo func() error) { b.cleanup = append(b.cleanup, undo) }
func (b *bench) chart(t table)           { b.charted = append(b.charted, t) }

// within stops whatever run has started, once it returns.
func (b *bench) within(run func(*bench)) {
	mark := len(b.cleanup)
	defer func() {
		for _, undo := range slices.Backward(b.cleanup[mark:]) {
			if err := undo(); err != nil {
				fmt.Fprintln(os.Stderr, "bench: stopping:", err)
			}
		}
		b.cleanup = b.cleanup[:mark]
	}()
	run(b)
}

func main() {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			fmt.Fprintln(os.Stderr, "bench:", r.error)
			os.Exit(1)
		default:
			panic(r)
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// Callers pass a context without a deadline or a cancel, to every contender alike.
	b := &bench{ctx: context.Background()}
	flag.IntVar(&b.rounds, "rounds", 5, "how many runs each contender gets")
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "how long one run lasts")
	chart := flag.String("chart", "", "write a chart to this SVG file")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	seed := flag.String("worker", "", "be a worker process of the run at this address")
	bare := flag.String("bare", "", "be a worker process that serves HTTP at this address")
	if flag.Parse(); *bare != "" {
		serveBare(*bare)
		return
	} else if *seed != "" {
		b.within(func(b *bench) { b.work(*seed) })
		return
	}
	var names []string
	for _, c := range cases() {
		names = append(names, c.name)
	}
	if b.rounds < 1 || slices.ContainsFunc(flag.Args(), func(name string) bool { return !slices.Contains(names, name) }) {
		check(fmt.Errorf("there must be a round, and the cases are %v", names))
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	for _, c := range cases() {
		if check(ctx.Err()); flag.NArg() == 0 || slices.Contains(flag.Args(), c.name) {
			b.within(c.run)
		}
	}
	if *chart != "" {
		check(os.WriteFile(*chart, []byte(chartSVG(b.charted)), 0o644))
	}
}
