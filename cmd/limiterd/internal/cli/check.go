package cli

import (
	"fmt"
	"strings"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/internal/engine"
)

type checkCommand struct {
	Files             []string `arg:"" name:"file" help:"Rules files, ours or Envoy's, or folders of them, to be loaded together."`
	EnvoyMergeDomains bool     `help:"Let several of Envoy's files add to one domain."`
}

func (*checkCommand) Help() string {
	return "Exits 0 if the files are valid. Otherwise prints the line and the cause, and exits 1."
}

func (c *checkCommand) Run(streams Streams) error {
	loaded, err := config.Load(c.Files, config.Options{MergeDomains: c.EnvoyMergeDomains})
	if err != nil {
		return err
	}
	for _, warning := range loaded.Warnings {
		fmt.Fprintln(streams.Err, "warning:", warning)
	}
	fmt.Fprintf(streams.Out, "%s: valid\n", strings.Join(c.Files, ", "))
	for _, r := range loaded.Rules {
		fmt.Fprintf(streams.Out, "  %s: %s\n", r.Name, engine.Summarize(r))
	}
	return nil
}
