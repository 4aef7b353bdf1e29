package apiconv

import (
	"cmp"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
)

// UsageProto converts a usage for the wire.
func UsageProto(u ringfence.Usage) *limiterv1.KeyUsage {
	out := &limiterv1.KeyUsage{Degraded: u.Degraded, Cause: string(u.Cause)}
	setDuration(&out.BlockedFor, u.BlockedFor)
	setDuration(&out.OverriddenFor, u.OverriddenFor)
	for _, l := range u.Limits {
		out.Limits = append(out.Limits, &limiterv1.LimitUsage{
			Limit: limitProto(l.Limit), Capacity: l.Capacity, Window: durationpb.New(l.Window), Used: l.Used, Remaining: l.Remaining, ResetAfter: durationpb.New(l.ResetAfter),
		})
	}
	return out
}

// Usage undoes UsageProto.
func Usage(in *limiterv1.KeyUsage) (u ringfence.Usage, err error) {
	u = ringfence.Usage{BlockedFor: in.GetBlockedFor().AsDuration(), OverriddenFor: in.GetOverriddenFor().AsDuration(), Degraded: in.GetDegraded(), Cause: ringfence.Cause(in.GetCause())}
	for _, l := range in.GetLimits() {
		given, failed := limit(l.GetLimit())
		u.Limits, err = append(u.Limits, ringfence.LimitUsage{
			Limit: given, Capacity: l.GetCapacity(), Window: l.GetWindow().AsDuration(), Used: l.GetUsed(), Remaining: l.GetRemaining(), ResetAfter: l.GetResetAfter().AsDuration(),
		}), cmp.Or(err, failed)
	}
	return u, err
}

// ExceptionsProto converts a list for the wire.
func ExceptionsProto(all ringfence.Exceptions) *limiterv1.ExceptionList {
	out := &limiterv1.ExceptionList{More: all.More}
	for _, e := range all.List {
		one := &limiterv1.Exception{Rule: e.Rule, Key: e.Key, Left: durationpb.New(e.Left)}
		if !utf8.ValidString(e.Key) {
			one.Key, one.RawKey = "", []byte(e.Key)
		}
		for _, l := range e.Limits {
			one.Limits = append(one.Limits, limitProto(l))
		}
		out.Exceptions = append(out.Exceptions, one)
	}
	return out
}

// Exceptions undoes ExceptionsProto.
func Exceptions(in *limiterv1.ExceptionList) (all ringfence.Exceptions, err error) {
	all.More = in.GetMore()
	for _, e := range in.GetExceptions() {
		given, failed := limits(e.GetLimits())
		all.List = append(all.List, ringfence.Exception{Rule: e.GetRule(), Key: e.GetKey() + string(e.GetRawKey()), Limits: given, Left: e.GetLeft().AsDuration()})
		err = cmp.Or(err, failed)
	}
	return all, err
}
