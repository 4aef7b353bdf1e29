package request

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

// A FullLimiter has every call.
type FullLimiter interface {
	ringfence.Limiter
	ringfence.Admin
}

// AdminOf is for a Limiter that may be a user's own. If that is no Admin, every call fails.
func AdminOf(l ringfence.Limiter) ringfence.Admin {
	if admin, ok := l.(ringfence.Admin); ok {
		return admin
	}
	return noAdmin{func(context.Context, window.Op, ringfence.Request) (ringfence.Decision, error) {
		return ringfence.Decision{}, errNoAdmin
	}}
}

var errNoAdmin = Invalid("this Limiter is no ringfence.Admin")

type noAdmin struct{ Singles }

func (noAdmin) Usage(context.Context, ringfence.Request) (ringfence.Usage, error) {
	return ringfence.Usage{}, errNoAdmin
}

func (noAdmin) Exceptions(context.Context, ringfence.Request) (ringfence.Exceptions, error) {
	return ringfence.Exceptions{}, errNoAdmin
}
