package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/ring"
)

type statusCommand struct {
	Remote remoteFlags `embed:""`
	All    bool        `env:"-" help:"List every caller, however many there are."`
	Ready  bool        `env:"-" help:"Only exit 0 if the node is ready, and 1 if not. Needs no token."`
}

func overview(ctx context.Context, remote remoteFlags) (httpapi.Overview, error) {
	o, _, err := fetch[httpapi.Overview](ctx, remote, "/v1/stats", nil)
	if err == nil && len(o.Nodes) == 0 {
		err = errors.New("the answer is not limiterd's")
	}
	return o, err
}

func (c *statusCommand) Run(ctx context.Context, streams Streams) error {
	if c.Ready {
		_, _, err := fetch[struct{}](ctx, c.Remote, "/readyz", nil)
		return err
	}
	o, err := overview(ctx, c.Remote)
	if err != nil {
		return err
	}
	if c.Remote.JSON {
		err = json.NewEncoder(streams.Out).Encode(o.Nodes[0].Status)
	} else {
		err = printStatus(streams.Out, o, c.All)
	}
	if err == nil && len(o.Problems) > 0 {
		return errUnwell
	}
	return err
}

// errUnwell sets the exit code, and has been told already.
var errUnwell = errors.New("answers are degraded")

func (*statusCommand) Help() string {
	return "Exits 3 if answers are degraded: counts are lost, memory is short, or the node has no majority."
}

// mostCallersListed keeps the status on one screen.
const mostCallersListed = 10

func printStatus(out io.Writer, o httpapi.Overview, all bool) error {
	printHeadline(out, o)
	here, reports := o.Nodes[0].Status, map[string]node.Status{}
	for _, r := range o.Nodes {
		reports[r.Status.Name] = r.Status
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\nNAME\tADDRESS\tZONE\tVERSION\tROLE\tRING\tKEYS\tMEMORY")
	groups, listed := map[string]int{}, all || countCallers(here) <= mostCallersListed
	for _, m := range slices.Concat(here.Members, here.Absent) {
		kind, share, holds := cmp.Or(m.Zone, "-")+"\t"+cmp.Or(m.Version, "-"), "caller\t-", "-\tout of reach"
		if m.Holder {
			share = fmt.Sprintf("holder\t%.0f%%", 100*float64(m.Owns)/ring.Partitions)
		}
		if s, answered := reports[m.Name]; answered {
			holds = fmt.Sprintf("%d\t%s", s.Keys, humanize.IBytes(uint64(s.MemoryBytes)))
		}
		if m.Holder || listed {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", m.Name, m.Addr, kind, share, holds)
		} else {
			groups[kind]++
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(groups)) {
		fmt.Fprintf(w, "%d callers\t(see --all)\t%s\t\t\n", groups[kind], kind)
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return printRules(out, o)
}

// printRules also has the largest of the undeclared rules that take memory.
func printRules(out io.Writer, o httpapi.Overview) error {
	w, memory := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), map[string]int64{}
	for _, use := range o.Memory {
		memory[use.Rule] = use.Bytes
	}
	fmt.Fprintln(w, "\nRULE\tMEMORY\tLIMITS")
	for _, r := range o.Nodes[0].Rules.Declared {
		fmt.Fprintf(w, "%s\t%s\t%s\n", r.Name, humanize.IBytes(uint64(memory[r.Name])), r.Summary)
		delete(memory, r.Name)
	}
	for _, use := range o.Memory[:min(len(o.Memory), 10)] {
		if _, undeclared := memory[use.Rule]; undeclared {
			fmt.Fprintf(w, "%s\t%s\tnot declared\n", cmp.Or(use.Rule, "(others)"), humanize.IBytes(uint64(use.Bytes)))
		}
	}
	return w.Flush()
}

func printHeadline(out io.Writer, o httpapi.Overview) {
	here, state := o.Nodes[0].Status, "settling"
	if here.Settled {
		state = "settled"
	} else if here.Waiting != "" {
		state = "waiting"
	}
	live := fmt.Sprint(len(here.Members), " live")
	if callers := countCallers(here); callers > 0 {
		live += fmt.Sprintf(", of which %d hold counts", len(here.Members)-callers)
	}
	fmt.Fprintf(out, "Epoch %d, %s: %s\n", here.Epoch, live, state)
	for _, problem := range slices.Concat(o.Problems, o.Warnings) {
		fmt.Fprintln(out, problem)
	}
}

func countCallers(s node.Status) (callers int) {
	for _, m := range s.Members {
		if !m.Holder {
			callers++
		}
	}
	return callers
}
