package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/ringfence-go/ringfence/internal/config"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

// A reloader keeps the rules in step with their files.
type reloader struct {
	paths   []string
	options config.Options
	logger  *slog.Logger
	current atomic.Pointer[config.Config]

	reloads, failures atomic.Int64
	// stale is true while the files are not what is in force.
	stale atomic.Bool
}

func (r *reloader) adopt(loaded *config.Config) {
	r.current.Store(loaded)
	for _, warning := range loaded.Warnings {
		r.logger.Warn("doubtful rule", "warning", warning)
	}
}

// follow reloads on a change and on SIGHUP, until the returned function is called.
func (r *reloader) follow(ctx context.Context, b backend) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	hangups, changes := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(hangups, syscall.SIGHUP)
	var running sync.WaitGroup
	running.Go(func() {
		err := yamlfile.Watch(ctx, func() []string { return slices.Concat(r.paths, config.Files(r.paths)) }, func() {
			select {
			case changes <- struct{}{}:
			case <-ctx.Done():
			}
		})
		if err != nil {
			r.logger.Error("the rules are reloaded on SIGHUP only", "error", err)
		}
	})
	running.Go(func() {
		for {
			select {
			case <-hangups:
				r.reload(b, true)
			case <-changes:
				r.reload(b, false)
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (r *reloader) reload(b backend, asked bool) {
	loaded, err := config.Load(r.paths, r.options)
	if err == nil && !asked && !r.stale.Load() && reflect.DeepEqual(loaded, r.current.Load()) {
		return
	}
	if err == nil {
		err = b.SetRules(loaded.Rules)
	}
	if r.stale.Store(err != nil); err != nil {
		r.failures.Add(1)
		r.logger.Error("keeping the old rules", "error", err)
		return
	}
	r.adopt(loaded)
	r.reloads.Add(1)
	r.logger.Info("reloaded the rules", "rules", len(loaded.Rules))
}
