// Command llm is a gateway to a language model. Start several, with the same -join, and each
// tenant has one limit on requests, one on tokens and one on open streams across them all.
//
//	go run ./examples/llm -rules examples/llm/rules.yaml -provider http://127.0.0.1:8099/
//	curl -i -H 'X-Tenant: acme' -d '{"prompt": "Hello", "max_tokens": 500}' localhost:8090/complete
//
// The provider answers with lines of JSON, of which the last has usage.total_tokens.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/rules"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	listen := flag.String("listen", "127.0.0.1:8090", "where to serve")
	bind := flag.String("bind", "127.0.0.1:7946", "where to talk to other instances")
	join := flag.String("join", "", "other instances' -bind addresses, with commas between")
	rulesFile := flag.String("rules", "rules.yaml", "the rules file")
	provider := flag.String("provider", "http://127.0.0.1:8099/", "the model's URL")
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

	mux := http.NewServeMux()
	mux.Handle("POST /complete", gateway{n, *provider})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if status := n.Status(); !status.Ready || !status.Settled || len(status.Members) <= strings.Count(*join, ",") {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Addr: *listen, Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	stopped := make(chan error, 1)
	context.AfterFunc(ctx, func() { stopped <- server.Shutdown(context.Background()) })
	if err = server.ListenAndServe(); errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	stop()
	return cmp.Or(err, <-stopped)
}
