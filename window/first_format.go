package window

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// Snapshots of version 1 kept a list of expiries for each window of a key, so one
// admission could be in several. Each list was made of segments, one for each writer.

// firstFormat is the author of all that is converted.
func firstFormat() Author { return Author{Branch: 1} }

// An OldTable gathers the chunks of such snapshots, to be converted once all are read.
type OldTable struct {
	keys map[[2]string][]oldSegment
}

type oldSegment struct {
	// list is the window, or -1 for slots, or a lower number for a calendar period.
	list    Micros
	id      uint64
	end     uint32 // the index after its last entry
	savedAt Micros
	entries []entry // by expiry
	cost    int64   // with what was freed
}

// Read takes a chunk that was written at the given time. Of two copies of a segment, the
// one that is further on stays.
func (o *OldTable) Read(savedAt Micros, chunk []byte) error {
	if o.keys == nil {
		o.keys = map[[2]string][]oldSegment{}
	}
	return EachKey(chunk, func(rule, key string, patch []byte) error {
		name, r := [2]string{strings.Clone(rule), strings.Clone(key)}, wire.NewReader(patch)
		for r.More() {
			s, known := readOldSegment(&r, savedAt), o.keys[name]
			if i := slices.IndexFunc(known, func(k oldSegment) bool { return k.id == s.id }); i < 0 && r.Err() == nil {
				o.keys[name] = append(known, s)
			} else if r.Err() == nil && s.end >= known[i].end {
				known[i] = s
			}
		}
		return r.Err()
	})
}

func readOldSegment(r *wire.Reader, savedAt Micros) oldSegment {
	s := oldSegment{list: Micros(r.Int()), id: r.Fixed(), savedAt: savedAt}
	first, count := r.UpTo(math.MaxUint32)+r.UpTo(math.MaxUint32), r.UpTo(math.MaxUint32)
	expires := savedAt + readTime(r)
	if s.end, s.cost = uint32(first+count), int64(first); s.list == 0 || s.list > maxSpan || s.list < -maxSpan {
		r.Fail()
	}
	for ; count > 0 && r.Err() == nil; count-- {
		expires = min(expires+Micros(r.UpTo(maxSpan)), savedAt+maxSpan)
		cost := r.UpTo(maxCost)
		freed := r.UpTo(cost)
		if s.cost = min(s.cost+int64(cost), maxCost); freed < cost {
			s.entries = append(s.entries, entry{time: expires, cost: int64(cost - freed)})
		}
	}
	return s
}

// MoveTo converts every key. Copies of a key that different nodes convert still merge as one.
func (o *OldTable) MoveTo(t *Table, now Micros) {
	for _, name := range slices.SortedFunc(maps.Keys(o.keys), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		lists, rec := map[Micros][]oldSegment{}, t.findOrInsert(name[0], name[1])
		for _, s := range o.keys[name] {
			lists[s.list] = append(lists[s.list], s)
		}
		before, sliding := rec.bytes(), header{author: firstFormat()}
		var newestFirst []entry
		for _, list := range slices.Sorted(maps.Keys(lists)) {
			switch entries := oldEntries(now, lists[list]); {
			case list == -1:
				t.convert(now, rec, &header{logName: logName{kind: Slots}, author: firstFormat()}, lists[list], entries)
			case list < 0:
				t.convert(now, rec, &header{logName: logName{Calendar, int64(-1 - list)}, author: firstFormat()}, lists[list], entries)
			case len(entries) > 0 && len(sliding.views) < MaxWindows:
				sliding.views, newestFirst = append(sliding.views, view{window: list}), extend(newestFirst, entries)
			}
		}
		if n := len(sliding.views); n > 0 {
			t.convert(now, rec, &sliding, lists[sliding.views[n-1].window], newestFirst)
		}
		t.changed(rec, before)
	}
	o.keys = nil
}

// oldEntries returns what still counts, newest first, at the times that a log has for it.
func oldEntries(now Micros, segments []oldSegment) (entries []entry) {
	for _, s := range segments {
		for _, e := range s.entries {
			if e.time <= now {
				continue
			}
			// A bucket's time was rounded up, perhaps into the future. It is then too wide
			// for any other window, but an admission made at that very moment is not.
			if admitted := e.time - s.list; s.list > 0 {
				if e.time = min(admitted, s.savedAt); admitted > s.savedAt+Second {
					e.spread = min(admitted-s.savedAt, s.list)
				}
			}
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(b.time, a.time) })
	return entries
}

// extend adds the admissions that a longer window has beyond those of the shorter ones,
// which are its newest. So each is counted once.
func extend(known, longer []entry) []entry {
	var skip int64
	for _, e := range known {
		skip = min(skip+e.cost, maxCost)
	}
	for _, e := range longer {
		passed := min(skip, e.cost)
		if skip, e.cost = skip-passed, e.cost-passed; e.cost == 0 {
			continue
		}
		if len(known) > 0 {
			e.time = min(e.time, known[len(known)-1].time)
		}
		known = append(known, e)
	}
	return known
}

func (t *Table) convert(now Micros, rec *record, h *header, segments []oldSegment, newestFirst []entry) {
	if len(newestFirst) == 0 {
		return
	}
	l := log{header: t.headers.share(h)}
	for _, e := range slices.Backward(newestFirst) {
		if l.total() <= maxCost {
			l.push(e)
		}
	}
	for i, s := range segments {
		w := writer{uint32(s.id ^ s.id>>32), s.end, firstFormat(), s.cost, now}
		if i == 0 {
			l.writerID, l.edits, l.charged = w.id, w.edits, w.charged
		} else {
			l.extras().earlier = append(l.extras().earlier, w)
		}
	}
	l.shorten(now)
	rec.makeRoomFor(now, h.logName).replace(l)
}
