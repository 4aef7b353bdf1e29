// Command service is a public API that embeds Ringfence. Start several, with the
// same -join, and they share every limit in rules.yaml but the per-instance one.
//
//	go run ./examples/service -rules examples/service/rules.yaml
//	curl -i -H 'X-Vendor: acme' localhost:8090/items
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/rules"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	listen := flag.String("listen", "127.0.0.1:8090", "where to serve the API")
	bind := flag.String("bind", "127.0.0.1:7946", "where to talk to other instances")
	join := flag.String("join", "", "other instances' -bind addresses, with commas between")
	rulesFile := flag.String("rules", "rules.yaml", "the rules file")
	provider := flag.String("provider", "http://127.0.0.1:8099/", "the URL that /quote fetches")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	loaded, err := rules.Load(*rulesFile)
	if err != nil {
		return err
	}
	n, err := node.Start(ctx, node.Config{
		Rules: loaded, Bind: *bind, Join: strings.FieldsFunc(*join, func(r rune) bool { return r == ',' }), Secret: os.Getenv("CLUSTER_SECRET"),
	})
	if err != nil {
		return err
	}
	defer n.Close()
	if err := n.WaitReady(ctx); err != nil {
		return err
	}

	server := &http.Server{Addr: *listen, Handler: routes(n, *provider), ReadHeaderTimeout: 5 * time.Second}
	var background sync.WaitGroup
	background.Go(func() { followRules(ctx, n, *rulesFile) })
	background.Go(func() {
		<-ctx.Done()
		_ = server.Shutdown(context.Background())
	})
	err = server.ListenAndServe()
	stop()
	if background.Wait(); errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func routes(n *node.Node, provider string) http.Handler {
	outbound := &http.Client{Timeout: 10 * time.Second, Transport: httplimit.Transport(n, nil, httplimit.Check{Rule: "provider"})}
	api := http.NewServeMux()
	api.HandleFunc("GET /items", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "[]") })
	api.HandleFunc("GET /quote", func(w http.ResponseWriter, r *http.Request) {
		if err := fetch(r.Context(), outbound, provider, w); err != nil {
			http.Error(w, "no quote is to be had now", http.StatusBadGateway)
		}
	})

	limit := httplimit.Middleware(n, httplimit.Config{Checks: []httplimit.Check{
		{Rule: "instance"},
		{Rule: "total"},
		{Rule: "vendor", Key: httplimit.Header("X-Vendor")},
	}})
	mux := http.NewServeMux()
	mux.Handle("/", limit(api))
	mux.HandleFunc("GET /members", func(w http.ResponseWriter, _ *http.Request) {
		status := n.Status()
		fmt.Fprintln(w, len(status.Members), "settled:", status.Settled)
	})
	return mux
}

func fetch(ctx context.Context, client *http.Client, url string, into io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	res, err := client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	_, err = io.Copy(into, res.Body)
	return err
}

func followRules(ctx context.Context, n *node.Node, path string) {
	err := rules.Watch(ctx, path, func(loaded []ringfence.Rule, err error) {
		if err == nil {
			err = n.SetRules(loaded)
		}
		if err != nil {
			n.MarkRulesStale()
			slog.Error("keeping the old rules", "error", err)
		}
	})
	if err != nil {
		slog.Error("the rules will not be reloaded", "error", err)
	}
}
