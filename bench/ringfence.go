package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/node"
)

var errDegraded = errors.New("an answer was degraded")

func rulesOf(scope ringfence.Scope) (rules []ringfence.Rule) {
	for _, l := range []limit{roomy(), tight()} {
		rules = append(rules, ringfence.Rule{Name: l.Name, Scope: scope, Limits: []ringfence.Limit{{Count: l.Count, Window: l.Window}}})
	}
	return rules
}

func allowOn[L ringfence.Limiter](limiters ...L) allowFunc {
	return func(ctx context.Context, caller int, l limit, key string) (bool, int64, error) {
		d, err := limiters[caller%len(limiters)].Allow(ctx, ringfence.Request{Rule: l.Name, Key: key})
		if d.Degraded {
			err = errDegraded
		}
		return d.Allowed, d.Remaining, err
	}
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
	return b.embeddedAs(fmt.Sprintf("Ringfence, %d embedded nodes", size), size, node.Config{})
}

func (b *bench) embeddedAs(name string, size int, cfg node.Config) contender {
	cfg.Bind = "127.0.0.1:0"
	nodes := []*node.Node{b.startNode(cfg)}
	for cfg.Join = []string{nodes[0].Addr()}; len(nodes) < size; {
		nodes = append(nodes, b.startNode(cfg))
	}
	awaitSettled(b.ctx, size, nodes...)
	return contender{name: name, allow: allowOn(nodes...)}
}

func (b *bench) single(name string, scope ringfence.Scope) contender {
	return contender{name: name, allow: allowOn(b.startNode(node.Config{Rules: rulesOf(scope)}))}
}

// processes is this process and two more, each with a node and a third of the callers.
func (b *bench) processes() contender {
	secret := rand.Text()
	own := b.startNode(node.Config{Bind: "127.0.0.1:0", Secret: secret})
	c := contender{name: "Ringfence, 3 processes, mutual TLS", allow: allowOn(own)}
	var (
		orders  []*json.Encoder
		results []*json.Decoder
	)
	for range 2 {
		pid, in, out := b.startWorker(own.Addr(), secret)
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

func (b *bench) startWorker(seed, secret string) (pid int, orders io.Writer, results io.Reader) {
	cmd := exec.Command(must(os.Executable()), "-worker", seed)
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

// remote is one client of three limiterd processes, with mutual TLS and journals.
func (b *bench) remote() contender {
	rules := "rules:\n"
	for _, r := range rulesOf(ringfence.Global) {
		rules += fmt.Sprintf("  - {name: %s, limits: [%s]}\n", r.Name, r.Limits[0])
	}
	f := must(fleet.New("", rules))
	b.atEnd(f.Close)
	f.Binary = filepath.Join(f.Dir, "limiterd")
	build := exec.CommandContext(b.ctx, "go", "build", "-C", "..", "-o", f.Binary, "./cmd/limiterd")
	build.Stderr = os.Stderr
	check(build.Run())
	c, cfg := contender{name: "Ringfence, client of 3 limiterd"}, client.Config{Token: f.Token}
	for _, p := range must(f.StartCluster(b.ctx, f.NewHost("a"), f.NewHost("b"), f.NewHost("c"))) {
		cfg.Addrs, c.pids = append(cfg.Addrs, p.GRPC), append(c.pids, p.PID())
	}
	remote := must(client.New(cfg))
	b.atEnd(remote.Close)
	c.allow = allowOn(remote)
	return c
}
