package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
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
		return json.NewEncoder(streams.Out).Encode(o.Nodes[0].Status)
	}
	printHeadline(streams.Out, o.Nodes)
	w := tabwriter.NewWriter(streams.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\nNAME\tADDRESS\tRING\tKEYS\tMEMORY")
	for _, m := range slices.Concat(o.Nodes[0].Status.Members, o.Nodes[0].Status.Absent) {
		holds := "-\tout of reach"
		if i := slices.IndexFunc(o.Nodes, func(r node.Report) bool { return r.Status.Name == m.Name }); i >= 0 {
			holds = fmt.Sprintf("%d\t%s", o.Nodes[i].Status.Keys, humanize.IBytes(uint64(o.Nodes[i].Status.MemoryBytes)))
		}
		fmt.Fprintf(w, "%s\t%s\t%.0f%%\t%s\n", m.Name, m.Addr, 100*float64(m.Owns)/ring.Partitions, holds)
	}
	return w.Flush()
}

func printHeadline(out io.Writer, nodes []node.Report) {
	here, state := nodes[0].Status, "settling"
	if here.Settled {
		state = "settled"
	}
	fmt.Fprintf(out, "Epoch %d, %d live: %s\n", here.Epoch, len(here.Members), cmp.Or(here.Waiting, state))
	var awaited []string
	for _, n := range nodes {
		awaited = append(awaited, n.Status.Awaited...)
	}
	if slices.Sort(awaited); slices.ContainsFunc(nodes, func(n node.Report) bool { return n.Status.Lost > 0 }) {
		fmt.Fprintf(out, "Counts that were on %s are lost, so answers on them are degraded. To accept that: limiterd forget --lost\n",
			cmp.Or(strings.Join(slices.Compact(awaited), ", "), "earlier nodes"))
	}
}
