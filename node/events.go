package node

import (
	"slices"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/protocol"
)

// reportWaitAfter keeps the ordinary moments of joining out of the log.
const reportWaitAfter = 2 * time.Second

// An eventLog logs the changes from one status to the next.
type eventLog struct {
	last                 protocol.Status
	waitingSince, fullAt time.Time
	reported             string
}

func (l *eventLog) note(n *Node, s protocol.Status) {
	log := n.cfg.Logger
	if s.Epoch != l.last.Epoch && n.network != nil {
		names := make([]string, len(s.Epoch.Roster))
		for i, m := range s.Epoch.Roster {
			names[i] = m.Name
		}
		log.Info("new epoch", "epoch", s.Epoch.Number, "holders", strings.Join(names, ","))
	}
	if s.Lost > 0 && (l.last.Lost == 0 || !slices.Equal(s.Awaited, l.last.Awaited)) {
		log.Error("both copies of some counts are gone; answers on them are degraded for one window, or until these nodes return or the loss is accepted",
			"partitions", s.Lost, "nodes", strings.Join(s.Awaited, ","))
	}
	if s.LocalLostUntil != 0 && l.last.LocalLostUntil == 0 {
		log.Error("counts of local scope are lost; answers on them are degraded for one window, or until the loss is accepted")
	}
	if i := slices.IndexFunc(s.Uses, func(use budget.Use) bool { return use.Refused }); i >= 0 && time.Since(l.fullAt) > time.Minute {
		log.Warn("memory is short, so this rule takes no new keys", "rule", s.Uses[i].Rule, "rule_bytes", s.Uses[i].Bytes, "bytes", s.Bytes, "cap", n.cfg.MaxMemory)
		l.fullAt = time.Now()
	}
	if s.ShadowDrops > l.last.ShadowDrops {
		log.Warn("memory is short, so the counts of shadow rules were dropped")
	}
	switch {
	case s.Waiting == "" && l.reported != "":
		log.Info("no longer waiting")
		l.reported = ""
	case s.Waiting == "" || l.last.Waiting == "":
		l.waitingSince = time.Now()
	case s.Waiting != l.reported && time.Since(l.waitingSince) > reportWaitAfter:
		log.Warn("waiting", "for", n.waitingFor(s))
		l.reported = s.Waiting
	}
	l.last = s
}
