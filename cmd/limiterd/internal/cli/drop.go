package cli

import (
	"context"
	"fmt"
)

type dropCommand struct {
	Rule   string      `arg:"" json:"rule" help:"The rule's name. It need not be declared any more."`
	Remote remoteFlags `embed:"" json:"-"`
}

func (*dropCommand) Help() string {
	return "Every key of the rule gets a fresh quota, on every node. This cannot be undone."
}

func (c *dropCommand) Run(ctx context.Context, streams Streams) error {
	_, printed, err := post[struct{}](ctx, c.Remote, streams, "drop", c)
	if err == nil && !printed {
		fmt.Fprintf(streams.Out, "any counts of %q are dropped\n", c.Rule)
	}
	return err
}
