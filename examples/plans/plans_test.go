package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestUpgradeInMidMonth(t *testing.T) {
	const day = 24 * time.Hour
	clock := limitertest.NewClock(time.Date(2030, time.January, 20, 0, 0, 0, 0, time.UTC))
	nodes, plan, turn := nodetest.Cluster(t, 3, node.Config{Rules: rules(), Clock: clock}), customer{5, 8, 17}, 0
	get := func(path string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
		r.Header.Set("X-Api-Key", "k")
		turn++
		api(nodes[turn%3], func(string) (customer, bool) { return plan, true }).ServeHTTP(w, r)
		return w
	}
	statuses := func(calls int) map[int]int {
		seen := map[int]int{}
		for range calls {
			seen[get("/items").Code]++
		}
		return seen
	}
	assert.Equal(t, map[int]int{200: 5, 429: 2}, statuses(7), "slow down")
	clock.Advance(day)
	assert.Equal(t, map[int]int{200: 3, 402: 2}, statuses(5), "quota spent")

	plan = customer{50, 30, 21} // which also moves the billing day to today
	assert.JSONEq(t, `{"used": 8, "left": 22}`, get("/usage").Body.String())
	assert.Equal(t, map[int]int{200: 22, 402: 3}, statuses(25))
	clock.Advance(30 * day)
	assert.Equal(t, map[int]int{402: 1}, statuses(1))
	clock.Advance(day)
	assert.Equal(t, map[int]int{200: 30, 402: 1}, statuses(31))
}
