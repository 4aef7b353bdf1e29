// Package apiconv converts values and errors to and from the public proto.
package apiconv

import (
	"math"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/calls"
	"github.com/ringfence-go/ringfence/window"
)

// Ops pairs each single call of a stream with what it does.
func Ops() map[limiterv1.Call_Op]window.Op {
	return map[limiterv1.Call_Op]window.Op{
		limiterv1.Call_OP_ALLOW: window.Take, limiterv1.Call_OP_PEEK: window.Peek, limiterv1.Call_OP_RECORD: window.Record,
		limiterv1.Call_OP_REFUND: window.Refund, limiterv1.Call_OP_RESET: window.Reset,
		limiterv1.Call_OP_RELEASE: window.Release, limiterv1.Call_OP_RENEW: window.Renew,
	}
}

// Duration leaves zero out, which saves most calls an allocation.
func Duration(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// Requests converts requests from the wire.
func Requests(in ...*limiterv1.Request) ([]ringfence.Request, error) {
	reqs := make([]ringfence.Request, len(in))
	for i, r := range in {
		reqs[i] = ringfence.Request{Rule: r.GetRule(), Key: r.GetKey() + string(r.GetRawKey()), Cost: r.GetCost(), Lease: r.GetLease(), Shadow: r.GetShadow()}
		if len(r.GetLimits()) > ringfence.MaxLimits {
			return nil, calls.Invalid(ringfence.ValidateLimits(make([]ringfence.Limit, len(r.GetLimits()))).Error())
		}
		for _, l := range r.GetLimits() {
			limit := ringfence.Limit{Count: l.GetCount(), Window: l.GetWindow().AsDuration(), Buckets: int(l.GetBuckets()), InFlight: l.GetInFlight()}
			if err := SetCalendar(&limit, l.GetPer(), l.GetZone()); err != nil {
				return nil, calls.Invalid(err.Error())
			}
			reqs[i].Limits = append(reqs[i].Limits, limit)
		}
	}
	return reqs, nil
}

// SetCalendar reads a limit's period and zone, either of which may be empty.
func SetCalendar(l *ringfence.Limit, per, zone string) (err error) {
	if per != "" {
		l.Per, err = ringfence.ParsePeriod(per)
	}
	if zone != "" && err == nil {
		l.Zone, err = ringfence.ParseZone(zone)
	}
	return err
}

// RequestProto converts a request that has passed calls.Check.
func RequestProto(req *ringfence.Request) *limiterv1.Request {
	out := &limiterv1.Request{Rule: req.Rule, Key: req.Key, Cost: req.Cost, Lease: req.Lease, Shadow: req.Shadow}
	if !utf8.ValidString(req.Key) {
		out.Key, out.RawKey = "", []byte(req.Key)
	}
	for _, l := range req.Limits {
		limit := &limiterv1.Limit{Count: l.Count, Window: Duration(l.Window), Buckets: int32(min(l.Buckets, math.MaxInt32)), InFlight: l.InFlight}
		if l.Per != 0 {
			limit.Per, limit.Zone = l.Per.String(), l.Zone.String()
		}
		out.Limits = append(out.Limits, limit)
	}
	return out
}

// DecisionsProto converts decisions for the wire.
func DecisionsProto(ds ...ringfence.Decision) []*limiterv1.Decision {
	out := make([]*limiterv1.Decision, len(ds))
	for i, d := range ds {
		out[i] = &limiterv1.Decision{
			Allowed: d.Allowed, Limit: d.Limit, Window: Duration(d.Window), Remaining: d.Remaining,
			RetryAfter: Duration(d.RetryAfter), ResetAfter: Duration(d.ResetAfter),
			Degraded: d.Degraded, Shadow: d.Shadow, WouldDeny: d.WouldDeny,
			InFlight: d.InFlight, Lease: d.Lease, LeaseFor: Duration(d.LeaseFor),
		}
	}
	return out
}

// Decision converts a decision from the wire.
func Decision(d *limiterv1.Decision) ringfence.Decision {
	return ringfence.Decision{
		Allowed: d.GetAllowed(), Limit: d.GetLimit(), Window: d.GetWindow().AsDuration(), Remaining: d.GetRemaining(),
		RetryAfter: d.GetRetryAfter().AsDuration(), ResetAfter: d.GetResetAfter().AsDuration(),
		Degraded: d.GetDegraded(), Shadow: d.GetShadow(), WouldDeny: d.GetWouldDeny(),
		InFlight: d.GetInFlight(), Lease: d.GetLease(), LeaseFor: d.GetLeaseFor().AsDuration(),
	}
}
