package envoy

import (
	"fmt"
	"math"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/request"
)

type descriptorStatus = ratelimitv3.RateLimitResponse_DescriptorStatus

func saturate(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }

func (c *check) status() *descriptorStatus {
	s := &descriptorStatus{Code: ratelimitv3.RateLimitResponse_OK}
	switch {
	case c == nil:
		return s
	case c.unlimited:
		s.LimitRemaining = math.MaxUint32
		return s
	case !c.over:
		s.LimitRemaining = saturate(c.remaining)
	case !c.shadow:
		s.Code = ratelimitv3.RateLimitResponse_OVER_LIMIT
	}
	s.CurrentLimit = &ratelimitv3.RateLimitResponse_RateLimit{Name: c.name, RequestsPerUnit: saturate(c.count), Unit: c.unit}
	if c.multiplier > 1 {
		s.CurrentLimit.UnitMultiplier = wrapperspb.UInt32(saturate(c.multiplier))
	}
	s.DurationUntilReset = &durationpb.Duration{Seconds: max(1, request.RoundUp(c.wait, time.Second))}
	return s
}

func (o Options) respond(req *ratelimitv3.RateLimitRequest, checks []*check, refused bool) *ratelimitv3.RateLimitResponse {
	res := &ratelimitv3.RateLimitResponse{OverallCode: ratelimitv3.RateLimitResponse_OK}
	if refused && !o.Shadow {
		res.OverallCode = ratelimitv3.RateLimitResponse_OVER_LIMIT
	}
	var described *descriptorStatus // the last ordinary one that is over, else the first with least left
	passed := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for _, c := range checks {
		s := c.status()
		if res.Statuses = append(res.Statuses, s); s.GetCurrentLimit() == nil {
			continue
		}
		over := s.GetCode() == ratelimitv3.RateLimitResponse_OVER_LIMIT
		if described == nil || s.GetLimitRemaining() < described.GetLimitRemaining() || over && !c.isQuota {
			described = s
		}
		if !over && o.DynamicMetadata {
			merge(passed, c.metadata)
		}
	}
	if len(o.Headers) > 0 && described != nil {
		for i, value := range []int64{int64(described.GetCurrentLimit().GetRequestsPerUnit()), int64(described.GetLimitRemaining()), described.GetDurationUntilReset().GetSeconds()} {
			res.ResponseHeadersToAdd = append(res.ResponseHeadersToAdd, &corev3.HeaderValue{Key: o.Headers[i], Value: fmt.Sprint(value)})
		}
	}
	if cause := doubtfulDenial(checks); cause != "" && refused && !o.Shadow {
		res.ResponseHeadersToAdd = append(res.ResponseHeadersToAdd, &corev3.HeaderValue{Key: guard.DegradedHeader, Value: string(cause)})
	}
	if o.DynamicMetadata {
		res.DynamicMetadata = describe(req, passed)
	}
	return res
}

func doubtfulDenial(checks []*check) ringfence.Cause {
	var denials ringfence.Decisions
	for _, c := range checks {
		if c != nil && c.refuses() {
			denials = append(denials, ringfence.Decision{Degraded: c.cause != "", Cause: c.cause})
		}
	}
	return guard.DoubtfulDenial(denials)
}

// merge keeps the first value of each field, and copies so that the configuration
// is never written to.
func merge(into, from *structpb.Struct) {
	for name, value := range from.GetFields() {
		if earlier, taken := into.GetFields()[name]; !taken {
			into.Fields[name] = proto.CloneOf(value)
		} else if nested := earlier.GetStructValue(); len(nested.GetFields()) > 0 {
			merge(nested, value.GetStructValue())
		}
	}
}

func describe(req *ratelimitv3.RateLimitRequest, passed *structpb.Struct) *structpb.Struct {
	type fields = map[string]*structpb.Value
	var descriptors structpb.ListValue
	for _, d := range req.GetDescriptors() {
		var entries structpb.ListValue
		for _, e := range d.GetEntries() {
			entries.Values = append(entries.Values, structpb.NewStringValue(e.GetKey()+"="+e.GetValue()))
		}
		one := fields{"entries": structpb.NewListValue(&entries)}
		if d.GetLimit() != nil {
			one["limit"] = structpb.NewStringValue(d.GetLimit().String())
		}
		if d.GetHitsAddend() != nil {
			one["hitsAddend"] = structpb.NewNumberValue(float64(d.GetHitsAddend().GetValue()))
		}
		descriptors.Values = append(descriptors.Values, structpb.NewStructValue(&structpb.Struct{Fields: one}))
	}
	all := fields{"domain": structpb.NewStringValue(req.GetDomain()), "descriptors": structpb.NewListValue(&descriptors)}
	if req.GetHitsAddend() != 0 {
		all["hitsAddend"] = structpb.NewNumberValue(float64(req.GetHitsAddend()))
	}
	if len(passed.GetFields()) > 0 {
		all["metadata"] = structpb.NewStructValue(passed)
	}
	return &structpb.Struct{Fields: all}
}
