package redislimit

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// backfillBatch is how many logs are on their way to Redis at once.
const backfillBatch = 64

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
	origin behalf.Origin
}

// send goes on until nothing is left, Redis fails or ctx ends.
func (b *backfill) send(ctx context.Context) {
	for more := true; more && ctx.Err() == nil && !b.store.down.Load(); {
		if len(b.pending) == 0 {
			var charges []window.Charges
			charges, more = b.store.memory.takeUnsent(b.store.clock())
			for _, c := range charges {
				b.serial++
				b.pending = append(b.pending, unsentLog{c, behalf.Origin{Client: b.client, ID: b.serial}})
			}
		}
		sent := make([]bool, len(b.pending))
		request.Together(len(b.pending), func(i int) { sent[i] = b.sendLog(ctx, &b.pending[i]) })
		var left []unsentLog
		for i, log := range b.pending {
			if !sent[i] {
				left, more = append(left, log), false
			}
		}
		b.pending = left
	}
}

// sendLog gives up on a key that Redis cannot read, which would hold up all others.
func (b *backfill) sendLog(ctx context.Context, log *unsentLog) (done bool) {
	q, now := log.Query, b.store.clock()
	var entries strings.Builder
	for _, e := range log.Entries {
		fmt.Fprintf(&entries, "%d:%d ", max(0, now-e.Time), e.Cost)
	}
	q.Receipt = entries.String()
	err := b.store.run(ctx, &q, log.origin).Err()
	return err == nil || redis.HasErrorPrefix(err, "WRONGTYPE")
}
