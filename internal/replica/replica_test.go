package replica_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/replica"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

const a, b, c, asker peer.ID = 1, 2, 3, 9

// holders are the replicas of one partition. Messages are delivered at once, unless dropped.
type holders struct {
	*testing.T
	step     peer.Step
	states   map[peer.ID]*replica.State
	terms    []cluster.Term
	drop     func(kind peer.Kind) bool
	answers  []peer.Result
	seenKind map[peer.Kind]int
}

func start(t *testing.T) *holders {
	h := &holders{T: t, states: map[peer.ID]*replica.State{}, seenKind: map[peer.Kind]int{}, drop: func(peer.Kind) bool { return false }}
	h.step.Now, h.step.Leased = peer.Now{Timers: window.Second, Windows: window.Second}, true
	for _, id := range []peer.ID{a, b, c} {
		h.states[id] = replica.New(replica.Config{Self: id, Held: window.NewTable(uint32(id) << 20), Budget: budget.New(1 << 30)}, cluster.Past{}, nil, 0)
	}
	h.enter(a, b, a, b, c)
	return h
}

// enter starts a term among the live nodes. The others do not hear of it.
func (h *holders) enter(owner, backup peer.ID, live ...peer.ID) {
	h.terms = append(h.terms, cluster.Term{Since: uint64(len(h.terms) + 1), Owner: owner, Backup: backup})
	epoch := &cluster.Epoch{Mark: cluster.Mark{Number: uint64(len(h.terms))}, Terms: [][]cluster.Term{slices.Clone(h.terms)}}
	for _, id := range live {
		s := &cluster.Standing{Epoch: epoch, Live: map[peer.ID]bool{}}
		for _, other := range live {
			s.Live[other] = other != id
		}
		h.states[id].SetStanding(&h.step, s)
		h.deliver(id)
	}
}

func (h *holders) deliver(from peer.ID) {
	var sent []func()
	for to, message, ok := h.step.Next(); ok; to, message, ok = h.step.Next() {
		message := slices.Clone(message)
		sent = append(sent, func() { h.receive(from, to, message) })
	}
	for _, arrive := range sent {
		arrive()
	}
}

func (h *holders) receive(from, to peer.ID, message []byte) {
	r := wire.NewReader(message)
	kind := peer.ReadHeader(&r).Kind
	switch h.seenKind[kind]++; {
	case h.drop(kind):
	case to == asker:
		var res peer.Result
		r.Fixed()
		r.Uint()
		require.NoError(h, res.Decode(r.Bytes()))
		h.answers = append(h.answers, res)
	default:
		require.NoError(h, h.states[to].Receive(&h.step, from, message))
		h.deliver(to)
	}
}

// ask makes a call in a term, and returns what remains of 10, or -1 if no answer came.
func (h *holders) ask(term int, id uint64, repeated bool) (remaining int64, cause peer.Cause) {
	out := h.step.Begin(peer.Header{Kind: peer.Call, Stamp: peer.Stamp{Since: uint32(term)}})
	(&peer.Ticket{Caller: asker, ID: id, Life: window.Second}).Append(out)
	peer.Order{Repeated: repeated}.Append(out)
	query := out.Open()
	(&window.Query{Rule: "r", Key: "k", Cost: 1, Limits: []window.Limit{{Count: 10, Window: 60 * window.Second}}}).Append(out)
	out.Close(query)
	h.step.Send(h.terms[term-1].Owner)
	h.answers = []peer.Result{{Verdict: window.Verdict{Remaining: -1}}}
	h.deliver(asker)
	last := h.answers[len(h.answers)-1]
	return last.Remaining, last.Cause
}

func (h *holders) left(term int, id uint64, repeated bool) int64 {
	remaining, cause := h.ask(term, id, repeated)
	assert.Equal(h, peer.Exact, cause)
	return remaining
}

func TestOnlyTheBackupAnswersAndARepeatIsChargedOnce(t *testing.T) {
	h := start(t)
	h.drop = func(kind peer.Kind) bool { return kind == peer.Copy }
	assert.EqualValues(t, -1, h.left(1, 1, false))
	h.drop = func(peer.Kind) bool { return false }
	assert.EqualValues(t, 8, h.left(1, 2, false))
	assert.Equal(t, 1, h.seenKind[peer.Behind], "the backup asked for what it had missed")
	assert.EqualValues(t, 9, h.left(1, 1, true))
	assert.EqualValues(t, 7, h.left(1, 3, false))
}

func TestSuccessorKeepsTheCountAndFencesTheOldOwner(t *testing.T) {
	h := start(t)
	assert.EqualValues(t, 9, h.left(1, 1, false))
	h.enter(b, c, b, c)
	assert.EqualValues(t, -1, h.left(1, 2, false), "the old owner can commit nothing")
	assert.EqualValues(t, 9, h.left(2, 1, true))
	assert.EqualValues(t, 8, h.left(2, 3, false))
	assert.False(t, h.states[c].Recovering())
}

func TestOwnerWithoutALeaseWaitsForOne(t *testing.T) {
	h := start(t)
	h.step.Leased = false
	assert.EqualValues(t, -1, h.left(1, 1, false))
	h.step.Leased = true
	h.states[a].Tick(&h.step)
	h.deliver(a)
	assert.Len(t, h.answers, 2)
}

func TestLossIsMarkedUntilAHolderReturns(t *testing.T) {
	h := start(t)
	h.left(1, 1, false)
	h.enter(c, 0, c)
	remaining, cause := h.ask(2, 2, false)
	assert.Equal(t, []int64{9, int64(peer.Lost)}, []int64{remaining, int64(cause)})
	h.enter(c, a, a, c)
	assert.EqualValues(t, 7, h.left(3, 3, false))
}
