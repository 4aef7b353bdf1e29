package node

import (
	"maps"
	"sync"

	"github.com/ringfence-go/ringfence/internal/behalf"
)

// rooms passes an owner's word on to the waiters that have asked through this node: its own,
// and those of remote clients.
type rooms struct {
	mu   sync.RWMutex
	byID map[uint64]*behalf.Room
}

func (rs *rooms) find(id uint64) *behalf.Room {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	return rs.byID[id]
}

func (rs *rooms) enter(room *behalf.Room) {
	if rs.find(room.ID) == room {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byID == nil {
		rs.byID = map[uint64]*behalf.Room{}
	}
	rs.byID[room.ID] = room
}

func (rs *rooms) Wake(id, serial uint64) {
	if room := rs.find(id); room != nil {
		room.Wake(serial)
	}
}

// wakeAll is for when owners or rules have changed.
func (rs *rooms) wakeAll() {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	for _, room := range rs.byID {
		room.Wake(behalf.Everyone)
	}
}

func (rs *rooms) forgetGone() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	maps.DeleteFunc(rs.byID, func(_ uint64, room *behalf.Room) bool {
		select {
		case <-room.Gone:
			return true
		default:
			return false
		}
	})
}
