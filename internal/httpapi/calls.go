package httpapi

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

// AllowWithin ends a wait with ErrClosed when the server shuts down.
func (a *API) AllowWithin(ctx context.Context, wait time.Duration, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	if wait < 0 || wait > MaxWait {
		return nil, request.Invalid(fmt.Sprintf("the wait must be from 0 to %d ms", MaxWait.Milliseconds()))
	}
	waiting := ctx
	if wait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(a.Stopping, cancel)()
	}
	ds, err := request.AllowWithin(waiting, a.Limiter, wait, reqs...)
	if err != nil && wait > 0 && a.Stopping.Err() != nil {
		err = ringfence.ErrClosed
	} else if err == nil && ctx.Err() != nil {
		guard.KeepSlots(ctx, a.Limiter, reqs, ds)() // the client has gone, and will not release them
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

func (a *API) allow(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		requestJSON
		waitJSON
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	ds, err := a.AllowWithin(r.Context(), body.WaitMS.milliseconds(), body.request())
	if err != nil {
		return err
	}
	return WriteJSON(w, verdictStatus(w, ds[0]), asJSON(ds[0]))
}

func (a *API) allowAll(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		batchJSON
		waitJSON
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	ds, err := a.AllowWithin(r.Context(), body.WaitMS.milliseconds(), body.requests()...)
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
	return WriteJSON(w, verdictStatus(w, ds.Tightest()), answer)
}

func (a *API) allowEach(w http.ResponseWriter, r *http.Request) error {
	var body batchJSON
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	outcomes, err := a.Limiter.AllowEach(r.Context(), body.requests()...)
	if err != nil {
		return err
	}
	decisions := make([]decisionJSON, len(outcomes))
	for i, o := range outcomes {
		if decisions[i] = asJSON(o.Decision); o.Err != nil {
			decisions[i].errorJSON = &errorJSON{o.Err.Error(), apiconv.KindOf(o.Err).Reason}
		}
	}
	return WriteJSON(w, http.StatusOK, map[string][]decisionJSON{"decisions": decisions})
}

// operation answers 200 whatever the decision, since the call itself was done.
// Only a renewal can be refused.
func (a *API) operation(op window.Op) Route {
	return Route{http.MethodPost, request.LevelOf(op), func(w http.ResponseWriter, r *http.Request) error {
		var body requestJSON
		if err := readJSON(w, r, &body); err != nil {
			return err
		}
		if op == window.Settle && body.Cost == nil {
			return request.Invalid("settle needs the true cost")
		} else if (op == window.Block || op == window.Override) && body.ForMS == nil {
			return request.Invalid(op.String() + " needs for_ms: how long it lasts, or 0 to end it")
		}
		d, err := request.Do(r.Context(), a.Limiter, op, body.request())
		if err != nil {
			return err
		}
		status := http.StatusOK
		if op == window.Renew {
			status = verdictStatus(w, d)
		}
		return WriteJSON(w, status, asJSON(d))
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
