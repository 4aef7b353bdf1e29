package cli

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

// A reloader keeps something in step with its files. If they are broken, what it had stays.
type reloader[T any] struct {
	what     string
	watched  func() []string
	load     func() (*T, error)
	describe func(*T) slog.Attr
	logger   *slog.Logger
	failed   func() // may be nil
	current  atomic.Pointer[T]

	reloads, failures atomic.Int64
	// stale is true while the files are not what is in force.
	stale atomic.Bool
}

func rulesReloader(paths []string, options config.Options, logger *slog.Logger) *reloader[config.Config] {
	return &reloader[config.Config]{
		what: "rules", logger: logger, watched: func() []string { return config.Watched(paths) },
		describe: func(c *config.Config) slog.Attr { return slog.Int("rules", len(c.Rules)) },
		load:     func() (*config.Config, error) { return config.Load(paths, options) },
	}
}

func certificateReloader(certFile, keyFile string, logger *slog.Logger) *reloader[tls.Certificate] {
	return &reloader[tls.Certificate]{
		what: "certificate", logger: logger, watched: func() []string { return []string{certFile, keyFile} },
		describe: func(c *tls.Certificate) slog.Attr { return slog.Int("chain", len(c.Certificate)) },
		load: func() (*tls.Certificate, error) {
			certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
			if err != nil {
				return nil, fmt.Errorf("--tls-cert: %w", err)
			}
			return &certificate, nil
		},
	}
}

func (r *reloader[T]) loadFirst() (*T, error) {
	loaded, err := r.load()
	r.current.Store(loaded)
	return loaded, err
}

// follow reloads on a change and on SIGHUP, until the returned function is called.
// What it loads comes into force unless adopt refuses it.
func (r *reloader[T]) follow(ctx context.Context, adopt func(*T) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	hangups, changes := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(hangups, syscall.SIGHUP)
	var running sync.WaitGroup
	running.Go(func() {
		err := yamlfile.Watch(ctx, r.watched, func() {
			select {
			case changes <- struct{}{}:
			case <-ctx.Done():
			}
		})
		if err != nil {
			r.logger.Error("only SIGHUP reloads the "+r.what, "error", err)
		}
	})
	running.Go(func() {
		for {
			select {
			case <-hangups:
				r.reload(adopt, true)
			case <-changes:
				r.reload(adopt, false)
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

func (r *reloader[T]) reload(adopt func(*T) error, asked bool) {
	loaded, err := r.load()
	if err == nil && !asked && !r.stale.Load() && reflect.DeepEqual(loaded, r.current.Load()) {
		return
	}
	if err == nil {
		err = adopt(loaded)
	}
	if r.stale.Store(err != nil); err != nil {
		if r.failures.Add(1); r.failed != nil {
			r.failed()
		}
		r.logger.Error("keeping the old "+r.what, "error", err)
		return
	}
	r.current.Store(loaded)
	r.reloads.Add(1)
	r.logger.LogAttrs(context.Background(), slog.LevelInfo, "reloaded the "+r.what, r.describe(loaded))
}
