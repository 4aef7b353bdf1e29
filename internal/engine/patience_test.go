package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// silentBackup answers peeks, and keeps a charge waiting for as long as it may.
type silentBackup struct{}

func (silentBackup) Usable() error { return nil }

func (silentBackup) Decide(ctx context.Context, c *engine.Call) error {
	if deadline, _ := ctx.Deadline(); c.Query.Op == window.Take {
		time.Sleep(request.PatienceOf(ctx, deadline))
	}
	if c.Allowed, c.Cause = true, ""; c.Query.Op == window.Take {
		c.Cause = ringfence.CauseTimeout
	}
	return nil
}

func TestSeveralChargesLeaveTimeForTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine, err := engine.NewEngine(nil, nil, nil, silentBackup{})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err = engine.All(ctx, []ringfence.Request{limited("a", "1/s"), limited("b", "1/s"), limited("c", "1/s"), limited("d", "1/s")})
		require.NoError(t, err)
		assert.Equal(t, 20*time.Millisecond, time.Since(began))
	})
}

func (s silentBackup) DecideAll(ctx context.Context, calls []*engine.Call) {
	request.Together(len(calls), func(i int) { _ = s.Decide(ctx, calls[i]) })
}

func (silentBackup) HasCredit(*engine.Call) bool { return false }

func (silentBackup) List(context.Context, string, string) ([]window.Exception, bool, error) {
	return nil, false, nil
}
