package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestLockout(t *testing.T) {
	var (
		turn, wrong atomic.Int64
		sites       []http.Handler
	)
	clock := limitertest.NewClock(limitertest.Start())
	for _, n := range nodetest.Cluster(t, 3, node.Config{Rules: rules(), Clock: clock}) {
		sites = append(sites, site(n, func(_, password string) bool {
			if password != "right" {
				wrong.Add(1)
			}
			return password == "right"
		}))
	}
	send := func(path, user, password, body string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
		r.SetBasicAuth(user, password)
		sites[turn.Add(1)%3].ServeHTTP(w, r)
		return w.Code
	}
	guess := func() {
		var guessers sync.WaitGroup
		for range 50 {
			guessers.Go(func() { send("/login", "u", "guess", "") })
		}
		guessers.Wait()
	}
	for range 20 {
		assert.Equal(t, 200, send("/login", "u", "right", ""))
		assert.Equal(t, 401, send("/login", "", "", ""))
	}
	wrong.Store(0)
	guess()
	assert.EqualValues(t, 5, wrong.Load(), "parallel guesses get five tries")
	clock.Advance(59 * time.Minute)
	assert.Equal(t, 429, send("/login", "u", "right", ""))
	assert.Equal(t, 200, send("/login", "other", "right", ""))
	clock.Advance(time.Minute)
	assert.Equal(t, 200, send("/login", "u", "right", ""))

	guess()
	assert.Equal(t, 401, send("/limiter/v1/reset", "other", "right", `{"rule": "login", "key": "u"}`))
	assert.Equal(t, 200, send("/limiter/v1/reset", "staff", "right", `{"rule": "login", "key": "u"}`))
	assert.Eventually(t, func() bool { return send("/login", "u", "right", "") == 200 }, nodetest.Patience, 10*time.Millisecond)
}
