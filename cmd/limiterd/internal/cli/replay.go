package cli

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/accesslog"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/replay"
	"github.com/ringfence-go/ringfence/redislimit"
	"github.com/ringfence-go/ringfence/rules"
)

type replayCommand struct {
	Files []string `arg:"" optional:"" name:"file" help:"Access logs in the Common or Combined format, or the JSON of Caddy, Traefik, Envoy or nginx; plain or gzipped. Default: standard input, also written -."`

	Limit       []string `sep:"none" placeholder:"LIMIT" help:"A limit per client, like 10/min. Repeat it for several."`
	Rules       string   `placeholder:"FILE" help:"A rules file to take the limits from instead."`
	Rule        string   `placeholder:"NAME" help:"Which rule of that file, if it has several."`
	ClientField string   `placeholder:"FIELD" help:"Where the client is, in a log from behind a balancer: a position like 2, or last; in JSON, a name like http_x_forwarded_for or request.client_ip."`
	Redis       string   `placeholder:"URL" help:"Decide each line in Redis too, under a key prefix that is cleaned up, and fail if the two disagree."`
	Top         uint     `default:"10" help:"How many of the clients denied most to list."`
	DeniedLines bool     `help:"List the numbers of the denied lines, counted through all the files in turn."`
	JSON        bool     `name:"json" help:"Print one JSON object."`
}

func (*replayCommand) Help() string {
	return `Decides each request per client address, in time order.

    limiterd replay --limit 10/min /var/log/nginx/access.log*`
}

func (c *replayCommand) Run(ctx context.Context, streams Streams) (err error) {
	// The heap is mostly packed lines, which cost little to collect around.
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	show := newProgress(streams.Err)
	defer show.clear()
	options := replay.Options{Top: int(min(c.Top, 100_000)), DeniedLines: c.DeniedLines}
	if options.Rule, err = c.rule(); err != nil {
		return err
	}
	if c.Redis != "" {
		var cleanUp func() error
		if cleanUp, err = c.addRedis(ctx, &options, streams); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cleanUp()) }()
	}
	log, err := c.read(ctx, streams.In, show)
	if err != nil {
		return err
	}
	decided := 0
	options.Progress = func(more int) {
		decided += more
		show.printf("deciding: %d%%", 100*decided/log.Hits)
	}
	report, err := replay.Run(ctx, log, options)
	if err != nil {
		return err
	}
	if show.clear(); c.JSON {
		return json.NewEncoder(streams.Out).Encode(report)
	}
	if err = report.Print(streams.Out); err == nil && c.Redis != "" {
		fmt.Fprintf(streams.Out, "\nRedis decided all %d requests the same.\n", report.Requests)
	}
	return err
}

func (c *replayCommand) rule() (ringfence.Rule, error) {
	if len(c.Limit) > 0 && c.Rule == "" {
		rule := ringfence.Rule{Name: "replay"}
		for _, text := range c.Limit {
			l, err := ringfence.ParseLimit(text)
			if err != nil {
				return rule, err
			}
			rule.Limits = append(rule.Limits, l)
		}
		return rule, ringfence.ValidateLimits(rule.Limits)
	}
	if len(c.Limit) > 0 || c.Rules == "" {
		return ringfence.Rule{}, errors.New("give either --limit, or --rules with --rule")
	}
	loaded, err := rules.Load(c.Rules)
	if err != nil {
		return ringfence.Rule{}, err
	}
	var names []string
	for _, r := range loaded {
		if r.Name == c.Rule || c.Rule == "" && len(loaded) == 1 {
			return r, nil
		}
		names = append(names, r.Name)
	}
	return ringfence.Rule{}, fmt.Errorf("--rule must name one of the rules in %s: %q", c.Rules, names)
}

func (c *replayCommand) addRedis(ctx context.Context, options *replay.Options, streams Streams) (cleanUp func() error, err error) {
	client, err := openRedis(c.Redis)
	if err != nil {
		return nil, err
	}
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(fmt.Errorf("--redis: %w", err), client.Close())
	}
	cfg := redislimit.Config{Prefix: "ringfence-replay-" + rand.Text() + ":", Timeout: 10 * time.Second, Logger: slog.New(slog.NewTextHandler(streams.Err, nil))}
	options.Second = func(rules []ringfence.Rule, clock ringfence.Clock) (replay.Limiter, error) {
		own := cfg
		own.Rules, own.Clock = rules, clock
		return redislimit.New(client, own)
	}
	cleaner, err := redislimit.New(client, cfg)
	return func() error {
		err := cleaner.DeleteAll(context.WithoutCancel(ctx))
		if err != nil {
			err = fmt.Errorf("the keys under %s are left to expire: %w", cfg.Prefix, err)
		}
		return errors.Join(err, cleaner.Close(), client.Close())
	}, err
}

func (c *replayCommand) read(ctx context.Context, stdin io.Reader, show *progress) (*accesslog.Log, error) {
	log := &accesslog.Log{ClientField: c.ClientField}
	progress := func() error {
		show.printf("reading: %d lines", log.Lines)
		return ctx.Err()
	}
	if len(c.Files) == 0 {
		if isTerminal(stdin) {
			return nil, errors.New("name an access log, or pipe one in")
		}
		c.Files = []string{"-"}
	}
	for _, name := range c.Files {
		source, err := io.NopCloser(stdin), error(nil)
		if name == "-" {
			name = "standard input"
		} else if source, err = os.Open(name); err != nil {
			return nil, err
		}
		if err := errors.Join(log.Read(name, source, progress), source.Close()); err != nil {
			return nil, err
		}
	}
	return log, nil
}

func isTerminal[S any](stream S) bool {
	f, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// progress keeps one line of a terminal up to date, and writes to nothing else.
type progress struct {
	out       io.Writer
	sometimes rate.Sometimes
}

func newProgress(out io.Writer) *progress {
	if !isTerminal(out) {
		out = io.Discard
	}
	return &progress{out, rate.Sometimes{Interval: 100 * time.Millisecond}}
}

func (p *progress) printf(format string, n int) {
	p.sometimes.Do(func() { fmt.Fprintf(p.out, "\r\x1b[K"+format, n) })
}

func (p *progress) clear() { fmt.Fprint(p.out, "\r\x1b[K") }
