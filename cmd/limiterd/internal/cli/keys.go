package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ringfence-go/ringfence"
)

// errDenied sets the exit code, and has been told already.
var errDenied = errors.New("denied")

// exitNo is for a command that worked, and whose answer is no.
const exitNo = 3

type keyFlags struct {
	Rule   string      `arg:"" help:"The rule's name."`
	Key    string      `arg:"" help:"The key."`
	Limit  []string    `sep:"none" env:"-" help:"A limit to use instead of the rule's, like 10/min. Repeat it for several."`
	Remote remoteFlags `embed:""`
}

type callBody struct {
	Rule   string   `json:"rule"`
	Key    string   `json:"key"`
	Limits []string `json:"limits,omitempty"`
	Cost   *int64   `json:"cost,omitempty"`
	WaitMS int64    `json:"wait_ms,omitempty"`
}

type decisionBody struct {
	Allowed, Degraded bool
	Cause             string
	Limit, Remaining  int64
	InFlight          bool  `json:"in_flight"`
	WouldDeny         bool  `json:"would_deny"`
	WindowMS          int64 `json:"window_ms"`
	RetryAfterMS      int64 `json:"retry_after_ms"`
	ResetAfterMS      int64 `json:"reset_after_ms"`
}

func (d decisionBody) String() string {
	if d.Limit == ringfence.Unlimited {
		return "unlimited"
	}
	wait := func(ms int64) time.Duration { return (time.Duration(ms+99) / 100 * 100) * time.Millisecond }
	limit := ringfence.Limit{Count: d.Limit, Window: time.Duration(d.WindowMS) * time.Millisecond, InFlight: d.InFlight}
	text := fmt.Sprintf("%d left of %s", d.Remaining, limit)
	if !d.Allowed {
		text += fmt.Sprintf(", retry in %s", wait(d.RetryAfterMS))
	}
	if d.ResetAfterMS > 0 {
		text += fmt.Sprintf(", whole again in %s", wait(d.ResetAfterMS))
	}
	if d.WouldDeny {
		text += " (a shadow rule would deny)"
	}
	if d.Degraded {
		text += " (degraded: " + d.Cause + ")"
	}
	return text
}

// ask prints the answer, after the word for how it went.
func (f keyFlags) ask(ctx context.Context, streams Streams, path string, body callBody, passed, failed string) (allowed bool, err error) {
	if strings.ContainsRune(f.Key, utf8.RuneError) { // the flag parser has made all bad bytes the same
		return false, errors.New("the key is not UTF-8")
	}
	body.Rule, body.Key, body.Limits = f.Rule, f.Key, f.Limit
	request, err := json.Marshal(body)
	if err != nil {
		return false, err
	}
	d, raw, err := fetch[decisionBody](ctx, f.Remote, path, request)
	switch {
	case err != nil:
	case f.Remote.JSON:
		_, err = streams.Out.Write(raw)
	case d.Allowed:
		fmt.Fprintf(streams.Out, "%s: %s\n", passed, d)
	default:
		fmt.Fprintf(streams.Out, "%s: %s\n", failed, d)
	}
	return d.Allowed, err
}

type allowCommand struct {
	keyFlags
	Cost int64         `default:"1" env:"-" help:"How much to spend."`
	Wait time.Duration `env:"-" help:"Queue for up to this long, 1m at most, instead of being denied."`
}

func (*allowCommand) Help() string {
	return `Exits 0 if the call is allowed, and 3 if it is denied.

    limiterd allow vendor acme --wait 10s && ./call-the-vendor`
}

func (c *allowCommand) Run(ctx context.Context, streams Streams) error {
	allowed, err := c.ask(ctx, streams, "/v1/allow", callBody{Cost: &c.Cost, WaitMS: c.Wait.Milliseconds()}, "allowed", "denied")
	if err == nil && !allowed {
		return errDenied
	}
	return err
}

type peekCommand struct{ keyFlags }

func (c *peekCommand) Run(ctx context.Context, streams Streams) error {
	_, err := c.ask(ctx, streams, "/v1/peek", callBody{}, "would pass", "would be denied")
	return err
}

type resetCommand struct{ keyFlags }

func (c *resetCommand) Run(ctx context.Context, streams Streams) error {
	_, err := c.ask(ctx, streams, "/v1/reset", callBody{}, "reset", "reset")
	return err
}
