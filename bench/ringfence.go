package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/node"
)

var errDegraded = errors.New("an answer was degraded")

func rulesOf(scope ringfence.Scope) (rules []ringfence.Rule) {
	for _, l := range []limit{perKey(), roomy(), tight(), perSecond()} {
		rules = append(rules, ringfence.Rule{Name: l.Name, Scope: scope, Limits: []ringfence.Limit{{Count: l.Count, Window: l.Window}}})
	}
	eight := ringfence.Rule{Name: "eight"}
	for i := range ringfence.MaxLimits {
		eight.Limits = append(eight.Limits, ringfence.Limit{Count: 1e6, Window: time.Second << i})
	}
	return append(rules, eight, ringfence.Rule{Name: "slots", Limits: []ringfence.Limit{{Count: 100, InFlight: true}}},
		ringfence.Rule{Name: "bucket", Limits: []ringfence.Limit{{Count: 1e4, Window: time.Second, Burst: 1e4}}},
		ringfence.Rule{Name: "monthly", Limits: []ringfence.Limit{{Count: 1e6, Per: ringfence.Month}}})
}

func allowOn[L ringfence.Limiter](limiters ...L) allowFunc {
	return func(ctx context.Context, c call) (bool, error) {
		l, req := limiters[c.instance%len(limiters)], ringfence.Request{Rule: c.limit.Name, Key: c.key}
		if c.total != "" {
			ds, err := l.AllowAll(ctx, ringfence.Request{Rule: roomy().Name, Key: c.total}, req)
			if err == nil && (ds[0].Degraded || ds[1].Degraded) {
				err = errDegraded
			}
			return err == nil && ds[0].Allowed && ds[1].Allowed, err
		}
		d, err := l.Allow(ctx, req)
		if d.Degraded {
			err = errDegraded
		}
		return d.Allowed, err
	}
}

func usedOn(l ringfence.Limiter, limits ...ringfence.Limit) usedFunc {
	return func(ctx context.Context, c call) (int64, error) {
		d, err := l.Peek(ctx, ringfence.Request{Rule: c.limit.Name, Key: c.key, Limits: limits})
		if d.Degraded {
			err = errDegraded
		}
		return d.Limit - d.Remaining, err
	}
}

func on(name string, nodes ...*node.Node) contender {
	return contender{name: name, allow: allowOn(nodes...), used: usedOn(nodes[0])}
}

func (b *bench) startNode(cfg node.Config) *node.Node {
	if cfg.Logger = slog.New(slog.DiscardHandler); cfg.Rules == nil {
		cfg.Rules = rulesOf(ringfence.Global)
	}
	n := must(node.Start(b.ctx, cfg))
	b.atEnd(n.Close)
	return n
}

func awaitSettled(ctx context.Context, size int, nodes ...*node.Node) {
	check(fleet.Until(ctx, func() error {
		for _, n := range nodes {
			if s := n.Status(); !s.Ready || !s.Settled || len(s.Members) != size {
				return errors.New("the cluster has not settled")
			}
		}
		return nil
	}))
}

// embedded is a cluster in this process, on default settings.
func (b *bench) embedded(size int) contender {
	return on(fmt.Sprintf("Ringfence, %d embedded nodes", size), b.startNodes(size, node.Config{}, false)...)
}

func (b *bench) startNodes(size int, cfg node.Config, far bool) (nodes []*node.Node) {
	var seeds []string
	for len(nodes) < size {
		if cfg.Bind = "127.0.0.1:0"; far {
			cfg.Bind = freeAddr()
			cfg.Advertise = b.far(cfg.Bind)
		}
		cfg.Join = seeds
		nodes = append(nodes, b.startNode(cfg))
		seeds = []string{nodes[0].Addr()}
	}
	awaitSettled(b.ctx, size, nodes...)
	b.atEnd(func() error { // together, which spares a handover for each
		request.Together(size, func(i int) { _ = nodes[i].Close() })
		return nil
	})
	return nodes
}

func (b *bench) single(name string, scope ringfence.Scope) contender {
	return on(name, b.startNode(node.Config{Rules: rulesOf(scope)}))
}

// processes is this process and two more, each with a node and a third of the callers.
func (b *bench) processes() contender {
	secret := rand.Text()
	own := b.startNode(node.Config{Bind: "127.0.0.1:0", Secret: secret})
	c := on("Ringfence, 3 processes, mutual TLS", own)
	var (
		orders  []*json.Encoder
		results []*json.Decoder
	)
	for range 2 {
		pid, in, out := b.startWorker("-worker", own.Addr(), secret)
		orders, results, c.pids = append(orders, json.NewEncoder(in)), append(results, json.NewDecoder(out)), append(c.pids, pid)
	}
	awaitSettled(b.ctx, 3, own)
	c.drive = func(l load) (*sample, error) {
		part := l
		part.Callers = l.Callers / 3
		for _, o := range orders {
			check(o.Encode(part))
		}
		l.Callers -= 2 * part.Callers
		total, err := drive(b.ctx, l, c.allow)
		for _, r := range results {
			var s sample
			check(r.Decode(&s))
			total.add(&s)
		}
		return total, err
	}
	return c
}

func (b *bench) startWorker(role, addr, secret string) (pid int, orders io.Writer, results io.Reader) {
	cmd := exec.Command(must(os.Executable()), role, addr)
	cmd.Env, cmd.Stderr = append(os.Environ(), "BENCH_SECRET="+secret), os.Stderr
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	b.atEnd(func() error { return errors.Join(in.Close(), cmd.Wait()) })
	return cmd.Process.Pid, in, out
}

func (b *bench) work(seed string) {
	n := b.startNode(node.Config{Bind: "127.0.0.1:0", Join: []string{seed}, Secret: os.Getenv("BENCH_SECRET")})
	var l load
	for orders := json.NewDecoder(os.Stdin); orders.Decode(&l) == nil; {
		check(json.NewEncoder(os.Stdout).Encode(must(drive(b.ctx, l, allowOn(n)))))
	}
}

// daemons are three limiterd processes, with mutual TLS and journals.
type daemons struct {
	*bench
	processes []*fleet.Process
	pids      []int
	token     string
	client    *client.Client
	http      *http.Client
}

func (b *bench) daemons() *daemons {
	rules := "rules:\n"
	for _, r := range rulesOf(ringfence.Global) {
		rules += fmt.Sprintf("  - name: %s\n    limits:\n", r.Name)
		for _, l := range r.Limits {
			rules += fmt.Sprintf("      - %s\n", l)
		}
		if r.Name == perKey().Name {
			rules += "    key: {header: X-Key}\n"
		}
	}
	f := must(fleet.New("", rules))
	b.atEnd(f.Close)
	f.Binary, f.Flags = filepath.Join(f.Dir, "limiterd"), []string{"--rules", "envoy.yaml"}
	check(os.WriteFile(filepath.Join(f.Dir, "envoy.yaml"), []byte(envoyRules), 0o600))
	build := exec.CommandContext(b.ctx, "go", "build", "-C", "..", "-o", f.Binary, "./cmd/limiterd")
	build.Stderr = os.Stderr
	check(build.Run())
	d := &daemons{bench: b, token: f.Token, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 512}}}
	cfg := client.Config{Token: f.Token}
	d.processes = must(f.StartCluster(b.ctx, f.NewHost("a"), f.NewHost("b"), f.NewHost("c")))
	for _, p := range d.processes {
		cfg.Addrs, d.pids = append(cfg.Addrs, p.GRPC), append(d.pids, p.PID())
	}
	d.client = must(client.New(cfg))
	b.atEnd(d.client.Close)
	return d
}

func (d *daemons) remote() contender {
	return contender{name: "Ringfence, client of 3 limiterd", pids: d.pids, allow: allowOn(d.client), used: usedOn(d.client)}
}
