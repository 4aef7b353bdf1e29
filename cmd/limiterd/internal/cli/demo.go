package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

const (
	demoVendors = 20
	demoLimit   = 10
	demoRow     = "%6v  %-14v %7v %9v %8v %5v %9v %8v\n"
)

type demoCommand struct {
	Seconds int `default:"9" env:"-" help:"How long to run, from 3 to 600."`
}

func (c *demoCommand) Validate() error {
	if c.Seconds < 3 || c.Seconds > 600 {
		return fmt.Errorf("--seconds is %d; it must be from 3 to 600", c.Seconds)
	}
	return nil
}

func (*demoCommand) Help() string {
	return "The nodes are real processes on loopback, and are gone when the demo ends. " +
		"The table comes from the same checker as the chaos tests. Exits 1 if a promise is broken."
}

type demo struct {
	out    io.Writer
	fleet  *fleet.Fleet
	load   *fleet.Load
	victim *fleet.Process
}

func (c *demoCommand) Run(ctx context.Context, streams Streams) (err error) {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	d := demo{out: streams.Out}
	if d.fleet, err = fleet.New(binary, fmt.Sprintf("rules: [{name: vendor, limits: [%d/s]}]", demoLimit)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.fleet.Close()) }()
	fmt.Fprintf(d.out, "Starting three nodes. %d vendors may each make %d calls a second, and will try far more.\n\n", demoVendors, demoLimit)
	nodes, err := d.fleet.StartCluster(ctx, d.fleet.NewHost("a"), d.fleet.NewHost("b"), d.fleet.NewHost("c"))
	if err == nil {
		err = d.play(ctx, nodes, c.Seconds)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (d *demo) play(ctx context.Context, nodes []*fleet.Process, seconds int) error {
	d.load = fleet.NewLoad(ctx)
	defer d.load.Stop()
	for _, p := range nodes {
		d.drive(p)
	}
	fmt.Fprintf(d.out, demoRow, "second", "nodes", "calls", "admitted", "allowed", "over", "degraded", "slowest")
	for second := 1; second <= seconds; second++ {
		if err := fleet.Sleep(ctx, time.Duration(second)*time.Second-d.load.Now()); err != nil {
			return err
		}
		d.printSecond(second)
		switch second {
		case seconds / 3:
			d.victim = nodes[0]
			fmt.Fprintf(d.out, "        kill -9 %d (node a)\n", d.victim.PID())
			d.victim.Kill()
		case 2 * seconds / 3:
			fmt.Fprintln(d.out, "        starting node d")
			if err := d.addNode(ctx); err != nil {
				return err
			}
		}
	}
	d.load.Stop()
	return d.conclude()
}

func (d *demo) drive(p *fleet.Process) {
	d.load.Drive(p, 4, 5*time.Millisecond, func() (rule, key string) { return "vendor", fmt.Sprint("vendor-", rand.IntN(demoVendors)) })
}

func (d *demo) addNode(ctx context.Context) error {
	p, err := d.fleet.Start(d.fleet.NewHost("d"))
	if err == nil {
		err = d.fleet.WaitSettled(ctx, 3, p)
	}
	if err == nil {
		d.drive(p)
	}
	return err
}

func (d *demo) check(keep func(fleet.Record) bool) invariant.Report {
	return invariant.Check(invariant.Limit{Count: demoLimit, Window: time.Second, Slack: time.Second}, fleet.History(d.load.Records(), keep))
}

func (d *demo) printSecond(second int) {
	end := time.Duration(second) * time.Second
	r := d.check(func(r fleet.Record) bool { return r.Start >= end-time.Second && r.End < end })
	// An overrun may straddle two rows.
	over := d.check(func(r fleet.Record) bool { return r.Start >= end-2*time.Second && r.End < end }).Over
	var names []string
	for _, p := range d.fleet.Running() {
		names = append(names, p.Name)
	}
	fmt.Fprintf(d.out, demoRow, second, strings.Join(names, " "), r.Calls, r.Admitted, demoVendors*demoLimit, over, r.Degraded, r.Slowest.Round(time.Millisecond))
}

func (d *demo) conclude() error {
	all := d.check(func(fleet.Record) bool { return true })
	survivors := invariant.Tally(fleet.History(d.load.Records(), func(r fleet.Record) bool { return r.Process != d.victim }))
	fmt.Fprintf(d.out, "\nThe most that any vendor got in any one second: %d of %d.\n", all.Peak, demoLimit)
	fmt.Fprintf(d.out, "At the surviving nodes: %d calls, %d errors, %d degraded, the slowest %s.\n",
		survivors.Calls, survivors.Failed, survivors.Degraded, survivors.Slowest.Round(time.Millisecond))
	return errors.Join(all.Safe(), survivors.Exact())
}
