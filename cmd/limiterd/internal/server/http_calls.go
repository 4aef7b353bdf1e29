package server

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// allowWithin ends a wait with ErrClosed when the server shuts down.
func (s *Server) allowWithin(ctx context.Context, wait time.Duration, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	if wait < 0 || wait > maxWait {
		return nil, request.Invalid(fmt.Sprintf("the wait must be from 0 to %d ms", maxWait.Milliseconds()))
	}
	waiting := ctx
	if wait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.stopping, cancel)()
	}
	ds, err := request.AllowWithin(waiting, s.cfg.Limiter, wait, reqs...)
	if err != nil && wait > 0 && s.stopping.Err() != nil {
		err = ringfence.ErrClosed
	} else if err == nil && ctx.Err() != nil {
		guard.KeepSlots(ctx, s.cfg.Limiter, reqs, ds)() // the client has gone, and will not release them
	}
	return ds, err
}

type waitJSON struct {
	WaitMS whole `json:"wait_ms"`
}

type batchJSON struct {
	Requests []requestJSON `json:"requests"`
}

func (b batchJSON) requests() []ringfence.Request {
	reqs := make([]ringfence.Request, len(b.Requests))
	for i, r := range b.Requests {
		reqs[i] = r.request()
	}
	return reqs
}

func (s *Server) allow(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		requestJSON
		waitJSON
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	ds, err := s.allowWithin(r.Context(), body.WaitMS.milliseconds(), body.request())
	if err != nil {
		return err
	}
	return writeJSON(w, verdictStatus(w, ds[0]), asJSON(ds[0]))
}

func (s *Server) allowAll(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		batchJSON
		waitJSON
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	ds, err := s.allowWithin(r.Context(), body.WaitMS.milliseconds(), body.requests()...)
	if err != nil {
		return err
	}
	answer := struct {
		Allowed   bool           `json:"allowed"`
		Decisions []decisionJSON `json:"decisions"`
	}{Allowed: ds.Allowed()}
	for _, d := range ds {
		answer.Decisions = append(answer.Decisions, asJSON(d))
	}
	return writeJSON(w, verdictStatus(w, ds.Tightest()), answer)
}

func (s *Server) allowEach(w http.ResponseWriter, r *http.Request) error {
	var body batchJSON
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	outcomes, err := s.cfg.Limiter.AllowEach(r.Context(), body.requests()...)
	if err != nil {
		return err
	}
	decisions := make([]decisionJSON, len(outcomes))
	for i, o := range outcomes {
		if decisions[i] = asJSON(o.Decision); o.Err != nil {
			decisions[i].errorJSON = &errorJSON{o.Err.Error(), apiconv.KindOf(o.Err).Reason}
		}
	}
	return writeJSON(w, http.StatusOK, map[string][]decisionJSON{"decisions": decisions})
}

// operation answers 200 whatever the decision, since the call itself was done.
// Only a renewal can be refused.
func (s *Server) operation(op window.Op) route {
	return route{http.MethodPost, levelOf(op), func(w http.ResponseWriter, r *http.Request) error {
		var body requestJSON
		if err := readJSON(w, r, &body); err != nil {
			return err
		}
		if op == window.Settle && body.Cost == nil {
			return request.Invalid("settle needs the true cost")
		}
		d, err := request.Do(r.Context(), s.cfg.Limiter, op, body.request())
		if err != nil {
			return err
		}
		status := http.StatusOK
		if op == window.Renew {
			status = verdictStatus(w, d)
		}
		return writeJSON(w, status, asJSON(d))
	}}
}

// verdictStatus also sets Retry-After.
func verdictStatus(w http.ResponseWriter, d ringfence.Decision) int {
	if d.Allowed {
		return http.StatusOK
	}
	w.Header().Set("Retry-After", strconv.FormatInt(request.RoundUp(request.RetryHint(d), time.Second), 10))
	return http.StatusTooManyRequests
}
