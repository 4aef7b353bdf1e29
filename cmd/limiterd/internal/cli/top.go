package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/httpapi"
)

type topCommand struct {
	Remote remoteFlags `embed:""`
	Once   bool        `env:"-" help:"Print one second's figures and exit, as it does when the output is not a terminal."`
}

// ruleRates are decisions a second.
type ruleRates struct {
	Rule      string  `json:"rule"`
	Allowed   float64 `json:"allowed"`
	Denied    float64 `json:"denied"`
	WouldDeny float64 `json:"would_deny"`
	Degraded  float64 `json:"degraded"`
}

func (c *topCommand) Run(ctx context.Context, streams Streams) error {
	live := isTerminal(streams.Out) && !c.Once && !c.Remote.JSON
	before, err := overview(ctx, c.Remote)
	for at := time.Now(); err == nil; {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil
		}
		var now httpapi.Overview
		if now, err = overview(ctx, c.Remote); err != nil {
			break
		}
		rules := rates(before, now, time.Since(at))
		before, at = now, time.Now()
		if c.Remote.JSON {
			return json.NewEncoder(streams.Out).Encode(struct {
				Rules      []ruleRates           `json:"rules"`
				MostDenied []ringfence.DeniedKey `json:"most_denied"`
			}{rules, now.MostDenied})
		}
		if !live {
			return printTop(streams.Out, now, rules)
		}
		fmt.Fprint(streams.Out, "\x1b[H\x1b[2J")
		err = printTop(streams.Out, now, rules)
	}
	return err
}

// rates compares each node with itself, so one that leaves or restarts makes no spike.
func rates(before, now httpapi.Overview, elapsed time.Duration) []ruleRates {
	earlier, sums := map[[2]string]ringfence.RuleStats{}, map[string]ruleRates{}
	for _, n := range before.Nodes {
		for _, r := range n.Stats.Rules {
			earlier[[2]string{n.Status.Name, r.Rule}] = r
		}
	}
	rate := func(from, to int64) float64 { return float64(max(0, to-from)) / elapsed.Seconds() }
	for _, n := range now.Nodes {
		for _, r := range n.Stats.Rules {
			if e, ok := earlier[[2]string{n.Status.Name, r.Rule}]; ok && r != (ringfence.RuleStats{}) {
				s := sums[r.Rule]
				sums[r.Rule] = ruleRates{
					r.Rule, s.Allowed + rate(e.Allowed, r.Allowed), s.Denied + rate(e.Denied, r.Denied),
					s.WouldDeny + rate(e.WouldDeny, r.WouldDeny), s.Degraded + rate(e.Degraded, r.Degraded),
				}
			}
		}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b ruleRates) int { return cmp.Compare(a.Rule, b.Rule) })
}

func printTop(out io.Writer, o httpapi.Overview, rules []ruleRates) error {
	printHeadline(out, o)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\nRULE\tALLOWED/S\tDENIED/S\tWOULD DENY/S\tDEGRADED/S")
	for _, r := range rules {
		fmt.Fprintf(w, "%s\t%.0f\t%.0f\t%.0f\t%.0f\n", cmp.Or(r.Rule, "(undeclared)"), r.Allowed, r.Denied, r.WouldDeny, r.Degraded)
	}
	if o.MostDenied == nil {
		fmt.Fprintln(w, "\nKeys are shown only with the admin token.")
	} else if len(o.MostDenied) > 0 {
		fmt.Fprintln(w, "\nRULE\tDENIED LATELY\tKEY")
	}
	for _, k := range o.MostDenied {
		fmt.Fprintf(w, "%s\t%d\t%.100q\n", k.Rule, k.Denied, k.Key) // quoted, or a key could drive the terminal
	}
	return w.Flush()
}
