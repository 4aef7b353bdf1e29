package apiconv

import (
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/behalf"
)

// TryProto converts a try, which may be nil.
func TryProto(try *behalf.Try) *limiterv1.Try {
	if try == nil {
		return nil
	}
	out := &limiterv1.Try{Waiter: try.Serial, Leaving: try.Leaving, Claims: Resize([]*limiterv1.Claim(nil), len(try.Claims))}
	setDuration(&out.Age, try.Age)
	for i, claim := range try.Claims {
		out.Claims[i].Ahead = claim.Ahead
		setDuration(&out.Claims[i].Patience, claim.Patience)
	}
	return out
}

// Try undoes TryProto.
func Try(in *limiterv1.Try, room *behalf.Room) *behalf.Try {
	const mostAhead = 1 << 60
	try := &behalf.Try{Room: room, Serial: in.GetWaiter(), Age: max(in.GetAge().AsDuration(), 0), Leaving: in.GetLeaving()}
	for _, claim := range in.GetClaims() {
		try.Claims = append(try.Claims, behalf.Claim{Patience: max(claim.GetPatience().AsDuration(), 0), Ahead: min(max(claim.GetAhead(), 0), mostAhead)})
	}
	return try
}
