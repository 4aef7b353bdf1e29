package cli

import (
	"fmt"

	"github.com/ringfence-go/ringfence/rules"
)

type checkCommand struct {
	File string `arg:"" help:"The rules file."`
}

func (*checkCommand) Help() string {
	return "Exits 0 if the file is valid. Otherwise prints the line and the cause, and exits 1."
}

func (c *checkCommand) Run(streams Streams) error {
	loaded, err := rules.Load(c.File)
	if err != nil {
		return err
	}
	fmt.Fprintf(streams.Out, "%s is valid\n", c.File)
	for _, r := range loaded {
		fmt.Fprintf(streams.Out, "  %s: %v", r.Name, r.Limits)
		if len(r.Overrides) > 0 {
			fmt.Fprintf(streams.Out, ", overrides: %d", len(r.Overrides))
		}
		fmt.Fprintln(streams.Out)
	}
	return nil
}
