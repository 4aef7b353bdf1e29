package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

type forgetCommand struct {
	Node   string      `arg:"" optional:"" json:"node" help:"The absent node's name, as /v1/cluster and the log give it."`
	Lost   bool        `json:"lost" env:"-" help:"Instead, accept every loss so far, whichever nodes it was on."`
	Remote remoteFlags `embed:"" json:"-"`
}

func (*forgetCommand) Help() string {
	return `Lets a minority go on without that node, and accepts the loss of the counts that only it held, so answers on them stop being degraded.

Use it only for a node that is really gone. If it is running behind a network cut, both sides will admit the whole limit.`
}

func (c *forgetCommand) Run(ctx context.Context, streams Streams) error {
	if c.Lost == (c.Node != "") {
		return errors.New("give either a node's name or --lost")
	}
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	switch _, raw, err := fetch[struct{}](ctx, c.Remote, "/v1/forget", body); {
	case err != nil:
		return err
	case c.Remote.JSON:
		fmt.Fprintf(streams.Out, "%s", raw)
	case c.Lost:
		fmt.Fprintln(streams.Out, "any losses so far are accepted")
	default:
		fmt.Fprintf(streams.Out, "%q is forgotten, and so are any counts that no remaining node holds\n", c.Node)
	}
	return nil
}
