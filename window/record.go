package window

import (
	"encoding/binary"
	"strings"
	"unsafe"
)

const (
	maxInlineKey = 23
	longKey      = 0xff
)

// A record is one key. A short key lies in the record itself, which saves a cache
// miss on every call and an object for the collector to mark.
type record struct {
	inline [maxInlineKey]byte
	size   uint8 // of the inline key, or longKey
	// name is the rule, shared with other records. For a long key it is the rule and
	// then the key, and inline holds the rule's length.
	name *string
	history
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
