// Package replay decides an access log's requests as a limit would have.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/accesslog"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/node"
)

const workers = 4

// Options say what to decide by, and what to report.
type Options struct {
	Rule ringfence.Rule
	// Top is how many of the clients denied most to list.
	Top         int
	DeniedLines bool
	// Second, if set, opens a limiter that must decide each line the same.
	Second func([]ringfence.Rule, ringfence.Clock) (Limiter, error)
	// Progress is told how many more requests are decided, one call at a time.
	Progress func(decided int)
}

// A Limiter is one that Run closes.
type Limiter interface {
	ringfence.Limiter
	Close() error
}

// Counts divide requests by outcome.
type Counts struct {
	Allowed int `json:"allowed"`
	Denied  int `json:"denied"`
}

func (c *Counts) add(o Counts) { c.Allowed, c.Denied = c.Allowed+o.Allowed, c.Denied+o.Denied }

// A Report is the outcome of a replay.
type Report struct {
	Requests int `json:"requests"`
	Counts
	Clients         int    `json:"clients"`
	ClientsDenied   int    `json:"clients_denied"`
	Unreadable      int    `json:"unreadable"`
	FirstUnreadable string `json:"first_unreadable,omitempty"`
	// Doubt says why the clients may be the wrong ones.
	Doubt       string    `json:"doubt,omitempty"`
	First       time.Time `json:"first"`
	Last        time.Time `json:"last"`
	MostDenied  []Client  `json:"most_denied"`
	Timeline    []Step    `json:"timeline"`
	DeniedLines []int     `json:"denied_lines,omitempty"`
}

// A Client is one address or host name.
type Client struct {
	Client string `json:"client"`
	Counts
}

// A Step is one stretch of the timeline.
type Step struct {
	From time.Time `json:"from"`
	Counts
}

type run struct {
	Options
	log        *accesslog.Log
	overrideOf func(key string) (ringfence.Override, bool)
	step       time.Duration
	mu         sync.Mutex
	report     Report
}

// Run consumes the log.
func Run(ctx context.Context, log *accesslog.Log, options Options) (Report, error) {
	if log.Hits == 0 {
		return Report{}, errors.New("no line of an access log in the Common, Combined or JSON format: " + cmp.Or(log.FirstUnreadable, "the input is empty"))
	}
	doubt, grave := log.Doubt()
	if grave {
		return Report{}, errors.New("the client is in doubt: " + doubt)
	}
	if err := options.prepareRule(); err != nil {
		return Report{}, err
	}
	r := &run{Options: options, log: log, overrideOf: engine.OverrideFinder(options.Rule.Overrides), report: Report{
		Requests: log.Hits, Unreadable: log.Unreadable, FirstUnreadable: log.FirstUnreadable, Doubt: doubt,
		First: log.First, Last: log.Last.In(log.First.Location()), MostDenied: []Client{},
	}}
	r.layOutTimeline()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	// A node takes as long to start as some thousand lines, so small groups share one.
	together := 1 + 20_000*accesslog.Groups/log.Hits
	for i := 0; i < accesslog.Groups; i += together {
		group.Go(func() error { return r.decideGroup(ctx, log.TakeGroups(i, min(i+together, accesslog.Groups))) })
	}
	err := group.Wait()
	slices.Sort(r.report.DeniedLines)
	if r.report.Clients == 1 && log.Hits > 1 && doubt == "" && log.ClientField == "" {
		r.report.Doubt = "every request is from one client; if that is a balancer or the server itself, --client-field says where the client is"
	}
	return r.report, err
}

// prepareRule makes a shadow rule show its denials, and a local one count as if
// one node had taken all the traffic.
func (o *Options) prepareRule() error {
	o.Rule.Shadow, o.Rule.Scope = false, ringfence.Global
	if o.Rule.HasSlots() {
		return errors.New("a limit on calls in flight cannot be replayed: an access log does not say how long each call took")
	}
	return o.Rule.Validate()
}

// layOutTimeline picks a round step that gives a screenful of rows at most.
func (r *run) layOutTimeline() {
	const rows, day = 16, 24 * time.Hour
	span := r.log.Last.Sub(r.log.First)
	r.step = (span/rows/day + 1) * day
	for _, step := range []time.Duration{
		12 * time.Hour, 6 * time.Hour, 3 * time.Hour, 2 * time.Hour, time.Hour, 15 * time.Minute, 5 * time.Minute, time.Minute, 10 * time.Second, time.Second,
	} {
		if span/step < rows {
			r.step = step
		}
	}
	_, offset := r.log.First.Zone()
	zone := time.FixedZone("", offset)
	shift := time.Duration(offset) * time.Second
	for from := r.log.First.Add(shift).Truncate(min(r.step, day)).Add(-shift); !from.After(r.log.Last); from = from.Add(r.step) {
		r.report.Timeline = append(r.report.Timeline, Step{From: from.In(zone)})
	}
}

// A logClock shows the time of the line that is being decided.
type logClock struct{ unixMicro atomic.Int64 }

func (c *logClock) Elapsed() time.Duration {
	return time.Duration(c.unixMicro.Load()) * time.Microsecond
}
func (c *logClock) Wall() time.Time { return time.UnixMicro(c.unixMicro.Load()) }

func (r *run) decideGroup(ctx context.Context, hits []accesslog.Hit) error {
	if len(hits) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	var clock logClock
	clock.unixMicro.Store(hits[0].UnixMicro)
	rules := []ringfence.Rule{r.ruleFor(hits)}
	n, err := node.Start(ctx, node.Config{Rules: rules, Clock: &clock, MaxMemory: 1 << 50, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer n.Close()
	var second Limiter
	if r.Second != nil {
		if second, err = r.Second(rules, &clock); err != nil {
			return err
		}
		defer second.Close()
	}
	t := tally{clients: map[string]Counts{}, timeline: make([]Counts, len(r.report.Timeline))}
	for _, hit := range hits {
		clock.unixMicro.Store(hit.UnixMicro)
		req := ringfence.Request{Rule: r.Rule.Name, Key: hit.Client}
		d, err := n.Allow(ctx, req)
		if err == nil && second != nil {
			err = agree(ctx, second, req, d)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.log.Where(hit.Line), err)
		}
		r.count(&t, hit, d.Allowed)
	}
	r.include(&t, len(hits))
	return nil
}

// ruleFor has only the overrides that some clients need, since each group compiles it anew.
func (r *run) ruleFor(hits []accesslog.Hit) ringfence.Rule {
	rule, seen := r.Rule, map[string]bool{}
	rule.Overrides = nil
	for i := 0; i < len(hits) && len(r.Rule.Overrides) > 0; i++ {
		if client := hits[i].Client; !seen[client] {
			seen[client] = true
			if o, ok := r.overrideOf(client); ok {
				o.Key = client
				rule.Overrides = append(rule.Overrides, o)
			}
		}
	}
	return rule
}

func agree(ctx context.Context, second ringfence.Limiter, req ringfence.Request, want ringfence.Decision) error {
	got, err := second.Allow(ctx, req)
	switch {
	case err != nil || got == want:
		return err
	case got.Degraded:
		return errors.New("there was no answer from Redis")
	}
	return fmt.Errorf("the two disagree:\n  node:  %+v\n  Redis: %+v", want, got)
}

type tally struct {
	clients     map[string]Counts
	timeline    []Counts
	deniedLines []int
}

func (r *run) count(t *tally, hit accesslog.Hit, allowed bool) {
	one := Counts{Allowed: 1}
	if !allowed {
		if one = (Counts{Denied: 1}); r.DeniedLines {
			t.deniedLines = append(t.deniedLines, hit.Line)
		}
	}
	client := t.clients[hit.Client]
	client.add(one)
	t.clients[hit.Client] = client
	t.timeline[time.UnixMicro(hit.UnixMicro).Sub(r.report.Timeline[0].From)/r.step].add(one)
}

func (r *run) include(t *tally, decided int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := &r.report
	for i, counts := range t.timeline {
		report.Timeline[i].add(counts)
		report.add(counts)
	}
	report.Clients += len(t.clients)
	for client, counts := range t.clients {
		if counts.Denied > 0 {
			report.ClientsDenied++
			report.MostDenied = append(report.MostDenied, Client{strings.Clone(client), counts})
		}
	}
	slices.SortFunc(report.MostDenied, func(a, b Client) int { return cmp.Or(b.Denied-a.Denied, cmp.Compare(a.Client, b.Client)) })
	report.MostDenied = report.MostDenied[:min(len(report.MostDenied), r.Top)]
	report.DeniedLines = append(report.DeniedLines, t.deniedLines...)
	r.Progress(decided)
}
