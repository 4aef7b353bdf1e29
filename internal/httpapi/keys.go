package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Usage is the answer of /v1/usage.
type Usage struct {
	Limits          []LimitUsage    `json:"limits"`
	BlockedForMS    int64           `json:"blocked_for_ms"`
	OverriddenForMS int64           `json:"overridden_for_ms"`
	Degraded        bool            `json:"degraded"`
	Cause           ringfence.Cause `json:"cause,omitempty"`
}

// LimitUsage is one limit of a Usage.
type LimitUsage struct {
	Name         string `json:"name,omitempty"`
	Spelled      string `json:"spelled"`
	Limit        int64  `json:"limit"`
	WindowMS     int64  `json:"window_ms"`
	Used         int64  `json:"used"`
	Remaining    int64  `json:"remaining"`
	ResetAfterMS int64  `json:"reset_after_ms"`
}

func milliseconds(d time.Duration) int64 { return request.RoundUp(d, time.Millisecond) }

func usageJSON(u ringfence.Usage) Usage {
	out := Usage{Limits: []LimitUsage{}, BlockedForMS: milliseconds(u.BlockedFor), OverriddenForMS: milliseconds(u.OverriddenFor), Degraded: u.Degraded, Cause: u.Cause}
	for _, l := range u.Limits {
		out.Limits = append(out.Limits, LimitUsage{l.Limit.Name, l.Limit.String(), l.Capacity, l.Window.Milliseconds(), l.Used, l.Remaining, milliseconds(l.ResetAfter)})
	}
	return out
}

func (a *API) usage(w http.ResponseWriter, r *http.Request) error {
	var body requestJSON
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	u, err := request.AdminOf(a.Limiter).Usage(r.Context(), body.request())
	if err != nil {
		return err
	}
	return WriteJSON(w, http.StatusOK, usageJSON(u))
}

// Exceptions is the answer of /v1/exceptions.
type Exceptions struct {
	Exceptions []Exception `json:"exceptions"`
	More       bool        `json:"more"`
}

// An Exception is of the kind "override", with limits, or "block".
type Exception struct {
	Kind   string   `json:"kind"`
	Rule   string   `json:"rule"`
	Key    string   `json:"key"`
	Limits []string `json:"limits,omitempty"`
	LeftMS int64    `json:"left_ms"`
}

func (a *API) exceptions(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Rule   string `json:"rule"`
		Prefix string `json:"key_prefix"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	all, err := request.AdminOf(a.Limiter).Exceptions(r.Context(), ringfence.Request{Rule: body.Rule, Key: body.Prefix})
	if err != nil {
		return err
	}
	answer := Exceptions{Exceptions: []Exception{}, More: all.More}
	for _, e := range all.List {
		out := Exception{Kind: "block", Rule: e.Rule, Key: e.Key, LeftMS: milliseconds(e.Left)}
		for _, l := range e.Limits {
			out.Kind, out.Limits = "override", append(out.Limits, l.String())
		}
		answer.Exceptions = append(answer.Exceptions, out)
	}
	return WriteJSON(w, http.StatusOK, answer)
}

// Holders are the nodes that have a key.
type Holders struct {
	Owner  string `json:"owner"`
	Backup string `json:"backup"`
}

func (a *API) holders(rule, key string) (h Holders) {
	for _, declared := range a.Cluster.Rules().Declared {
		if declared.Name == rule && declared.Local {
			return Holders{Owner: a.Cluster.Status().Name}
		}
	}
	h.Owner, h.Backup = a.Cluster.Holders(rule, key)
	return h
}

func (a *API) lookUp(w http.ResponseWriter, r *http.Request) error {
	var body requestJSON
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	d, err := a.Limiter.Peek(r.Context(), body.request())
	if err != nil {
		return err
	}
	return WriteJSON(w, http.StatusOK, struct {
		decisionJSON
		Holders
	}{asJSON(d), a.holders(body.Rule, body.Key)})
}

// KeyReport is the answer of /v1/key.
type KeyReport struct {
	Rules []RuleUsage `json:"rules"`
}

// RuleUsage is where a key stands under one rule.
type RuleUsage struct {
	Rule string `json:"rule"`
	Usage
	Holders
}

// acrossRules has every declared rule, those under which the key has used anything first.
func (a *API) acrossRules(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Key string `json:"key"`
	}
	if err := cmp.Or(readJSON(w, r, &body), request.Check(&ringfence.Request{Key: body.Key})); err != nil {
		return err
	}
	var inUse, idle []RuleUsage
	for rules := range slices.Chunk(a.Cluster.Rules().Declared, ringfence.MaxBatch) {
		usages, errs := make([]ringfence.Usage, len(rules)), make([]error, len(rules))
		request.Together(len(rules), func(i int) {
			usages[i], errs[i] = request.AdminOf(a.Limiter).Usage(r.Context(), ringfence.Request{Rule: rules[i].Name, Key: body.Key})
		})
		for i, u := range usages {
			switch row := (RuleUsage{rules[i].Name, usageJSON(u), a.holders(rules[i].Name, body.Key)}); {
			case errors.Is(errs[i], ringfence.ErrUnknownRule): // it has just gone
			case errs[i] != nil:
				return errs[i]
			case u.BlockedFor+u.OverriddenFor > 0 || slices.ContainsFunc(u.Limits, func(l ringfence.LimitUsage) bool { return l.Used > 0 }):
				inUse = append(inUse, row)
			default:
				idle = append(idle, row)
			}
		}
	}
	return WriteJSON(w, http.StatusOK, KeyReport{append(append([]RuleUsage{}, inUse...), idle...)})
}
