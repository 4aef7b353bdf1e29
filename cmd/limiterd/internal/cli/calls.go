package cli

import (
	"context"
	"errors"
	"time"

	"github.com/ringfence-go/ringfence"
)

// A span is a length of time as the rules file spells it, or 0.
type span time.Duration

func (s *span) UnmarshalText(text []byte) (err error) {
	if string(text) != "0" {
		*(*time.Duration)(s), err = ringfence.ParseWindow(string(text))
	}
	return err
}

func (s span) milliseconds() *int64 { return new(time.Duration(s).Milliseconds()) }

type costFlag struct {
	Cost int64 `default:"1" env:"-" help:"How much."`
}

type allowCommand struct {
	keyFlags
	costFlag
	Wait    span `env:"-" placeholder:"TIME" help:"Queue for up to this long, 1min at most, instead of being denied."`
	Reserve bool `env:"-" help:"Print a receipt, for settle."`
}

func (*allowCommand) Help() string {
	return `Exits 0 if the call is allowed, and 3 if it is denied.

    limiterd allow vendor acme --wait 10s && ./call-the-vendor`
}

func (c *allowCommand) Run(ctx context.Context, streams Streams) error {
	return c.judge(ctx, streams, "allow", callBody{Cost: &c.Cost, WaitMS: *c.Wait.milliseconds(), Reserve: c.Reserve}, "allowed", "denied")
}

type peekCommand struct {
	keyFlags
	costFlag
}

func (c *peekCommand) Run(ctx context.Context, streams Streams) error {
	if err := c.judge(ctx, streams, "peek", callBody{Cost: &c.Cost}, "would pass", "would be denied"); !errors.Is(err, errDenied) {
		return err
	}
	return nil
}

type recordCommand peekCommand

func (c *recordCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "record", callBody{Cost: &c.Cost}, "recorded")
}

type refundCommand peekCommand

func (c *refundCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "refund", callBody{Cost: &c.Cost}, "refunded")
}

type resetCommand struct{ keyFlags }

func (*resetCommand) Help() string {
	return "It also ends a lockout, a pause or a block. With --limit it resets only that limit, and ends only a lockout."
}

func (c *resetCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "reset", callBody{}, "reset")
}

type settleCommand struct {
	keyFlags
	Receipt string `required:"" env:"-" help:"What allow --reserve printed. Write --receipt=TEXT, since it may start with a dash."`
	Cost    int64  `required:"" env:"-" placeholder:"N" help:"The true cost."`
}

func (c *settleCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "settle", callBody{Cost: &c.Cost, Receipt: c.Receipt}, "settled")
}

type releaseCommand struct {
	keyFlags
	Lease string `required:"" env:"-" help:"What allow printed. Write --lease=TEXT, since it may start with a dash."`
}

func (c *releaseCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "release", callBody{Lease: c.Lease}, "released")
}

type renewCommand releaseCommand

func (c *renewCommand) Run(ctx context.Context, streams Streams) error {
	return c.judge(ctx, streams, "renew", callBody{Lease: c.Lease}, "renewed", "denied")
}

type pauseCommand struct {
	keyFlags
	For span `required:"" env:"-" placeholder:"TIME" help:"How long, like 30s."`
}

func (c *pauseCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "pause", callBody{ForMS: c.For.milliseconds()}, "paused")
}

type blockCommand struct {
	keyFlags
	For span `required:"" env:"-" placeholder:"TIME" help:"How long, like 2h or 30d. 0 ends it."`
}

func (c *blockCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "block", callBody{ForMS: c.For.milliseconds()}, map[bool]string{true: "blocked", false: "not blocked"}[c.For > 0])
}

type overrideCommand blockCommand

func (*overrideCommand) Help() string {
	return "    limiterd override vendor acme --limit 500/s --for 7d\n    limiterd override vendor acme --for 0"
}

func (c *overrideCommand) Run(ctx context.Context, streams Streams) error {
	return c.do(ctx, streams, "override", callBody{ForMS: c.For.milliseconds()}, map[bool]string{true: "overridden", false: "not overridden"}[c.For > 0])
}
