package apiconv

import (
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/request"
)

func limit(l *limiterv1.Limit) (ringfence.Limit, error) {
	fields := request.LimitFields{
		Name: l.GetName(), Count: l.GetCount(), Window: l.GetWindow().AsDuration(), Burst: l.GetBurst(), Buckets: int64(l.GetBuckets()), Per: l.GetPer(), Zone: l.GetZone(),
	}
	if l.GetInFlight() {
		fields.InFlight, fields.Lease, fields.Count, fields.Window = fields.Count, fields.Window, 0, 0
	}
	if l != nil && l.FromDay != nil {
		fields.FromDay = new(int64(l.GetFromDay()))
	}
	converted, err := fields.Limit()
	if err != nil {
		return converted, request.Invalid(err.Error())
	}
	return converted, nil
}

func limits(in []*limiterv1.Limit) (converted []ringfence.Limit, err error) {
	if len(in) > ringfence.MaxLimits {
		return nil, request.Invalid(fmt.Sprintf("%d limits on one key; the most is %d", len(in), ringfence.MaxLimits))
	}
	for _, l := range in {
		one, err := limit(l)
		if err != nil {
			return nil, err
		}
		converted = append(converted, one)
	}
	return converted, nil
}

func limitProto(l ringfence.Limit) *limiterv1.Limit {
	out := &limiterv1.Limit{Name: l.Name, Count: l.Count, Burst: l.Burst, Buckets: int32(l.Buckets), InFlight: l.InFlight}
	if setDuration(&out.Window, l.Window); l.Per != 0 {
		out.Per = l.Per.String()
	}
	if l.Zone != nil && l.Zone != time.UTC {
		out.Zone = l.Zone.String()
	}
	if l.FromDay != 0 {
		out.FromDay = new(int32(l.FromDay))
	}
	return out
}
