// Package cli is limiterd: its flags, its commands, and the wiring behind them.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/ringfence-go/ringfence/internal/version"

	"github.com/alecthomas/kong"

	"github.com/ringfence-go/ringfence/internal/peer"
)

// Streams are a process's standard streams.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

type commands struct {
	Serve  serveCommand  `cmd:"" help:"Run a node, with its HTTP and gRPC APIs."`
	Demo   demoCommand   `cmd:"" help:"Start three nodes, kill one under load, and watch the limit hold."`
	Check  checkCommand  `cmd:"" help:"Validate rules files."`
	Replay replayCommand `cmd:"" help:"Show what a limit would have done to the traffic in an access log."`

	Help helpCommand `cmd:"" help:"Show this help, or that of a command."`

	Status statusCommand `cmd:"" group:"cluster" help:"Show the members and the rules, and whether all is well."`
	Top    topCommand    `cmd:"" group:"cluster" help:"Watch decisions per rule, and the keys denied most."`
	Forget forgetCommand `cmd:"" group:"cluster" help:"Declare an absent node gone for good."`
	Drop   dropCommand   `cmd:"" group:"cluster" help:"Forget every count of a rule, to free its memory."`

	Usage      usageCommand      `cmd:"" group:"support" help:"Show every limit of a key under one rule."`
	Lookup     lookupCommand     `cmd:"" group:"support" help:"Show where a key stands under every rule."`
	Reset      resetCommand      `cmd:"" group:"support" help:"Make a key's quota whole."`
	Override   overrideCommand   `cmd:"" group:"support" help:"Give a key other limits for a time."`
	Block      blockCommand      `cmd:"" group:"support" help:"Deny a key for a time."`
	Exceptions exceptionsCommand `cmd:"" group:"support" help:"List the overrides and blocks."`

	Allow     allowCommand     `cmd:"" group:"calls" help:"Spend some of a key's quota."`
	AllowAll  allowAllCommand  `cmd:"" group:"calls" help:"Spend quota on several keys, all or none."`
	AllowEach allowEachCommand `cmd:"" group:"calls" help:"Spend quota on several keys, each by itself."`
	Peek      peekCommand      `cmd:"" group:"calls" help:"Show whether a call would pass."`
	Record    recordCommand    `cmd:"" group:"calls" help:"Charge a cost, even past the limit."`
	Refund    refundCommand    `cmd:"" group:"calls" help:"Take a cost off the oldest admissions."`
	Settle    settleCommand    `cmd:"" group:"calls" help:"Set the true cost of an admission."`
	Release   releaseCommand   `cmd:"" group:"calls" help:"Free a slot."`
	Renew     renewCommand     `cmd:"" group:"calls" help:"Extend a slot's lease."`
	Pause     pauseCommand     `cmd:"" group:"calls" help:"Deny a key for at least a time."`

	Version kong.VersionFlag `help:"Print the version and exit." env:"-"`
}

type helpCommand struct {
	Command []string `arg:"" optional:"" help:"The command."`
}

const description = `Ringfence is an exact, distributed rate limiter that needs no Redis.
Counts survive deploys and the crash of a node.

Settings are also environment variables: --secret-file is LIMITERD_SECRET_FILE.`

// exit is how kong's wish to end the process gets back to Run.
type exit int

// Run runs one command, and returns the exit code: 1 if it failed, 2 if it was
// misspelt.
func Run(ctx context.Context, args []string, streams Streams) (code int) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case exit:
			code = int(r)
		default:
			panic(r)
		}
	}()
	parser := kong.Must(&commands{},
		kong.Name("limiterd"), kong.Description(description), kong.DefaultEnvars("LIMITERD"),
		kong.Vars{"version": fmt.Sprintf("limiterd %s (peer protocol %d), commit %s", version.String(), peer.Version, cmp.Or(version.Commit(), "unknown"))},
		kong.Writers(streams.Out, streams.Err), kong.Exit(func(code int) { panic(exit(code)) }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Groups{"cluster": "On a running cluster:", "support": "On one key:", "calls": "Calls, as in the APIs:"},
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(streams),
	)
	if len(args) == 0 || args[0] == "help" {
		args = append(slices.Clone(args[min(1, len(args)):]), "--help")
	}
	command, err := parser.Parse(args)
	if err != nil {
		// The message may quote a Redis URL that lacks its flag.
		message := regexp.MustCompile(`://.*@`).ReplaceAllString(err.Error(), "://…@")
		fmt.Fprintf(streams.Err, "limiterd: %s\nSee limiterd --help.\n", message)
		return 2
	}
	if err := command.Run(); errors.Is(err, errDenied) || errors.Is(err, errUnwell) {
		return exitNo
	} else if err != nil {
		fmt.Fprintf(streams.Err, "limiterd: %v\n", err)
		return 1
	}
	return 0
}
