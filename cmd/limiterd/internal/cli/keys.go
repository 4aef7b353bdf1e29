package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	Rule    string   `json:"rule"`
	Key     string   `json:"key"`
	Limits  []string `json:"limits,omitempty"`
	Cost    *int64   `json:"cost,omitempty"`
	WaitMS  int64    `json:"wait_ms,omitempty"`
	ForMS   *int64   `json:"for_ms,omitempty"`
	Reserve bool     `json:"reserve,omitempty"`
	Receipt string   `json:"receipt,omitempty"`
	Lease   string   `json:"lease,omitempty"`
}

type decisionBody struct {
	Allowed, Degraded bool
	Blocked           bool
	Cause, Error      string
	Receipt, Lease    string
	LimitName         string `json:"limit_name"`
	Limit, Remaining  int64
	InFlight          bool  `json:"in_flight"`
	WouldDeny         bool  `json:"would_deny"`
	WindowMS          int64 `json:"window_ms"`
	RetryAfterMS      int64 `json:"retry_after_ms"`
	ResetAfterMS      int64 `json:"reset_after_ms"`
}

func (d decisionBody) String() string {
	limit := ringfence.Limit{Count: d.Limit, Window: time.Duration(d.WindowMS) * time.Millisecond, InFlight: d.InFlight}
	text := fmt.Sprintf("%d left of %s", d.Remaining, limit)
	if d.Limit == ringfence.Unlimited {
		text = "unlimited"
	} else if d.LimitName != "" {
		text += " (" + d.LimitName + ")"
	}
	if d.Blocked {
		text += ", blocked"
	}
	if !d.Allowed {
		text += ", retry in " + roughly(d.RetryAfterMS)
	}
	if d.ResetAfterMS > 0 {
		text += ", whole again in " + roughly(d.ResetAfterMS)
	}
	if d.WouldDeny {
		text += " (a shadow rule would deny)"
	}
	if d.Degraded {
		text += " (degraded: " + d.Cause + ")"
	}
	if d.Receipt != "" {
		text += "\nreceipt: " + d.Receipt
	}
	if d.Lease != "" {
		text += "\nlease: " + d.Lease
	}
	return text
}

// roughly rounds a wait up to what a person cares about.
func roughly(ms int64) string {
	const day = 24 * time.Hour
	switch d := time.Duration(ms) * time.Millisecond; {
	case d >= 2*day:
		return fmt.Sprintf("%.1fd", float64(d)/float64(day))
	case d >= time.Minute:
		return (d + time.Second - 1).Truncate(time.Second).String()
	default:
		return (d + 99*time.Millisecond).Truncate(100 * time.Millisecond).String()
	}
}

// judge prints the answer, after the word for how it went. A denial is errDenied.
func (f keyFlags) judge(ctx context.Context, streams Streams, call string, body callBody, passed, failed string) error {
	body.Rule, body.Key, body.Limits = f.Rule, f.Key, f.Limit
	d, printed, err := post[decisionBody](ctx, f.Remote, streams, call, body)
	if err != nil {
		return err
	} else if !d.Allowed {
		passed, err = failed, errDenied
	}
	if !printed {
		fmt.Fprintf(streams.Out, "%s: %s\n", passed, d)
	}
	return err
}

// do is for a call that is done whatever the next would get.
func (f keyFlags) do(ctx context.Context, streams Streams, call string, body callBody, done string) error {
	if err := f.judge(ctx, streams, call, body, done, done); !errors.Is(err, errDenied) {
		return err
	}
	return nil
}
