// Command login locks an account for an hour after five wrong passwords in a quarter of
// an hour. Logins that succeed do not count.
//
//	go run ./examples/login
//	for i in 1 2 3 4 5 6; do curl -u demo:wrong localhost:8000/login; done
//
// An operator can end the lockout at http://localhost:8000/limiter/, as "staff" with the
// password in STAFF_PASSWORD.
package main

import (
	"context"
	"crypto/subtle"
	"flag"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/admin"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/node"
)

func rules() []ringfence.Rule {
	return []ringfence.Rule{{
		Name: "login", Limits: []ringfence.Limit{{Count: 5, Window: 15 * time.Minute}}, BlockFor: time.Hour,
		OnDegraded: ringfence.Deny, AcceptLossAfter: time.Minute,
	}}
}

func site(n *node.Node, valid func(user, password string) bool) http.Handler {
	limit := httplimit.Middleware(n, httplimit.Config{Checks: []httplimit.Check{{
		Rule:       "login",
		Key:        func(r *http.Request) string { user, _, _ := r.BasicAuth(); return user },
		WithoutKey: func(*http.Request) string { return "" }, // a browser first asks without a name
		Settle:     httplimit.CountOnly(http.StatusUnauthorized),
	}}})
	only := func(name string, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); valid(user, password) && (name == "" || user == name) {
				next.ServeHTTP(w, r)
				return
			}
			w.Header().Set("WWW-Authenticate", `Basic realm="example"`)
			http.Error(w, "wrong name or password", http.StatusUnauthorized)
		})
	}
	mux := http.NewServeMux()
	mux.Handle("/login", limit(only("", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("welcome\n")) }))))
	mux.Handle("/limiter/", limit(only("staff", http.StripPrefix("/limiter", admin.Handler(n)))))
	return mux
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8000", "where to serve")
	flag.Parse()
	// With Bind, Join and Secret, your instances share the counts.
	n, err := node.Start(context.Background(), node.Config{Rules: rules()})
	if err != nil {
		log.Fatal(err)
	}
	passwords := map[string]string{"demo": "right", "staff": os.Getenv("STAFF_PASSWORD")}
	valid := func(user, password string) bool {
		return password != "" && subtle.ConstantTimeCompare([]byte(password), []byte(passwords[user])) == 1
	}
	log.Fatal((&http.Server{Addr: *listen, Handler: site(n, valid), ReadHeaderTimeout: 5 * time.Second}).ListenAndServe())
}
