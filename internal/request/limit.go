package request

import (
	"errors"
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence"
)

// LimitFields are a limit as a map, which is the same in a rules file, in JSON and in gRPC.
type LimitFields struct {
	Count, Burst, Buckets, InFlight int64
	Window, Lease                   time.Duration
	Name                            string
	// Spelled is the whole limit as ParseLimit reads it, in place of the other fields but the name.
	Spelled   string
	FromDay   *int64
	Per, Zone string
}

// Limit checks only that the fields go together. ringfence.Limit's Validate checks their values.
func (f LimitFields) Limit() (l ringfence.Limit, err error) {
	if f.Spelled != "" {
		if f != (LimitFields{Name: f.Name, Spelled: f.Spelled}) {
			return l, errors.New("a limit that is spelled out goes with a name only")
		}
		l, err = ringfence.ParseLimit(f.Spelled)
		l.Name = f.Name
		return l, err
	}
	l = ringfence.Limit{Name: f.Name, Count: f.Count, Window: f.Window, Burst: f.Burst, Buckets: int(min(f.Buckets, ringfence.MaxBuckets+1))}
	switch {
	case f.InFlight != 0 && f.Count == 0 && f.Window == 0:
		l.Count, l.Window, l.InFlight = f.InFlight, f.Lease, true
	case f.InFlight != 0 || f.Lease != 0:
		return l, errors.New("a limit on calls in flight has in_flight and perhaps lease, and no count or window")
	case f.Count == 0 || f.Window == 0 && f.Per == "":
		return l, errors.New("a limit needs a count and a window, both above zero")
	}
	if f.FromDay != nil {
		if l.FromDay = int(*f.FromDay); *f.FromDay < 1 || *f.FromDay > 31 {
			return l, fmt.Errorf("from_day %d is not between 1 and 31", *f.FromDay)
		}
	}
	if f.Per != "" {
		l.Per, err = ringfence.ParsePeriod(f.Per)
	}
	if f.Zone != "" && err == nil {
		l.Zone, err = ringfence.ParseZone(f.Zone)
	}
	return l, err
}
