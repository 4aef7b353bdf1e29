// Package cli is limiterd: its flags, its commands, and the wiring behind them.
package cli

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/alecthomas/kong"

	"github.com/ringfence-go/ringfence/internal/protocol"
)

// Streams are a process's standard streams.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

type commands struct {
	Serve  serveCommand  `cmd:"" help:"Run a node, with its HTTP and gRPC APIs."`
	Check  checkCommand  `cmd:"" help:"Validate a rules file."`
	Replay replayCommand `cmd:"" help:"Show what a limit would have done to the traffic in an access log."`
	Demo   demoCommand   `cmd:"" help:"Start three nodes, kill one under load, and watch the limit hold."`
	Forget forgetCommand `cmd:"" help:"Declare an absent node gone for good."`

	Version kong.VersionFlag `help:"Print the version and exit." env:"-"`
}

const description = `Ringfence is an exact, distributed rate limiter that needs no Redis.
Counts survive deploys and the crash of a node.

Every flag is also an environment variable: --secret-file is LIMITERD_SECRET_FILE.`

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
		kong.Vars{"version": fmt.Sprintf("limiterd %s (peer protocol %d)", version(), protocol.Version)},
		kong.Writers(streams.Out, streams.Err), kong.Exit(func(code int) { panic(exit(code)) }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(streams),
	)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(streams.Err, "limiterd: %v\nSee limiterd --help.\n", err)
		return 2
	}
	if err := command.Run(); err != nil {
		fmt.Fprintf(streams.Err, "limiterd: %v\n", err)
		return 1
	}
	return 0
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
