package window

import (
	"slices"
	"unsafe"
)

// A history is every segment of every log of one key. Most keys have one
// segment, so that one is inline. Segments keep their order, which lets an
// export resume by position.
type history struct {
	only segment // unused while its log is zero
	more *[]segment
}

func (h *history) len() int {
	switch {
	case h.more != nil:
		return 1 + len(*h.more)
	case h.only.log != 0:
		return 1
	}
	return 0
}

func (h *history) at(i int) *segment {
	if i == 0 {
		return &h.only
	}
	return &(*h.more)[i-1]
}

// append invalidates pointers to other segments.
func (h *history) append(s segment) *segment {
	switch n := h.len(); n {
	case 0:
		h.only = s
	case 1:
		h.more = &[]segment{s}
	default:
		*h.more = append(*h.more, s)
	}
	return h.at(h.len() - 1)
}

func (h *history) remove(i int) {
	if h.more == nil {
		h.only = segment{}
		return
	}
	if i == 0 {
		h.only, i = (*h.more)[0], 1
	}
	if *h.more = slices.Delete(*h.more, i-1, i); len(*h.more) == 0 {
		h.more = nil
	}
}

func (h *history) removeLog(log Micros) {
	for i := h.len() - 1; i >= 0; i-- {
		if h.at(i).log == log {
			h.remove(i)
		}
	}
}

func (h *history) find(id uint64) *segment {
	for i := range h.len() {
		if s := h.at(i); s.id == id {
			return s
		}
	}
	return nil
}

// established counts the segments that show a log to be complete.
func (h *history) established(log Micros) (n int) {
	for i := range h.len() {
		if s := h.at(i); s.log == log && !s.provisional() {
			n++
		}
	}
	return n
}

func (h *history) logs(scratch []Micros) []Micros {
	for i := range h.len() {
		if w := h.at(i).log; !slices.Contains(scratch, w) {
			scratch = append(scratch, w)
		}
	}
	return scratch
}

func names(limits []Limit, log Micros) bool {
	return slices.ContainsFunc(limits, func(l Limit) bool { return l.Log() == log })
}

// expire drops what no longer counts. A sliding log that has run empty keeps one dead
// segment, or it would pass for new and be seeded again.
func (h *history) expire(now Micros) {
	for i := h.len() - 1; i >= 0; i-- {
		s := h.at(i)
		if s.expire(now); s.dead(now) && (s.log < 0 || s.provisional() || h.established(s.log) > 1 || h.hasTooManyLogs()) {
			h.remove(i)
		}
	}
}

func (h *history) hasTooManyLogs() bool {
	return h.len() > 2*MaxWindows && len(h.logs(make([]Micros, 0, MaxLimits))) > 2*MaxWindows
}

// lastExpiry is when the key may be forgotten.
func (h *history) lastExpiry() (last Micros) {
	for i := range h.len() {
		last = max(last, h.at(i).tail)
	}
	return last
}

func (h *history) unsaved() bool {
	for i := range h.len() {
		if h.at(i).unsaved {
			return true
		}
	}
	return false
}

// bytes is the heap that the history holds beyond its own struct.
func (h *history) bytes() int {
	n := cap(h.only.packed)
	if h.more != nil {
		n += int(unsafe.Sizeof(*h.more)) + cap(*h.more)*int(unsafe.Sizeof(segment{}))
		for i := range *h.more {
			n += cap((*h.more)[i].packed)
		}
	}
	return n
}

func (h *history) clone() (c history) {
	for i := range h.len() {
		s := *h.at(i)
		s.packed = slices.Clone(s.packed)
		c.append(s)
	}
	return c
}

// used sums one log, and reports whether it is established.
func (h *history) used(log Micros) (sum int64, exists bool) {
	for i := range h.len() {
		if s := h.at(i); s.log == log {
			sum, exists = min(sum+s.used, 4*maxEntryCost), exists || !s.provisional()
		}
	}
	return sum, exists
}

// A walk visits the entries of one log in time order, across its segments.
type walk struct {
	cursors     []cursor
	newestFirst bool
	last        int // the cursor that gave the last entry
}

func (h *history) walk(log Micros, newestFirst bool, scratch []cursor) walk {
	for i := range h.len() {
		switch s := h.at(i); {
		case s.log != log || s.count == 0:
		case newestFirst:
			scratch = append(scratch, s.fromNewest())
		default:
			scratch = append(scratch, s.fromOldest())
		}
	}
	return walk{cursors: scratch, newestFirst: newestFirst}
}

func (w *walk) next() (entry, bool) {
	var best *cursor
	for i := range w.cursors {
		if c := &w.cursors[i]; c.left > 0 && (best == nil || c.expires > best.expires == w.newestFirst) {
			best, w.last = c, i
		}
	}
	switch {
	case best == nil:
		return entry{}, false
	case w.newestFirst:
		return best.older(), true
	}
	return best.newer(), true
}

// fallsTo is when a log that holds used will hold no more than room. It walks
// from the nearer end, so a limit cut far below its log stays cheap.
func (h *history) fallsTo(log Micros, used, room int64) Micros {
	var scratch [4]cursor
	newestFirst := room < used-room
	w := h.walk(log, newestFirst, scratch[:0])
	var passed int64
	for {
		e, ok := w.next()
		passed += e.live()
		if !ok || newestFirst && passed > room || !newestFirst && used-passed <= room {
			return e.expires
		}
	}
}
