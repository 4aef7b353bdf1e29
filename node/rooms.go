package node

import (
	"sync"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/ring"
)

// rooms passes an owner's word on to the waiters that have asked through this node: its own,
// and those of remote clients.
type rooms struct {
	mu   sync.Mutex
	byID map[uint64]*knownRoom
}

type knownRoom struct {
	*behalf.Room
	partitions map[int]bool // in which it may have places
}

func (rs *rooms) enter(room *behalf.Room, reqs []ringfence.Request) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byID == nil {
		rs.byID = map[uint64]*knownRoom{}
	}
	known := rs.byID[room.ID]
	if known == nil {
		known = &knownRoom{room, map[int]bool{}}
		rs.byID[room.ID] = known
	} else if !isGone(room) {
		known.Room = room // a client has connected again
	}
	for i := range reqs {
		known.partitions[ring.Partition(reqs[i].Rule, reqs[i].Key, ring.Partitions)] = true
	}
}

func (rs *rooms) Wake(id, serial uint64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if room := rs.byID[id]; room != nil {
		room.Wake(serial)
	}
}

// wakeAll is for when owners or rules have changed.
func (rs *rooms) wakeAll() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, room := range rs.byID {
		room.Wake(behalf.Everyone)
	}
}

func (rs *rooms) takeGone() (gone []*knownRoom) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for id, room := range rs.byID {
		if isGone(room.Room) {
			gone = append(gone, room)
			delete(rs.byID, id)
		}
	}
	return gone
}

func isGone(room *behalf.Room) bool {
	select {
	case <-room.Gone:
		return true
	default:
		return false
	}
}
