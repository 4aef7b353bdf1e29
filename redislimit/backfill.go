package redislimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// backfillBatch is how many logs are on their way to Redis at once.
	backfillBatch = 64
	// refusedFor is how long a log is tried while Redis takes others and refuses that one.
	refusedFor = 60 * window.Second
)

// A backfill takes to Redis what was admitted without it. Each log goes under a number, as
// a remote client's call does, so that it counts once however often it is sent.
type backfill struct {
	store   *store
	client  uint64
	serial  uint64
	pending []unsentLog
}

type unsentLog struct {
	window.Charges
	origin             behalf.Origin
	takenAt, refusedAt window.Micros
}

// send goes on until nothing is left, Redis fails or ctx ends.
func (b *backfill) send(ctx context.Context) {
	for more := true; more && ctx.Err() == nil && !b.store.down.Load(); {
		if len(b.pending) < backfillBatch {
			var charges []window.Charges
			now := b.store.clock()
			charges, more = b.store.memory.takeUnsent(now)
			for _, c := range charges {
				b.serial++
				b.pending = append(b.pending, unsentLog{Charges: c, origin: behalf.Origin{Client: b.client, ID: b.serial}, takenAt: now})
			}
		}
		sent := make([]bool, len(b.pending))
		request.Together(len(b.pending), func(i int) { sent[i] = b.sendLog(ctx, &b.pending[i]) })
		var left []unsentLog
		for i, log := range b.pending {
			if !sent[i] {
				left = append(left, log)
			}
		}
		b.pending, more = left, more && len(left) < len(b.pending)
	}
}

func (b *backfill) sendLog(ctx context.Context, log *unsentLog) (done bool) {
	q, now := log.Query, b.store.clock()
	if l := q.Limits[0]; l.Kind == window.Calendar {
		l.Window = max(1, l.Window-(now-log.takenAt))
		q.Limits = []window.Limit{l}
	}
	var entries strings.Builder
	for _, e := range log.Entries {
		fmt.Fprintf(&entries, "%d:%d ", max(0, now-e.Time), e.Cost)
	}
	q.Receipt = entries.String()
	err := b.store.run(ctx, &q, log.origin).Err()
	if _, refused := errors.AsType[redis.Error](err); !refused || b.store.failure.Load() != nil {
		log.refusedAt = 0
		return err == nil
	}
	log.refusedAt = cmp.Or(log.refusedAt, now)
	return now-log.refusedAt > refusedFor
}
