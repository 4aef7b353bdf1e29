package window

import (
	"encoding/binary"
	"strings"
	"unsafe"
)

const (
	maxInlineKey = 21
	longKey      = 0xff
)

// A record is one key. A short key lies in the record itself, which saves a cache
// miss on every call and an object for the collector to mark.
type record struct {
	inline  [maxInlineKey]byte
	size    uint8  // of the inline key, or longKey
	account uint16 // in the table's ledger
	// name is the rule, shared with other records. For a long key it is the rule and
	// then the key, and inline holds the rule's length.
	name *string
	// Most keys have one log. Any others hang on it.
	first log
}

// names are valid until the table next changes.
func (r *record) names() (rule, key string) {
	if r.size != longKey {
		return *r.name, unsafe.String(&r.inline[0], r.size)
	}
	split := binary.LittleEndian.Uint32(r.inline[:])
	return (*r.name)[:split], (*r.name)[split:]
}

func (r *record) is(rule, key string) bool {
	ownRule, ownKey := r.names()
	return ownKey == key && ownRule == rule
}

// nameBytes is the heap that the record holds for its key alone.
func (r *record) nameBytes() int {
	if r.size != longKey {
		return 0
	}
	return int(unsafe.Sizeof("")) + len(*r.name)
}

func (r *record) logs(yield func(*log) bool) {
	for l := &r.first; l != nil && l.header != nil && yield(l); {
		l = l.next()
	}
}

func (r *record) find(name logName) *log {
	for l := range r.logs {
		if l.header.logName == name {
			return l
		}
	}
	return nil
}

// makeRoomFor returns the place for a log that is to start anew. It forgets those that have
// run out, so pointers to other logs are no longer valid.
func (r *record) makeRoomFor(now Micros, name logName) *log {
	for l := &r.first; l.header != nil; l = l.next() {
		for next := l.next(); next != nil && next.expiry() <= now; next = l.next() {
			l.more.next = next.next()
		}
		if l.header.logName == name || l == &r.first && l.expiry() <= now && r.find(name) == nil {
			return l
		}
		if l.next() == nil {
			l.extras().next = &log{}
			return l.more.next
		}
	}
	return &r.first
}

// expiry is when the key may be forgotten.
func (r *record) expiry() Micros {
	last := Micros(-maxTime)
	for l := range r.logs {
		last = max(last, l.expiry())
	}
	return last
}

// bytes is the heap that the logs hold beyond the record.
func (r *record) bytes() int {
	n := r.first.bytes()
	for l := r.first.next(); l != nil; l = l.next() {
		n += int(unsafe.Sizeof(*l)) + l.bytes()
	}
	return n
}

// ruleNames shares the names of the last few rules among records.
type ruleNames struct {
	recent [8]*string
	next   int
}

func (n *ruleNames) newRecord(rule, key string) (r record) {
	if len(key) <= maxInlineKey {
		r.size, r.name = uint8(copy(r.inline[:], key)), n.share(rule)
		return r
	}
	joined := string(append(append(make([]byte, 0, len(rule)+len(key)), rule...), key...))
	binary.LittleEndian.PutUint32(r.inline[:], uint32(len(rule)))
	r.size, r.name = longKey, &joined
	return r
}

func (n *ruleNames) share(rule string) *string {
	for _, name := range n.recent {
		if name != nil && *name == rule {
			return name
		}
	}
	name := strings.Clone(rule)
	n.recent[n.next], n.next = &name, (n.next+1)%len(n.recent)
	return &name
}
