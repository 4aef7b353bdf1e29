// Package apiconv converts values and errors to and from the public proto.
package apiconv

import (
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// MaxRequestBytes is the largest body or message that limiterd reads.
const MaxRequestBytes = 256 << 10

// Ops pairs each single call of a stream with what it does.
func Ops() map[limiterv1.Call_Op]window.Op {
	return map[limiterv1.Call_Op]window.Op{
		limiterv1.Call_OP_ALLOW: window.Take, limiterv1.Call_OP_PEEK: window.Peek, limiterv1.Call_OP_RECORD: window.Record,
		limiterv1.Call_OP_REFUND: window.Refund, limiterv1.Call_OP_RESET: window.Reset,
		limiterv1.Call_OP_RELEASE: window.Release, limiterv1.Call_OP_RENEW: window.Renew,
		limiterv1.Call_OP_SETTLE: window.Settle, limiterv1.Call_OP_PAUSE: window.Pause,
		limiterv1.Call_OP_USAGE: window.Usage, limiterv1.Call_OP_EXCEPTIONS: window.List,
		limiterv1.Call_OP_OVERRIDE: window.Override, limiterv1.Call_OP_BLOCK: window.Block,
	}
}

// setDuration reuses a message, and leaves zero out.
func setDuration(field **durationpb.Duration, d time.Duration) {
	if d == 0 {
		*field = nil
		return
	} else if *field == nil {
		*field = &durationpb.Duration{}
	}
	(*field).Seconds, (*field).Nanos = int64(d/time.Second), int32(d%time.Second)
}

// Request converts a request from the wire.
func Request(in *limiterv1.Request) (ringfence.Request, error) {
	req := ringfence.Request{
		Rule: in.GetRule(), Key: in.GetKey() + string(in.GetRawKey()), Cost: max(in.GetCost(), ringfence.Free+1), Shadow: in.GetShadow(),
		Reserve: in.GetReserve(), Receipt: in.GetReceipt(), Lease: in.GetLease(), For: in.GetLastsFor().AsDuration(),
	}
	if in.GetFree() && req.Cost != 0 {
		return req, request.Invalid("a request has a cost or is free, not both")
	} else if in.GetFree() {
		req.Cost = ringfence.Free
	}
	if in.GetKey() != "" && len(in.GetRawKey()) > 0 {
		return req, request.Invalid("a request has a key or a raw_key, not both")
	}
	var err error
	req.Limits, err = limits(in.GetLimits())
	return req, err
}

// SetRequest converts a request that has passed request.Check, into a message that
// may have been used before.
func SetRequest(out *limiterv1.Request, req *ringfence.Request) {
	*out = limiterv1.Request{Rule: req.Rule, Key: req.Key, Cost: req.Cost, Shadow: req.Shadow, Reserve: req.Reserve, Receipt: req.Receipt, Lease: req.Lease}
	if setDuration(&out.LastsFor, req.For); req.Cost == ringfence.Free {
		out.Cost, out.Free = 0, true
	}
	if !utf8.ValidString(req.Key) {
		out.Key, out.RawKey = "", []byte(req.Key)
	}
	for _, l := range req.Limits {
		out.Limits = append(out.Limits, limitProto(l))
	}
}

// SetDecisions converts decisions for the wire, reusing any messages in out.
func SetDecisions(out []*limiterv1.Decision, ds ...ringfence.Decision) []*limiterv1.Decision {
	out = Resize(out, len(ds))
	for i, o := range out {
		d := &ds[i]
		o.Allowed, o.Limit, o.Remaining, o.Lease, o.Receipt = d.Allowed, d.Limit, d.Remaining, d.Lease, d.Receipt
		o.Degraded, o.Cause, o.Shadow, o.WouldDeny, o.InFlight = d.Degraded, string(d.Cause), d.Shadow, d.WouldDeny, d.InFlight
		o.LimitName, o.Blocked = d.LimitName, d.Blocked
		setDuration(&o.Window, d.Window)
		setDuration(&o.RetryAfter, d.RetryAfter)
		setDuration(&o.ResetAfter, d.ResetAfter)
		setDuration(&o.LeaseFor, d.LeaseFor)
	}
	return out
}

// Resize returns n messages, of which as many as can be were in the list.
func Resize[M any](list []*M, n int) []*M {
	list = slices.Grow(list[:0], n)[:n]
	for i := range list {
		if list[i] == nil {
			list[i] = new(M)
		}
	}
	return list
}

// Decision converts a decision from the wire.
func Decision(d *limiterv1.Decision) ringfence.Decision {
	return ringfence.Decision{
		Allowed: d.GetAllowed(), Limit: d.GetLimit(), Window: d.GetWindow().AsDuration(), Remaining: d.GetRemaining(),
		RetryAfter: d.GetRetryAfter().AsDuration(), ResetAfter: d.GetResetAfter().AsDuration(),
		Degraded: d.GetDegraded(), Cause: ringfence.Cause(d.GetCause()), Shadow: d.GetShadow(), WouldDeny: d.GetWouldDeny(),
		InFlight: d.GetInFlight(), Lease: d.GetLease(), LeaseFor: d.GetLeaseFor().AsDuration(), Receipt: d.GetReceipt(),
		LimitName: d.GetLimitName(), Blocked: d.GetBlocked(),
	}
}
