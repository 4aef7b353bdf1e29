package node

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

func (s *store) Usage(ctx context.Context, req ringfence.Request) (ringfence.Usage, error) {
	return s.engine.Usage(ctx, req)
}

func (s *store) Exceptions(ctx context.Context, req ringfence.Request) (ringfence.Exceptions, error) {
	return s.engine.Exceptions(ctx, req)
}

// List asks the owner of every partition, and this node for its rules of local scope.
func (s *store) List(ctx context.Context, rule, prefix string) (found []window.Exception, more bool, err error) {
	var calls []*engine.Call
	for _, scope := range []*engine.Rule{{}, {Local: true}} {
		for partition := range ring.Partitions {
			calls = append(calls, &engine.Call{Rule: scope, Query: window.ListQuery(partition, rule, prefix)})
		}
	}
	s.DecideAll(ctx, calls)
	for _, c := range calls {
		if c.Err != nil {
			return nil, false, c.Err
		}
		found, more = append(found, window.ReadExceptions(c.Detail)...), more || c.Crowded
	}
	return found, more, nil
}
