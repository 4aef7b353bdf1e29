package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

const envoyRules = `
domain: bench
descriptors:
  - {key: user, rate_limit: {unit: minute, requests_per_unit: 2000}}
  - {key: path, rate_limit: {unit: minute, requests_per_unit: 2000}}
  - {key: site, rate_limit: {unit: minute, requests_per_unit: 1000000000}}
`

func (d *daemons) dial() *grpc.ClientConn {
	conn := must(grpc.NewClient(d.processes[0].GRPC, grpc.WithTransportCredentials(insecure.NewCredentials())))
	d.atEnd(conn.Close)
	return conn
}

func (d *daemons) withToken(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+d.token)
}

// envoy has a descriptor for the key, another for it, and one for the whole site.
func (d *daemons) envoy(descriptors int) contender {
	service := ratelimitv3.NewRateLimitServiceClient(d.dial())
	ask := func(ctx context.Context, c call, hits uint32) (*ratelimitv3.RateLimitResponse, error) {
		req := &ratelimitv3.RateLimitRequest{Domain: "bench", HitsAddend: hits}
		for _, e := range []*commonv3.RateLimitDescriptor_Entry{{Key: "user", Value: c.key}, {Key: "path", Value: c.key}, {Key: "site", Value: "all"}}[:descriptors] {
			req.Descriptors = append(req.Descriptors, &commonv3.RateLimitDescriptor{Entries: []*commonv3.RateLimitDescriptor_Entry{e}})
		}
		return service.ShouldRateLimit(d.withToken(ctx), req)
	}
	return contender{
		name: fmt.Sprintf("Envoy's API, descriptors: %d", descriptors), pids: d.pids,
		allow: func(ctx context.Context, c call) (bool, error) {
			res, err := ask(ctx, c, 0)
			return res.GetOverallCode() == ratelimitv3.RateLimitResponse_OK, err
		},
		used: func(ctx context.Context, c call) (int64, error) {
			c.limit.Name, c.key = "envoy:bench", "user="+c.key+",minute"
			return usedOn(d.client, ringfence.Limit{Count: c.limit.Count, Window: c.limit.Window})(ctx, c)
		},
	}
}

func envoy(b *bench) {
	d := b.daemons()
	for _, callers := range []int{1, 64} {
		b.compare(fmt.Sprintf("Envoy's API, callers: %d, 10,000 keys", callers), keyed(callers), d.envoy(1), d.envoy(3))
	}
}

// serveBare is what an HTTP service costs that decides nothing.
func serveBare(addr string) {
	go func() { // until the process ends
		check(http.ListenAndServe(addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, `{"allowed":true}`)
		})))
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func (d *daemons) post(ctx context.Context, addr, path, body string, headers ...string) (status int, answer []byte, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+path, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	for req.Header.Set("Authorization", "Bearer "+d.token); len(headers) > 0; headers = headers[2:] {
		req.Header.Set(headers[0], headers[1])
	}
	res, err := d.http.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer res.Body.Close()
	if answer, err = io.ReadAll(res.Body); res.StatusCode != http.StatusOK && res.StatusCode != http.StatusTooManyRequests {
		err = cmp.Or(err, fmt.Errorf("%s: %s", res.Status, answer))
	}
	return res.StatusCode, answer, err
}

func overHTTP(b *bench) {
	d, bareAddr := b.daemons(), freeAddr()
	pid, _, _ := b.startWorker("-bare", bareAddr, "")
	allowAt := func(addr string) allowFunc {
		return func(ctx context.Context, c call) (bool, error) {
			status, _, err := d.post(ctx, addr, "/v1/allow", `{"rule":"`+c.limit.Name+`","key":"`+c.key+`"}`)
			return status == http.StatusOK, err
		}
	}
	bare := contender{name: "A bare net/http handler", pids: []int{pid}, allow: allowAt(bareAddr)}
	check(fleet.Until(b.ctx, func() error { _, err := bare.allow(b.ctx, call{}); return err }))
	allow := contender{name: "POST /v1/allow", pids: d.pids, allow: allowAt(d.processes[0].HTTP), used: usedOn(d.client)}
	forward := contender{name: "Forward auth", pids: d.pids, used: allow.used, allow: func(ctx context.Context, c call) (bool, error) {
		status, _, err := d.post(ctx, d.processes[0].HTTP, "/v1/forward-auth", "", "X-Ringfence-Token", d.token, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/", "X-Key", c.key)
		return status == http.StatusOK, err
	}}
	for _, keys := range []int{10_000, 100} {
		l := keyed(64)
		l.Keys = keys
		b.compare(fmt.Sprintf("HTTP, 64 callers, keys: %d", keys), l, bare, allow, forward)
	}
}
