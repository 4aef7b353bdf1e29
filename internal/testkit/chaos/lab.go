//go:build unix

// Package chaos breaks clusters of real limiterd processes under load, and holds
// what callers saw to the promises. The integration tests assert on each
// scenario; the chaos command also reports its timings against their targets.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

const rulesFile = `
rules:
  - {name: rate, limits: [20/s]}
  - {name: quota, limits: [10/h]}
  - {name: hard, limits: [10/h], on_degraded: deny}
  - {name: brief, limits: [10/min]}
`

const (
	quota    = 10
	idleKeys = 150
	// idleSpent is spent on each idle key before any fault, and the rest after.
	idleSpent = 4
	// copySlack is how long a copy may have waited in a frozen or cut-off socket.
	copySlack = 5 * time.Second
	forever   = time.Duration(math.MaxInt64)
)

// A Scenario is a sequence of faults.
type Scenario struct {
	Name string
	// Target is the longest that a call at a surviving node should take.
	Target time.Duration
	play   func(*lab)
}

// A Result is what callers saw.
type Result struct {
	// All covers every call; Survivors those that the promises say are exact.
	All, Survivors invariant.Report
	// Settling is the longest time from a fault or its end to a settled cluster.
	Settling time.Duration
	// Note is whatever else the scenario measured.
	Note string
}

type span struct{ from, until time.Duration }

func during(spans []*span, r fleet.Record) bool {
	return slices.ContainsFunc(spans, func(s *span) bool { return r.Start <= s.until && r.End >= s.from })
}

// A lab's methods stop the scenario at the first error, so that a scenario reads
// as a list of steps.
type lab struct {
	// briefKeys makes the keys of the load expire, so that a long run comes to a steady state.
	briefKeys bool

	ctx           context.Context
	fleet         *fleet.Fleet
	load          *fleet.Load
	pause         time.Duration // between a caller's calls; zero means 5ms
	callersEach   int           // of a node; zero means 4
	names         int
	quiet         bool // no traffic but the idle keys'
	idleKeysSaved bool // from that loss
	note          string
	// mayMark is the part of the survivors' answers that may be degraded.
	mayMark float64
	lossAt  time.Duration
	// excused are the times in which a process may fail, lag or degrade.
	excused          map[*fleet.Process][]*span
	faults, handoffs []*span
	settling         time.Duration
	cleanup          []func() error
}

type stopped struct{ error }

func (l *lab) must(err error) {
	if err != nil {
		panic(stopped{err})
	}
}

// Run plays a scenario on a fresh cluster. An error is a broken promise, or a
// step that did not complete; timings are only reported.
func (s Scenario) Run(ctx context.Context, binary string) (result Result, err error) {
	f, err := fleet.New(binary, rulesFile)
	if err != nil {
		return result, err
	}
	l := &lab{ctx: ctx, fleet: f, load: fleet.NewLoad(ctx), excused: map[*fleet.Process][]*span{}}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case stopped:
			err = r.error
		default:
			defer panic(r)
		}
		if err != nil {
			err = fmt.Errorf("%w\n%s", err, f.Logs())
		}
		err = errors.Join(err, f.Close())
		l.load.Stop()
		for _, undo := range l.cleanup {
			err = errors.Join(err, undo())
		}
	}()
	s.play(l)
	l.work()
	l.load.Stop()
	l.spendRestOfIdleKeys()
	return l.judge()
}

func (l *lab) hosts(n int) (hosts []fleet.Host) {
	for range n {
		l.names++
		hosts = append(hosts, l.fleet.NewHost(fmt.Sprint("n", l.names)))
	}
	return hosts
}

// found returns the new cluster oldest first, with its idle keys part spent.
func (l *lab) found(hosts []fleet.Host) []*fleet.Process {
	nodes, err := l.fleet.StartCluster(l.ctx, hosts...)
	l.must(err)
	l.spendIdleKeys(nodes...)
	l.drive(nodes...)
	l.work()
	return l.byAge(nodes)
}

func (l *lab) spendIdleKeys(nodes ...*fleet.Process) {
	for i := range idleKeys {
		l.load.Call(nodes[i%len(nodes)], "quota", fmt.Sprint("idle", i), idleSpent)
	}
}

// forgetPast is for an accepted loss, which ends the promise on what was admitted
// before it. Those calls count as having been charged perhaps.
func (l *lab) forgetPast() { l.lossAt = l.load.Now() }

func (l *lab) byAge(nodes []*fleet.Process) (sorted []*fleet.Process) {
	status, err := nodes[0].Status(l.ctx)
	l.must(err)
	for _, m := range status.Members {
		if i := slices.IndexFunc(nodes, func(p *fleet.Process) bool { return p.Name == m.Name }); i >= 0 {
			sorted = append(sorted, nodes[i])
		}
	}
	return sorted
}

// drive sends more than the limits allow. The hourly keys move on with time, so
// that some are always part spent when a fault comes.
func (l *lab) drive(nodes ...*fleet.Process) {
	for _, p := range nodes {
		if !l.quiet {
			l.load.Drive(p, cmp.Or(l.callersEach, 4), cmp.Or(l.pause, 5*time.Millisecond), func() (rule, key string) {
				if rand.IntN(3) == 0 {
					return "rate", fmt.Sprint("hot", rand.IntN(4))
				}
				rule = []string{"quota", "hard"}[rand.IntN(2)]
				if l.briefKeys {
					rule = "brief"
				}
				return rule, fmt.Sprint("busy", int(l.load.Now()/(30*time.Millisecond))+rand.IntN(20))
			})
		}
	}
}

// work waits until the load has made some more calls.
func (l *lab) work() {
	goal := len(l.load.Records()) + 400
	l.must(fleet.Until(l.ctx, func() error {
		if !l.quiet && len(l.load.Records()) < goal {
			return errors.New("the load has stalled")
		}
		return nil
	}))
}

func (l *lab) launch(hosts ...fleet.Host) (started []*fleet.Process) {
	l.handoffs = append(l.handoffs, &span{l.load.Now(), forever})
	for _, h := range hosts {
		p, err := l.fleet.Start(h)
		l.must(err)
		started = append(started, p)
	}
	return started
}

// start adds nodes, and gives them traffic once the cluster has settled.
func (l *lab) start(hosts ...fleet.Host) []*fleet.Process {
	started := l.launch(hosts...)
	l.settle()
	l.drive(started...)
	l.work()
	return started
}

// settle waits for the given nodes, or all, to be one settled cluster.
func (l *lab) settle(nodes ...*fleet.Process) {
	whole := len(nodes) == 0
	if whole {
		nodes = l.fleet.Running()
	}
	began := l.load.Now()
	l.must(l.fleet.WaitSettled(l.ctx, len(nodes), nodes...))
	l.settling = max(l.settling, l.load.Now()-began)
	if !whole {
		return
	}
	for _, p := range nodes {
		for _, s := range l.excused[p] {
			s.until = min(s.until, l.load.Now())
		}
	}
	for _, s := range slices.Concat(l.faults, l.handoffs) {
		s.until = min(s.until, l.load.Now())
	}
}

// excuse lasts until the whole cluster has next settled.
func (l *lab) excuse(nodes ...*fleet.Process) {
	for _, p := range nodes {
		l.excused[p] = append(l.excused[p], &span{l.load.Now(), forever})
	}
}

func (l *lab) fault(victims ...*fleet.Process) {
	l.excuse(victims...)
	l.faults = append(l.faults, &span{l.load.Now(), forever})
}

func (l *lab) kill(nodes ...*fleet.Process) {
	l.fault(nodes...)
	for _, p := range nodes {
		p.Kill()
	}
}

func (l *lab) terminate(nodes ...*fleet.Process) {
	l.excuse(nodes...)
	l.handoffs = append(l.handoffs, &span{l.load.Now(), forever})
	l.must(fleet.Terminate(nodes...))
}

// awaitDegraded waits until a node without a majority says so, and denies what
// must not be overrun.
func (l *lab) awaitDegraded(p *fleet.Process) {
	l.must(fleet.Until(l.ctx, func() error {
		if r := l.load.Call(p, "hard", fmt.Sprint("probe", rand.Int64()), 1); !r.Degraded || r.Allowed {
			return fmt.Errorf("%s has no majority, but answered %+v", p.Name, r.Call)
		}
		return nil
	}))
}

func (l *lab) awaitNoLoss() {
	began := l.load.Now()
	l.must(fleet.Until(l.ctx, func() error {
		for _, p := range l.fleet.Running() {
			if s, err := p.Status(l.ctx); err != nil || s.Lost > 0 || !s.Settled {
				return errors.Join(err, fmt.Errorf("%s still lacks counts: %+v", p.Name, s))
			}
		}
		return nil
	}))
	l.settle()
	l.settling = max(l.settling, l.load.Now()-began)
}

func (l *lab) spendRestOfIdleKeys() {
	nodes := l.fleet.Running()
	for i := range idleKeys {
		key, p := fmt.Sprint("idle", i), nodes[i%len(nodes)]
		rest, more := l.load.Call(p, "quota", key, quota-idleSpent), l.load.Call(p, "quota", key, 1)
		if !rest.Allowed || more.Allowed && (l.lossAt == 0 || l.idleKeysSaved) {
			l.must(fmt.Errorf("%s did not have exactly %d left: %+v, then %+v", key, quota-idleSpent, rest.Call, more.Call))
		}
	}
}
