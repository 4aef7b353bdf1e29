package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/ringfence-go/ringfence/internal/httpapi"
)

type usageCommand struct{ keyFlags }

func (c *usageCommand) Run(ctx context.Context, streams Streams) error {
	u, printed, err := post[httpapi.Usage](ctx, c.Remote, streams, "usage", callBody{Rule: c.Rule, Key: c.Key, Limits: c.Limit})
	if err != nil || printed {
		return err
	}
	return printUsage(streams.Out, []httpapi.RuleUsage{{Rule: c.Rule, Usage: u}})
}

type lookupCommand struct {
	Key    string      `arg:"" json:"key" help:"The key."`
	Remote remoteFlags `embed:"" json:"-"`
}

func (c *lookupCommand) Run(ctx context.Context, streams Streams) error {
	report, printed, err := post[httpapi.KeyReport](ctx, c.Remote, streams, "key", c)
	if err != nil || printed {
		return err
	}
	return printUsage(streams.Out, report.Rules)
}

func printUsage(out io.Writer, rules []httpapi.RuleUsage) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "RULE\tLIMIT\tUSED\tLEFT\tWHOLE IN\tNOTE")
	for _, r := range rules {
		var notes []string
		if r.BlockedForMS > 0 {
			notes = append(notes, "blocked for "+roughly(r.BlockedForMS))
		}
		if r.OverriddenForMS > 0 {
			notes = append(notes, "overridden for "+roughly(r.OverriddenForMS))
		}
		if r.Degraded {
			notes = append(notes, "degraded: "+string(r.Cause))
		}
		if len(r.Limits) == 0 {
			fmt.Fprintf(w, "%s\tno limit of its own\t\t\t\t%s\n", r.Rule, strings.Join(notes, ", "))
		}
		for _, l := range r.Limits {
			if l.Name != "" {
				l.Spelled = l.Name + ": " + l.Spelled
			}
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%s\t%s\n", r.Rule, l.Spelled, l.Used, l.Remaining, roughly(l.ResetAfterMS), strings.Join(notes, ", "))
		}
	}
	return w.Flush()
}

type exceptionsCommand struct {
	Rule   string      `arg:"" optional:"" json:"rule" help:"Only this rule's."`
	Prefix string      `env:"-" json:"key_prefix" help:"Only for keys that start with this."`
	Remote remoteFlags `embed:"" json:"-"`
}

func (c *exceptionsCommand) Run(ctx context.Context, streams Streams) error {
	all, printed, err := post[httpapi.Exceptions](ctx, c.Remote, streams, "exceptions", c)
	if err != nil || printed {
		return err
	}
	w := tabwriter.NewWriter(streams.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "RULE\tLIMITS\tENDS IN\tKEY")
	for _, e := range all.Exceptions {
		fmt.Fprintf(w, "%s\t%s\t%s\t%q\n", e.Rule, cmp.Or(strings.Join(e.Limits, ", "), "blocked"), roughly(e.LeftMS), e.Key) // quoted, or a key could drive the terminal
	}
	if all.More {
		fmt.Fprintln(w, "There are more. Name a rule, or give --prefix.")
	}
	return w.Flush()
}
