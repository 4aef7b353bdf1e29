package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/ring"
)

type statusCommand struct {
	Remote remoteFlags `embed:""`
	Ready  bool        `env:"-" help:"Only exit 0 if the node is ready, and 1 if not. Needs no token."`
}

func overview(ctx context.Context, remote remoteFlags) (server.Overview, error) {
	o, _, err := fetch[server.Overview](ctx, remote, "/v1/stats", nil)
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
		err = printStatus(streams.Out, o)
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

func printStatus(out io.Writer, o server.Overview) error {
	printHeadline(out, o)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\nNAME\tADDRESS\tZONE\tRING\tKEYS\tMEMORY")
	for _, m := range slices.Concat(o.Nodes[0].Status.Members, o.Nodes[0].Status.Absent) {
		holds := "-\tout of reach"
		if i := slices.IndexFunc(o.Nodes, func(r node.Report) bool { return r.Status.Name == m.Name }); i >= 0 {
			holds = fmt.Sprintf("%d\t%s", o.Nodes[i].Status.Keys, humanize.IBytes(uint64(o.Nodes[i].Status.MemoryBytes)))
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%.0f%%\t%s\n", m.Name, m.Addr, cmp.Or(m.Zone, "-"), 100*float64(m.Owns)/ring.Partitions, holds)
	}
	if len(o.Memory) > 0 {
		fmt.Fprintln(w, "\nRULE\tMEMORY")
	}
	for _, use := range o.Memory[:min(len(o.Memory), 10)] {
		fmt.Fprintf(w, "%s\t%s\n", cmp.Or(use.Rule, "(others)"), humanize.IBytes(uint64(use.Bytes)))
	}
	return w.Flush()
}

func printHeadline(out io.Writer, o server.Overview) {
	here, state := o.Nodes[0].Status, "settling"
	if here.Settled {
		state = "settled"
	} else if here.Waiting != "" {
		state = "waiting"
	}
	fmt.Fprintf(out, "Epoch %d, %d live: %s\n", here.Epoch, len(here.Members), state)
	for _, problem := range o.Problems {
		fmt.Fprintln(out, problem)
	}
}
