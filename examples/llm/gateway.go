package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/ringfence-go/ringfence"
)

type gateway struct {
	limiter  ringfence.Limiter
	provider string
}

func (g gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Prompt    string `json:"prompt"`
		MaxTokens int32  `json:"max_tokens"`
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || json.Unmarshal(body, &asked) != nil || asked.MaxTokens < 1 {
		http.Error(w, "send JSON with a prompt and max_tokens", http.StatusBadRequest)
		return
	}

	// No token is shorter than a byte, so the true cost cannot be above this estimate.
	tenant := r.Header.Get("X-Tenant")
	tokens := ringfence.Request{Rule: "tokens", Key: tenant, Cost: int64(len(asked.Prompt)) + int64(asked.MaxTokens), Reserve: true}
	stream := ringfence.Request{Rule: "streams", Key: tenant}
	ds, err := g.limiter.AllowAll(r.Context(), tokens, stream, ringfence.Request{Rule: "requests", Key: tenant})
	switch {
	case errors.Is(err, ringfence.ErrInvalidRequest):
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	case err != nil:
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	case !ds.Allowed():
		w.Header().Set("Retry-After", strconv.Itoa(int(ds.Tightest().RetryAfter/time.Second)+1))
		http.Error(w, "over the limit", http.StatusTooManyRequests)
		return
	}
	ctx, release := ringfence.HoldSlot(r.Context(), g.limiter, stream, ds[1])
	defer release()

	// Where the true cost is not learned, the estimate stands.
	if used, ok := g.complete(ctx, w, body); ok {
		tokens.Receipt, tokens.Cost = ds[0].Receipt, used
		if _, err := g.limiter.Settle(context.WithoutCancel(ctx), tokens); err != nil {
			slog.Warn("an estimate stands", "error", err)
		}
	}
}

// complete passes the provider's lines on as they come.
func (g gateway) complete(ctx context.Context, w http.ResponseWriter, body []byte) (used int64, ok bool) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, g.provider, bytes.NewReader(body))
	var res *http.Response
	if err == nil {
		res, err = http.DefaultClient.Do(req)
	}
	if err != nil {
		http.Error(w, "the provider does not answer", http.StatusBadGateway)
		return 0, false
	}
	defer res.Body.Close()
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.WriteHeader(res.StatusCode)
	for lines := json.NewDecoder(io.TeeReader(res.Body, w)); ; {
		var line struct {
			Usage *struct {
				TotalTokens int64 `json:"total_tokens"`
			} `json:"usage"`
		}
		if lines.Decode(&line) != nil {
			return used, ok
		}
		if _ = http.NewResponseController(w).Flush(); line.Usage != nil {
			used, ok = line.Usage.TotalTokens, true
		}
	}
}
