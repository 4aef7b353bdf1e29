// Command plans is a public API with plan tiers. Each customer has a pace and a monthly
// quota that starts on their own billing day.
//
//	go run ./examples/plans
//	curl -i -H 'X-Api-Key: demo' localhost:8000/items
//	curl -H 'X-Api-Key: demo' localhost:8000/usage
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/node"
)

// A customer would come from your own database.
type customer struct {
	perSecond, perMonth int64
	billingDay          int
}

func api(n *node.Node, find func(apiKey string) (customer, bool)) http.Handler {
	limitsOf := func(r *http.Request) []ringfence.Limit {
		c, _ := find(r.Header.Get("X-Api-Key"))
		return []ringfence.Limit{
			{Name: "pace", Count: c.perSecond, Window: time.Second},
			{Name: "quota", Count: c.perMonth, Per: ringfence.Month, FromDay: c.billingDay},
		}
	}
	limit := httplimit.Middleware(n, httplimit.Config{
		Checks: []httplimit.Check{{Rule: "plan", Key: httplimit.Header("X-Api-Key"), Limits: limitsOf}},
		Skip:   func(r *http.Request) bool { return r.URL.Path == "/usage" },
		Refused: func(w http.ResponseWriter, _ *http.Request, why httplimit.Refusal) {
			if why.Decisions.Tightest().LimitName == "quota" {
				why.Status = http.StatusPaymentRequired
			}
			http.Error(w, http.StatusText(why.Status), why.Status)
		},
	})

	mux := http.NewServeMux()
	mux.HandleFunc("GET /items", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("[]\n")) })
	mux.HandleFunc("GET /usage", func(w http.ResponseWriter, r *http.Request) {
		usage, err := n.Usage(r.Context(), ringfence.Request{Rule: "plan", Key: r.Header.Get("X-Api-Key"), Limits: limitsOf(r)})
		if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]int64{"used": usage.Limits[1].Used, "left": usage.Limits[1].Remaining})
	})
	limited := limit(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, known := find(r.Header.Get("X-Api-Key")); !known {
			http.Error(w, "unknown API key", http.StatusUnauthorized)
			return
		}
		limited.ServeHTTP(w, r)
	})
}

// The rule has no limits of its own. It is declared so that operators can find its keys.
func rules() []ringfence.Rule { return []ringfence.Rule{{Name: "plan"}} }

func main() {
	listen := flag.String("listen", "127.0.0.1:8000", "where to serve")
	flag.Parse()
	// With Bind, Join and Secret, your instances share the counts.
	n, err := node.Start(context.Background(), node.Config{Rules: rules()})
	if err != nil {
		log.Fatal(err)
	}
	find := func(apiKey string) (customer, bool) { return customer{5, 1000, 17}, apiKey == "demo" }
	log.Fatal((&http.Server{Addr: *listen, Handler: api(n, find), ReadHeaderTimeout: 5 * time.Second}).ListenAndServe())
}
