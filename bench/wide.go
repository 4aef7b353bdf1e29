package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/window"
)

// A shape is one way to call: a name of the HTTP API, and the requests for a key.
type shape struct {
	title, call string
	rule        string
	keys        int // in the batch
	padding     int
	// then follows each admission.
	then string
}

func shapes() []shape {
	return []shape{
		{title: "allow", call: "allow"}, {title: "allow, a key of 1,000 bytes", call: "allow", padding: 984}, {title: "allow, eight limits", call: "allow", rule: "eight"},
		{title: "allow, a token bucket", call: "allow", rule: "bucket"}, {title: "allow, a calendar quota", call: "allow", rule: "monthly"},
		{title: "all, 2 keys", call: "allow-all", keys: 2}, {title: "all, 100 keys", call: "allow-all", keys: 100},
		{title: "each, 2 keys", call: "allow-each", keys: 2}, {title: "each, 100 keys", call: "allow-each", keys: 100},
		{title: "wait, with room", call: "wait"}, {title: "peek", call: "peek"}, {title: "record", call: "record"},
		{title: "reserve and settle", call: "allow", then: "settle"}, {title: "take a slot and release it", call: "allow", rule: "slots", then: "release"},
	}
}

// A face makes a call through one interface, and gives the first decision.
type face func(ctx context.Context, instance int, call string, reqs []ringfence.Request) (ringfence.Decision, error)

func limiterFace[L ringfence.Limiter](limiters ...L) face {
	return func(ctx context.Context, instance int, call string, reqs []ringfence.Request) (ringfence.Decision, error) {
		switch l := limiters[instance%len(limiters)]; call {
		case "allow-all":
			ds, err := l.AllowAll(ctx, reqs...)
			return ds.Tightest(), err
		case "allow-each":
			outcomes, err := l.AllowEach(ctx, reqs...)
			return append(outcomes, ringfence.Outcome{})[0].Decision, err
		case "wait":
			return l.Wait(ctx, reqs[0])
		default:
			op := window.Take
			for op.String() != call {
				op++
			}
			return request.Do(ctx, l, op, reqs[0])
		}
	}
}

func (d *daemons) httpFace(ctx context.Context, _ int, call string, reqs []ringfence.Request) (ringfence.Decision, error) {
	var bodies []string
	for _, r := range reqs {
		bodies = append(bodies, fmt.Sprintf(`{"rule":%q,"key":%q,"cost":1,"reserve":%v,"receipt":%q,"lease":%q}`, r.Rule, r.Key, r.Reserve, r.Receipt, r.Lease))
	}
	body := bodies[0]
	if call == "wait" {
		call, body = "allow", `{"wait_ms":1000,`+body[1:]
	} else if len(reqs) > 1 {
		body = `{"requests":[` + strings.Join(bodies, ",") + `]}`
	}
	var answer struct{ Receipt, Lease string }
	status, data, err := d.post(ctx, d.processes[0].HTTP, "/v1/"+call, body)
	err = cmp.Or(err, json.Unmarshal(data, &answer))
	return ringfence.Decision{Allowed: status == http.StatusOK, Receipt: answer.Receipt, Lease: answer.Lease}, err
}

func (d *daemons) grpcFace() face {
	conn := d.dial()
	service := limiterv1.NewLimiterClient(conn)
	return func(ctx context.Context, _ int, call string, reqs []ringfence.Request) (ringfence.Decision, error) {
		in, out := &limiterv1.Requests{Requests: apiconv.Resize[limiterv1.Request](nil, len(reqs))}, &limiterv1.Decision{}
		for i := range reqs {
			apiconv.SetRequest(in.Requests[i], &reqs[i])
		}
		switch ctx = d.withToken(ctx); call {
		case "allow-all":
			ds, err := service.AllowAll(ctx, in)
			return ringfence.Decision{Allowed: ds.GetAllowed()}, err
		case "allow-each":
			_, err := service.AllowEach(ctx, in)
			return ringfence.Decision{Allowed: true}, err
		case "wait":
			call, in.Requests[0].Wait = "allow", durationpb.New(time.Second)
		}
		err := conn.Invoke(ctx, "/"+limiterv1.Limiter_ServiceDesc.ServiceName+"/"+strings.ToUpper(call[:1])+call[1:], in.Requests[0], out)
		return apiconv.Decision(out), err
	}
}

func (s shape) through(f face) allowFunc {
	padding := strings.Repeat(".", s.padding)
	return func(ctx context.Context, c call) (bool, error) {
		reqs := make([]ringfence.Request, max(1, s.keys))
		for i := range reqs {
			reqs[i] = ringfence.Request{Rule: cmp.Or(s.rule, c.limit.Name), Key: c.key + padding, Reserve: s.then == "settle"}
			if i > 0 {
				reqs[i].Key += digits(int64(i))
			}
		}
		d, err := f(ctx, c.instance, s.call, reqs)
		if err == nil && s.then != "" && d.Allowed {
			reqs[0].Receipt, reqs[0].Lease, reqs[0].Cost = d.Receipt, d.Lease, 1
			_, err = f(ctx, c.instance, s.then, reqs)
		}
		if err == nil && (!d.Allowed || d.Degraded) {
			err = fmt.Errorf("%s was denied or degraded: %+v", s.title, d)
		}
		return true, err
	}
}

func middlewareOn(nodes []*node.Node, checks int) allowFunc {
	var handlers []http.Handler
	all := []httplimit.Check{{Rule: roomy().Name, Key: httplimit.Header("X-Key")}, {Rule: roomy().Name}}
	for _, n := range nodes {
		handlers = append(handlers, httplimit.Middleware(n, httplimit.Config{Checks: all[:checks]})(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}
	return func(ctx context.Context, c call) (bool, error) {
		w := httptest.NewRecorder()
		handlers[c.instance%len(handlers)].ServeHTTP(w, (&http.Request{URL: &url.URL{}, Header: http.Header{"X-Key": {c.key}}}).WithContext(ctx))
		return w.Code == http.StatusOK, nil
	}
}

// wide times every call through every interface, once each.
func wide(b *bench) {
	nodes, d := b.startNodes(3, node.Config{}, false), b.daemons()
	l := load{Limit: roomy(), Callers: 64, Keys: 1000, TimeEvery: 64}
	cell := func(allow allowFunc, pids []int, keys int) {
		l.Keys = 10_000 / max(1, keys)
		s := b.measure(contender{allow: allow, pids: pids}, l)
		fmt.Printf(" %s |", brief(float64(s.Calls*int64(max(1, keys)))/s.Elapsed.Seconds()))
	}
	fmt.Print("\n### Every call: keys decided a second, by 64 callers on 10,000 keys\n\n| | Embedded | Client | HTTP | Unary gRPC |\n|---|--:|--:|--:|--:|")
	for _, s := range shapes() {
		fmt.Printf("\n| %s |", s.title)
		cell(s.through(limiterFace(nodes...)), nil, s.keys)
		for _, f := range []face{limiterFace(d.client), d.httpFace, d.grpcFace()} {
			cell(s.through(f), d.pids, s.keys)
		}
	}
	for checks := 1; checks <= 2; checks++ {
		fmt.Printf("\n| middleware, checks: %d |", checks)
		cell(middlewareOn(nodes, checks), nil, 1)
		fmt.Print(" | | |")
	}
	fmt.Println()
}
