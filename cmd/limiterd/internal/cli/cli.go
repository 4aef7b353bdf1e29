// Package cli is limiterd: its flags, its commands, and the wiring behind them.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"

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

	Status statusCommand `cmd:"" group:"remote" help:"Show the members, and whether they have settled."`
	Top    topCommand    `cmd:"" group:"remote" help:"Watch decisions per rule, and the keys denied most."`
	Allow  allowCommand  `cmd:"" group:"remote" help:"Spend some of a key's quota."`
	Peek   peekCommand   `cmd:"" group:"remote" help:"Show what is left of a key's quota."`
	Reset  resetCommand  `cmd:"" group:"remote" help:"Make a key's quota whole."`
	Forget forgetCommand `cmd:"" group:"remote" help:"Declare an absent node gone for good."`
	Drop   dropCommand   `cmd:"" group:"remote" help:"Forget every count of a rule, to free its memory."`

	Version kong.VersionFlag `help:"Print the version and exit." env:"-"`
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
		kong.Vars{"version": fmt.Sprintf("limiterd %s (peer protocol %d)", version.String(), peer.Version)},
		kong.Writers(streams.Out, streams.Err), kong.Exit(func(code int) { panic(exit(code)) }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Groups{"remote": "On a running cluster:"},
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(streams),
	)
	if len(args) == 0 {
		args = []string{"--help"}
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
