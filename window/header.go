package window

import (
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A logName tells the logs of one key apart.
type logName struct {
	kind Kind
	name int64
}

func (l *Limit) logName() logName { return logName{l.Kind, l.Name} }

// A header is what the last change said of a log. It never changes, and many logs share it.
type header struct {
	logName
	author Author
	views  []view // of a sliding log
	refill refill // of a token bucket
	// refillUntil is the end of the override that the refill comes from, or zero.
	refillUntil Micros
	// An override has a text, and the time at which it was made, on its author's clock.
	text   string
	madeAt Micros
}

func (h *header) equal(o *header) bool {
	return h.logName == o.logName && h.author == o.author && h.refill == o.refill && h.refillUntil == o.refillUntil && h.text == o.text && h.madeAt == o.madeAt && slices.Equal(h.views, o.views)
}

// headers shares recent headers among the logs of a table.
type headers struct {
	recent [16]*header
	next   int
	// hadOverride spares most tables the search for one.
	hadOverride bool
}

func (hs *headers) share(h *header) *header {
	for _, known := range hs.recent {
		if known != nil && known.equal(h) {
			return known
		}
	}
	own := &header{h.logName, h.author, append([]view(nil), h.views...), h.refill, h.refillUntil, strings.Clone(h.text), h.madeAt}
	hs.hadOverride = hs.hadOverride || h.kind == overrides
	hs.recent[hs.next], hs.next = own, (hs.next+1)%len(hs.recent)
	return own
}

func (n logName) append(b *wire.Buffer) {
	b.Byte(byte(n.kind))
	b.Uint(uint64(n.name))
}

func readLogName(r *wire.Reader) logName { return logName{Kind(r.Byte()), int64(r.UpTo(maxTime))} }

func (h *header) append(b *wire.Buffer) {
	h.author.append(b)
	b.Uint(uint64(h.refill.count))
	b.Uint(uint64(h.refill.every))
	b.Len(len(h.views))
	for _, v := range h.views {
		v.append(b)
	}
	switch h.kind {
	case overrides:
		b.Text(h.text)
		b.Int(int64(h.madeAt))
	case Tokens:
		b.Int(int64(h.refillUntil))
	default:
	}
}

func (hs *headers) read(r *wire.Reader, name logName) *header {
	var views [MaxWindows]view
	h := header{logName: name, author: readAuthor(r), views: views[:0], refill: refill{int64(r.UpTo(maxCost)), Micros(r.UpTo(maxSpan))}}
	for range r.UpTo(MaxWindows) {
		h.views = append(h.views, readView(r))
	}
	switch name.kind {
	case overrides:
		h.text, h.madeAt = r.Text(), readTime(r)
	case Tokens:
		h.refillUntil = readTime(r)
	default:
	}
	if name.kind == Tokens && (h.refill.count == 0 || h.refill.every == 0) {
		r.Fail()
	}
	return hs.share(&h)
}
