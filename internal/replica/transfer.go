package replica

import (
	"google.golang.org/protobuf/proto"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/window"
)

// ChunkBytes is small because calls queue behind the chunks of
// every partition that is moving.
const ChunkBytes = 16 << 10

const maxOpenKeyBytes = 4 << 20

func (r *State) sendProto(st *peer.Step, kind peer.Kind, to peer.ID, m proto.Message) {
	b := st.Begin(r.header(kind))
	*b = peer.AppendProto(*b, m)
	st.Send(to)
}

func (r *State) sendFetch(st *peer.Step) {
	tr := &r.recovery.transfer
	tr.resendAt = st.Now.Timers + 2*peer.ResendAfter
	r.sendProto(st, peer.Fetch, tr.source, &peerpb.Fetch{Serial: r.recovery.serial, At: uint32(tr.at), Extent: uint32(tr.extent)})
}

func (r *State) onFetch(st *peer.Step, m message, body []byte) error {
	var fetch peerpb.Fetch
	if err := proto.Unmarshal(body, &fetch); err != nil {
		return err
	}
	wanted, now := extent(fetch.GetExtent()), st.Now.Windows
	if wanted == recoveredCopy && r.recovery.active {
		r.park(m)
		return nil
	}
	chunk := &peerpb.Chunk{Serial: fetch.GetSerial(), At: fetch.GetAt(), Coverage: r.coverage.proto(now), Legacy: r.legacy.Proto()}
	if fetch.GetAt() == 0 {
		chunk.Recents = r.recents.export(st.Now.Timers)
	}
	if wanted != openCalls {
		var next window.Position
		st.Body, next = r.held.Export(now, window.Position(fetch.GetAt()), ChunkBytes, st.Body[:0])
		chunk.Keys, chunk.Next = st.Body, uint32(next)
	} else if chunk.Keys = r.exportOpenKeys(now); len(chunk.Keys) > maxOpenKeyBytes {
		// A record is no good without its key, so those calls are charged again.
		chunk.Recents, chunk.Keys = nil, nil
	}
	r.sendProto(st, peer.Chunk, m.from, chunk)
	return nil
}

func (r *State) exportOpenKeys(now window.Micros) (chunk []byte) {
	seen := map[keyName]bool{}
	for c := range r.recents.commits() {
		if name := (keyName{c.Rule, c.Key}); c.Key != "" && !seen[name] && len(chunk) <= maxOpenKeyBytes {
			seen[name] = true
			chunk = r.held.ExportKey(now, c.Rule, c.Key, chunk)
		}
	}
	return chunk
}

func (r *State) onChunk(st *peer.Step, from peer.ID, body []byte) error {
	var chunk peerpb.Chunk
	tr := &r.recovery.transfer
	if err := proto.Unmarshal(body, &chunk); err != nil || from != tr.source || chunk.GetSerial() != r.recovery.serial || chunk.GetAt() != uint32(tr.at) {
		return err
	}
	st.ChunkAt = st.Now.Timers
	if err := r.held.Import(st.Now.Windows, chunk.GetKeys()); err != nil {
		return err
	}
	if tr.at == 0 {
		tr.coverage, tr.recents = coverageOf(chunk.GetCoverage(), st.Now.Windows), chunk.GetRecents()
	}
	if tr.at = window.Position(chunk.GetNext()); tr.at != 0 {
		r.sendFetch(st)
		return nil
	}
	err := r.endTransfer(st, &chunk)
	r.recover(st)
	r.resume(st)
	return err
}

func (r *State) endTransfer(st *peer.Step, last *peerpb.Chunk) (err error) {
	rec, whole := &r.recovery, false
	tr := rec.transfer
	rec.transfer = transfer{}
	// A source that released its copy midway is asked again, and says so.
	if dropped := last.GetCoverage().GetDropped(); dropped == tr.coverage.dropped {
		if tr.extent != openCalls {
			r.coverage.absorb(tr.coverage)
			r.credit(r.self, r.legacy, r.coverage.dropped)
			r.credit(tr.source, cluster.LegacyOf(last.GetLegacy()), dropped)
		}
		whole, err = r.recents.merge(st.Now.Timers, tr.recents)
	}
	if rec.consult == tr.source {
		if rec.consult = 0; whole {
			r.recents.completeFrom = rec.lastTerm
		}
	}
	return err
}
