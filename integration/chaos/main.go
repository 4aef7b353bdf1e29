//go:build unix

// Command chaos plays the chaos scenarios on real limiterd processes, and reports
// their timings against the targets. Run it from within the module:
//
//	go run ./integration/chaos                  # signals only
//	go run ./integration/chaos million-keys     # scenarios by name
//	go run -exec 'unshare --net --mount' ./integration/chaos partitions    # as root
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/chaos"
)

const row = "%-26s %8v %5v %9v %9v %7v %9v %7v %9v  %s\n"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	scenarios, err := choose(names)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ringfence-chaos-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "limiterd")
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/ringfence-go/ringfence/cmd/limiterd").CombinedOutput(); err != nil {
		return fmt.Errorf("building limiterd: %w: %s", err, output)
	}
	fmt.Println("Over and needless cover every call; degraded, errors and slowest those at surviving nodes.")
	fmt.Printf(row, "scenario", "calls", "over", "needless", "degraded", "errors", "slowest", "target", "settling", "")
	for _, s := range scenarios {
		r, failure := s.Run(ctx, binary)
		verdict := "ok"
		if failure != nil {
			verdict, err = "FAILED", errors.Join(err, fmt.Errorf("%s: %w", s.Name, failure))
		} else if r.Survivors.Slowest > s.Target {
			verdict = "exact, but slower than the target"
		}
		fmt.Printf(row, s.Name, r.All.Calls, r.All.Over, r.All.Needless, r.Survivors.Degraded, r.Survivors.Failed,
			r.Survivors.Slowest.Round(time.Millisecond), s.Target, r.Settling.Round(time.Millisecond), verdict)
		if r.Note != "" {
			fmt.Println("  " + r.Note)
		}
	}
	return err
}

func choose(names []string) (chosen []chaos.Scenario, err error) {
	if len(names) == 0 {
		return chaos.ProcessScenarios(), nil
	}
	all := slices.Concat(chaos.ProcessScenarios(), chaos.PartitionScenarios(), chaos.LongScenarios())
	for _, name := range names {
		switch i := slices.IndexFunc(all, func(s chaos.Scenario) bool { return s.Name == name }); {
		case name == "partitions":
			chosen = append(chosen, chaos.PartitionScenarios()...)
		case i >= 0:
			chosen = append(chosen, all[i])
		default:
			known := "partitions"
			for _, s := range all {
				known += ", " + s.Name
			}
			return nil, fmt.Errorf("no scenario is named %q; there are: %s", name, known)
		}
	}
	return chosen, nil
}
