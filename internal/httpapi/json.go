package httpapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

type requestJSON struct {
	Rule    string      `json:"rule"`
	Key     string      `json:"key"`
	Cost    *whole      `json:"cost"`
	Limits  []limitJSON `json:"limits"`
	Lease   string      `json:"lease"`
	Shadow  bool        `json:"shadow"`
	Reserve bool        `json:"reserve"`
	Receipt string      `json:"receipt"`
	ForMS   *whole      `json:"for_ms"`
}

func (r requestJSON) request() ringfence.Request {
	req := ringfence.Request{Rule: r.Rule, Key: r.Key, Lease: r.Lease, Shadow: r.Shadow, Reserve: r.Reserve, Receipt: r.Receipt}
	if r.ForMS != nil {
		req.For = r.ForMS.milliseconds()
	}
	if r.Cost != nil {
		req.Cost = request.ExplicitCost(int64(*r.Cost))
	}
	for _, l := range r.Limits {
		req.Limits = append(req.Limits, ringfence.Limit(l))
	}
	return req
}

// A whole number may be written 12, 12.0 or 1.2e1: many languages send every number as a float.
type whole int64

// milliseconds keeps an absurd number out of bounds, where it would wrap round.
func (w whole) milliseconds() time.Duration {
	return time.Duration(min(max(int64(w), -1), ringfence.MaxWindow.Milliseconds()+1)) * time.Millisecond
}

func (w *whole) UnmarshalJSON(data []byte) error {
	text := string(data)
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil && text != "null" {
		// The bounds keep absurd numbers away from the exact arithmetic.
		_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
		var exact big.Rat
		if len(text) <= 40 && len(exponent) <= 3 {
			if _, ok := exact.SetString(text); ok && exact.IsInt() && exact.Num().IsInt64() {
				n, err = exact.Num().Int64(), nil
			}
		}
		if err != nil {
			return &json.UnmarshalTypeError{Value: text, Type: reflect.TypeFor[int64]()}
		}
	}
	*w = whole(n)
	return nil
}

// A limitJSON has the two forms that a limit has in the rules file.
type limitJSON ringfence.Limit

func (l *limitJSON) UnmarshalJSON(data []byte) (err error) {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*(*ringfence.Limit)(l), err = ringfence.ParseLimit(text)
		return err
	}
	var fields struct {
		Name     string `json:"name"`
		Spelled  string `json:"limit"`
		FromDay  *whole `json:"from_day"`
		Count    whole  `json:"count"`
		Window   span   `json:"window"`
		Burst    *whole `json:"burst"`
		Buckets  whole  `json:"buckets"`
		Per      string `json:"per"`
		Zone     string `json:"zone"`
		InFlight whole  `json:"in_flight"`
		Lease    span   `json:"lease"`
	}
	if err := decodeStrictly(data, &fields); err != nil {
		return fmt.Errorf("limits: %w", err)
	}
	if fields.Burst != nil && *fields.Burst < 1 {
		return errors.New("limits: burst must be 1 or more")
	}
	*(*ringfence.Limit)(l), err = request.LimitFields{
		Name: fields.Name, Spelled: fields.Spelled, FromDay: (*int64)(fields.FromDay), Burst: int64(*cmp.Or(fields.Burst, new(whole))),
		Count: int64(fields.Count), Buckets: int64(fields.Buckets), InFlight: int64(fields.InFlight),
		Window: time.Duration(fields.Window), Lease: time.Duration(fields.Lease), Per: fields.Per, Zone: fields.Zone,
	}.Limit()
	return err
}

type span time.Duration

func (s *span) UnmarshalText(text []byte) (err error) {
	if len(text) > 0 {
		*(*time.Duration)(s), err = ringfence.ParseWindow(string(text))
	}
	return err
}

type decisionJSON struct {
	Allowed      bool            `json:"allowed"`
	Limit        int64           `json:"limit"`
	WindowMS     int64           `json:"window_ms"`
	Remaining    int64           `json:"remaining"`
	RetryAfterMS int64           `json:"retry_after_ms"`
	ResetAfterMS int64           `json:"reset_after_ms"`
	Degraded     bool            `json:"degraded"`
	Cause        ringfence.Cause `json:"cause,omitempty"`
	WouldDeny    bool            `json:"would_deny,omitempty"`
	Shadow       bool            `json:"shadow,omitempty"`
	InFlight     bool            `json:"in_flight,omitempty"`
	Lease        string          `json:"lease,omitempty"`
	LeaseMS      int64           `json:"lease_ms,omitempty"`
	Receipt      string          `json:"receipt,omitempty"`
	LimitName    string          `json:"limit_name,omitempty"`
	Blocked      bool            `json:"blocked,omitempty"`
	*errorJSON
}

func asJSON(d ringfence.Decision) decisionJSON {
	return decisionJSON{
		Allowed: d.Allowed, Limit: d.Limit, WindowMS: d.Window.Milliseconds(), Remaining: d.Remaining,
		RetryAfterMS: request.RoundUp(d.RetryAfter, time.Millisecond), ResetAfterMS: request.RoundUp(d.ResetAfter, time.Millisecond),
		Degraded: d.Degraded, Cause: d.Cause, WouldDeny: d.WouldDeny, Shadow: d.Shadow,
		InFlight: d.InFlight, Lease: d.Lease, LeaseMS: d.LeaseFor.Milliseconds(), Receipt: d.Receipt,
		LimitName: d.LimitName, Blocked: d.Blocked,
	}
}
