package window_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

func replay(t require.TestingT, into *window.Table, then window.Micros, entries []byte) {
	for r := wire.NewReader(entries); r.More(); {
		require.NoError(t, into.Replay(then, r.Field().Bytes))
	}
}

// The journaled table is owner and backup in turn, and snapshots run between its changes.
func TestReplayDecidesAsTheTableWould(t *testing.T) {
	ops := []window.Op{window.Take, window.Take, window.Take, window.Record, window.Settle, window.Release, window.Refund, window.Reset, window.Pause}
	rapid.Check(t, func(t *rapid.T) {
		var journal window.Journal
		kept, other, now, term := authored(1, true), authored(2, true), start, uint32(2)
		kept.WriteTo(&journal, 1)
		owner, backup, limits, receipt := kept, other, everyKind()[:1], ""
		replayed, fromSnapshot, at := authored(0, true), (*window.Table)(nil), window.Position(0)
		for range rapid.IntRange(1, 200).Draw(t, "steps") {
			now += rapid.SampledFrom([]window.Micros{0, 0, 1, 300, 2000, 11000}).Draw(t, "pause") * ms
			journal.Now, journal.Entries = now, nil
			q := &window.Query{
				Op: rapid.SampledFrom(ops).Draw(t, "op"), Rule: "r", Key: fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "key")), Limits: limits,
				Cost: rapid.Int64Range(0, 5).Draw(t, "cost"), Reserve: rapid.Bool().Draw(t, "reserve"), Receipt: receipt, For: window.Second,
			}
			snapshotEnded := false
			switch rapid.IntRange(0, 15).Draw(t, "event") {
			case 4:
				limits = rapid.SliceOfNDistinct(rapid.SampledFrom(everyKind()), 1, 4, rapid.ID).Draw(t, "limits")
			case 5:
				owner, backup, term = backup, owner, term+1
				owner.SetAuthor(window.Author{Branch: 7, Term: term, Whole: true})
			case 6:
				kept.Clear()
				copyAll(t, other, kept, now, now, 100)
			case 7:
				kept.Sweep(now, 1)
			case 8, 9, 10:
				fromSnapshot = cmp.Or(fromSnapshot, authored(0, true))
				at = kept.Snapshot(at, 1)
				snapshotEnded = at == 0
			default:
				receipt = commit(t, owner, backup, now, q).Receipt
			}
			if replay(t, replayed, now, journal.Entries); fromSnapshot != nil {
				replay(t, fromSnapshot, now, journal.Entries)
			}
			if snapshotEnded {
				replayed, fromSnapshot = fromSnapshot, nil
			}
			peek := q.AsPeek()
			require.Equal(t, kept.Apply(now, &peek, nil), replayed.Apply(now, &peek, nil))
		}
	})
}
