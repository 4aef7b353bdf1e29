package cli

import (
	"fmt"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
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
		line := "  " + r.Name
		separator := ": "
		for _, l := range r.Limits {
			line, separator = line+separator+l.String(), ", "
		}
		if len(r.Overrides) > 0 {
			line += fmt.Sprintf(" (overrides: %d)", len(r.Overrides))
		}
		if r.Scope == ringfence.Local {
			line += " (local)"
		}
		if r.Shadow {
			line += " (shadow)"
		}
		fmt.Fprintln(streams.Out, line)
	}
	return nil
}
