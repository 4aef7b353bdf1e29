package caller

import (
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// maxCredits bounds the busy keys of one partition. Others get no credit.
	maxCredits = 512
	// A key is busy from this many calls within a second.
	busyCalls = 2
	// repayAfter leaves time for the next call to take the repayment along.
	repayAfter = window.LoanLife + 300*window.Millisecond
	// With this many calls waiting, batches are full anyway, and the next call asks for a loan at less cost than a renewal.
	renewBelow = 32
	// quietFor follows a refusal or a recall.
	quietFor = 200 * window.Millisecond
)

// A credit is what this node knows of one busy key, with the loan that it has on it, if any.
type credit struct {
	// A short key lies here too, which spares most calls a cache miss.
	short    [23]byte
	keyBytes uint8
	rule     string
	left     int64 // of the loan
	// askedAt is when the loan was asked for. The owner made it no earlier.
	askedAt  peer.Now
	terms    uint64 // the digest of the limits
	spending window.Spending
	// These are from the answer that came with the loan, less what has been spent since.
	remaining  int64
	resetAfter window.Micros
	tightest   uint8
	open       bool
	spends     uint32
	// asking means that a call is out which may bring a loan, and recalled that the owner already wants it back.
	asking, recalled bool
	used             usage

	origins    behalf.Admitted
	query      window.Query // for repaying
	loan       window.Loan
	arrivedAt  window.Micros
	quietUntil window.Micros
}

// usage counts the cost admitted in the last one to two seconds. No loan is larger, which
// bounds what a node that is lost leaves charged.
type usage struct {
	since          window.Micros
	recent, before int64
}

const usageSpan = 2 * window.Second

func (u *usage) add(now window.Micros, cost int64) (total int64) {
	if age := now - u.since; age >= usageSpan {
		*u = usage{since: now}
	} else if age >= usageSpan/2 {
		*u = usage{since: u.since + usageSpan/2, before: u.recent}
	}
	u.recent = min(u.recent+cost, ringfence.MaxCount)
	return u.recent + u.before
}

// credits lie side by side, so that a tick finds those that are due without touching the others.
type credits struct {
	byName map[uint64]int32
	all    []credit
	due    []window.Micros
	// seen has a part of the name, the second and the count of recent calls on keys that are not busy yet.
	seen *[512]uint32
}

func (cs *credits) find(name uint64, rule, key string) (cr *credit, position int32) {
	position, found := cs.byName[name]
	if !found {
		return nil, 0
	}
	cr = &cs.all[position]
	if len(key) > len(cr.short) && cr.query.Key != key || len(key) <= len(cr.short) && string(cr.short[:cr.keyBytes]) != key || cr.rule != rule {
		return nil, 0
	}
	return cr, position
}

// turnsBusy counts a call.
func (cs *credits) turnsBusy(now window.Micros, name uint64) bool {
	if cs.seen == nil {
		cs.seen = new([512]uint32)
	}
	slot, tag, period := &cs.seen[name%512], uint32(name>>48)<<16, uint32(now/(window.Second/4))&0xfff
	if *slot>>16<<16 != tag || (period-*slot>>4)&0xfff >= 4 {
		*slot = tag | period<<4
	}
	if *slot++; *slot&15 < busyCalls {
		return false
	}
	*slot = 0
	_, taken := cs.byName[name]
	return !taken && len(cs.all) < maxCredits
}

func (cs *credits) add(now window.Micros, name uint64, q *window.Query) (cr *credit, position int32) {
	if cs.byName == nil {
		cs.byName = map[uint64]int32{}
	}
	position = int32(len(cs.all))
	cs.all = append(cs.all, credit{rule: q.Rule, query: window.Query{Op: window.Repay, Rule: q.Rule, Key: strings.Clone(q.Key)}})
	if cr = &cs.all[position]; len(q.Key) <= len(cr.short) {
		cr.keyBytes = uint8(copy(cr.short[:], q.Key))
	}
	cs.byName[name], cs.due = position, append(cs.due, now+repayAfter)
	return cr, position
}

func (cs *credits) remove(position int) {
	last := len(cs.all) - 1
	cs.byName[degraded.NameOf(&cs.all[last].query)] = int32(position)
	delete(cs.byName, degraded.NameOf(&cs.all[position].query))
	cs.all[position], cs.due[position], cs.all[last] = cs.all[last], cs.due[last], credit{}
	if cs.all, cs.due = cs.all[:last], cs.due[:last]; last == 0 {
		*cs = credits{seen: cs.seen}
	}
}
