package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

type batchFlags struct {
	Pairs []string `arg:"" name:"rule key" help:"A rule and a key, and then the next."`
	costFlag
	Remote remoteFlags `embed:""`
}

func (f batchFlags) ask(ctx context.Context, streams Streams, call string, wait time.Duration) error {
	if len(f.Pairs)%2 != 0 {
		return errors.New("give a key after each rule")
	}
	var body struct {
		Requests []callBody `json:"requests"`
		WaitMS   int64      `json:"wait_ms,omitempty"`
	}
	for pair := range slices.Chunk(f.Pairs, 2) {
		body.Requests = append(body.Requests, callBody{Rule: pair[0], Key: pair[1], Cost: &f.Cost})
	}
	body.WaitMS = wait.Milliseconds()
	answer, printed, err := post[struct{ Decisions []decisionBody }](ctx, f.Remote, streams, call, body)
	denied := slices.ContainsFunc(answer.Decisions, func(d decisionBody) bool { return !d.Allowed })
	for i, d := range answer.Decisions[:min(len(answer.Decisions), len(body.Requests))] {
		outcome := "allowed"
		switch {
		case d.Error != "":
			err = errors.Join(err, fmt.Errorf("request %d: %s", i+1, d.Error))
			continue
		case !d.Allowed:
			outcome = "denied"
		case denied && call == "allow-all":
			outcome = "not charged"
		}
		if !printed {
			fmt.Fprintf(streams.Out, "%s %q %s: %s\n", body.Requests[i].Rule, body.Requests[i].Key, outcome, d)
		}
	}
	if err == nil && denied {
		return errDenied
	}
	return err
}

type allowAllCommand struct {
	batchFlags
	Wait span `env:"-" placeholder:"TIME" help:"Queue for up to this long, 1min at most, instead of being denied."`
}

func (c *allowAllCommand) Run(ctx context.Context, streams Streams) error {
	return c.ask(ctx, streams, "allow-all", time.Duration(c.Wait))
}

type allowEachCommand struct{ batchFlags }

func (c *allowEachCommand) Run(ctx context.Context, streams Streams) error {
	return c.ask(ctx, streams, "allow-each", 0)
}
