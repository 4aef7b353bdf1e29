package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/dustin/go-humanize"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/node"
)

// drainTimeout is how long calls in flight get at shutdown, before the handover.
const drainTimeout = 4 * time.Second

// ballastBytes are never touched. They keep a node with few keys from collecting
// garbage every few thousand calls, with a thousand goroutines to scan each time.
const ballastBytes = 32 << 20

type serveCommand struct {
	Rules []string `placeholder:"FILE" help:"A rules file, ours or Envoy's, or a folder of them. Reloaded when it changes, and on SIGHUP. Without one, requests must bring their own limits."`
	Redis string   `placeholder:"URL" help:"Decide in Redis instead, and form no cluster: redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://."`

	Cluster  clusterFlags `embed:"" group:"Cluster"`
	API      apiFlags     `embed:"" group:"APIs"`
	Gateways gatewayFlags `embed:"" group:"Gateways"`

	Timeout   time.Duration `default:"3s" help:"How long a call waits for an exact answer before its rule's on_degraded policy gives one."`
	MaxMemory byteSize      `placeholder:"SIZE" help:"The cap on memory for counts. From two thirds of it, the largest rule takes no new keys. Default: a third of the container's limit, or 2GiB."`
	LogLevel  slog.Level    `default:"info" help:"One of debug, info, warn, error."`
	LogFormat string        `default:"text" enum:"text,json" help:"One of text, json."`
}

type clusterFlags struct {
	Bind         string        `default:"127.0.0.1:7946" placeholder:"IP:PORT" help:"Gossip and peer traffic, TCP and UDP. Any address but loopback needs --secret-file. Default: ${default}."`
	Advertise    string        `placeholder:"IP[:PORT]" help:"Where peers reach this node. Default: --bind or, for 0.0.0.0, this host's private address."`
	Join         []string      `placeholder:"HOST[:PORT]" help:"Seeds, as addresses, DNS names or SRV names. Every node may be given the same list."`
	Expect       int           `placeholder:"N" help:"Wait for this many nodes before forming a new cluster. Set it when seeds come from DNS. With --redis, how many instances share a limit while Redis is down."`
	Name         string        `help:"Unique in the cluster. Default: the advertised address."`
	Zone         string        `placeholder:"NAME" help:"This node's failure domain, such as an availability zone. A key's two copies are in different zones."`
	Cluster      string        `placeholder:"NAME" help:"Nodes of different names never join."`
	Holders      int           `default:"5" placeholder:"N" help:"How many members hold counts, at least. The rest call those. Default: ${default}."`
	CallOnly     bool          `help:"Never hold counts."`
	SecretFile   string        `placeholder:"FILE" help:"The cluster secret, which encrypts gossip and gives peers mutual TLS."`
	DataDir      string        `default:"limiterd-data" placeholder:"DIR" help:"A journal, in a folder per node, so that counts outlast a crash or a restart of the whole cluster. Empty for none. Default: ${default}."`
	LeaveTimeout time.Duration `default:"15s" help:"How long a stopping node may take to hand its counts over."`
}

type byteSize int64

func (b *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n < 1<<20 || n > 1<<50 {
		return fmt.Errorf("%q is not a size of 1MiB or more, like 512MiB", text)
	}
	*b = byteSize(n)
	return nil
}

func (*serveCommand) Help() string {
	return `Everything listens on loopback unless told otherwise. On SIGTERM or Ctrl-C the node hands its counts to the others before it exits.

One node:

    limiterd serve --rules rules.yaml
    curl localhost:8080/v1/allow -d '{"rule": "vendor", "key": "acme"}'

One of several hosts:

    limiterd serve --rules rules.yaml --bind 192.0.2.1:7946 --join 192.0.2.1,192.0.2.2,192.0.2.3 \
        --secret-file secret --token-file token`
}

// A backend is what decides: a node, or Redis.
type backend interface {
	ringfence.Limiter
	server.Cluster
	Stats() ringfence.Stats
	SetRules([]ringfence.Rule) error
	MarkRulesStale()
	Close() error
}

func (c *serveCommand) Run(ctx context.Context, streams Streams) (err error) {
	defer runtime.KeepAlive(make([]byte, ballastBytes))
	logger := c.logger(streams)
	if _, err := memlimit.Set(); err != nil {
		logger.Debug("found no memory limit for the collector", "error", err)
	}
	rules := rulesReloader(c.Rules, c.Gateways.configOptions(), logger)
	loaded, err := rules.loadFirst()
	if err != nil {
		return err
	}
	logWarnings(loaded, logger)
	certificate := certificateReloader(c.API.TLSCert, c.API.TLSKey, logger)
	api, err := c.API.listen(c.Cluster.Bind, certificate, logger)
	if err != nil {
		return err
	}
	start := c.startNode
	if c.Redis != "" {
		start = c.startRedis
	}
	b, err := start(ctx, loaded.Rules, logger)
	if err != nil {
		return errors.Join(err, closeListeners(api))
	}
	api.Cluster, api.Rules, rules.failed = b, rules.current.Load, b.MarkRulesStale
	api.Limiter, api.Metrics = instrument(b, rules, &certificate.stale, api.Alarms)
	c.Gateways.configure(&api)
	defer rules.follow(ctx, func(loaded *config.Config) error {
		logWarnings(loaded, logger)
		return b.SetRules(loaded.Rules)
	})()
	if api.TLS != nil {
		defer certificate.follow(ctx, func(*tls.Certificate) error { return nil })()
	}
	logger.Info("serving", "http", api.HTTP.Addr(), "grpc", api.GRPC.Addr(), "name", b.Status().Name, "rules", len(loaded.Rules))
	if api.RESP != nil {
		logger.Info("serving the Redis protocol", "resp", api.RESP.Addr())
	}
	warnIfLocked(api)
	return errors.Join(serveUntilDone(ctx, api), b.Close())
}

func logWarnings(loaded *config.Config, logger *slog.Logger) {
	for _, warning := range loaded.Warnings {
		logger.Warn("doubtful rules", "warning", warning)
	}
}

func serveUntilDone(ctx context.Context, api server.Config) (err error) {
	s := server.Start(api)
	select {
	case <-ctx.Done():
	case err = <-s.Failed():
	}
	api.Logger.Info("stopping")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	s.Shutdown(drain)
	return err
}

func (c *serveCommand) logger(streams Streams) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(streams.Err, options))
	}
	return slog.New(slog.NewTextHandler(streams.Err, options))
}

func (c *serveCommand) startNode(ctx context.Context, rules []ringfence.Rule, logger *slog.Logger) (backend, error) {
	f := c.Cluster
	cfg := node.Config{
		Rules: rules, Bind: f.Bind, Advertise: f.Advertise, Expect: f.Expect, Name: f.Name, Zone: f.Zone, Cluster: f.Cluster,
		Holders: f.Holders, CallOnly: f.CallOnly, LeaveTimeout: f.LeaveTimeout,
		DataDir: f.DataDir, Timeout: c.Timeout, MaxMemory: int64(c.MaxMemory), Logger: logger,
	}
	for _, seeds := range f.Join {
		cfg.Join = append(cfg.Join, strings.Fields(seeds)...)
	}
	secrets, err := readSecrets("--secret-file", f.SecretFile)
	if err != nil {
		return nil, err
	}
	if len(secrets) > 0 {
		cfg.Secret, cfg.OtherSecrets = secrets[0], secrets[1:]
	}
	n, err := node.Start(ctx, cfg)
	if errors.Is(err, node.ErrSecretRequired) {
		err = fmt.Errorf("%w; give every node the same --secret-file, made with: openssl rand -hex 32", err)
	} else if _, onPort := errors.AsType[*net.OpError](err); onPort {
		err = fmt.Errorf("--bind: %w", err)
	}
	return n, err
}
