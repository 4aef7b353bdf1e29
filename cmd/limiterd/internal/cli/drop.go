package cli

import (
	"context"
	"encoding/json"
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
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	_, raw, err := fetch[struct{}](ctx, c.Remote, "/v1/drop", body)
	if err == nil && c.Remote.JSON {
		fmt.Fprintf(streams.Out, "%s", raw)
	} else if err == nil {
		fmt.Fprintf(streams.Out, "the counts of %q are dropped\n", c.Rule)
	}
	return err
}
