//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

func (l *lab) judge() (r Result, err error) {
	records := slices.Clone(l.load.Records())
	for i, rec := range records {
		// A call that is denied after a handoff may have held quota before it.
		if during(l.faults, rec) || !rec.Allowed && during(l.handoffs, rec) {
			records[i].Doubts = 1
		}
		if rec.Start < l.lossAt && rec.Allowed {
			records[i].Allowed, records[i].Failed = false, true
		}
	}
	for rule, limit := range map[string]invariant.Limit{
		"rate":  {Count: 20, Window: time.Second, Slack: copySlack},
		"quota": {Count: quota, Window: time.Hour},
		"brief": {Count: quota, Window: time.Minute, Slack: copySlack},
		"hard":  {Count: quota, Window: time.Hour},
	} {
		r.All.Add(invariant.Check(limit, fleet.History(records, func(rec fleet.Record) bool { return rec.Rule == rule })))
	}
	atSurvivor := func(rec fleet.Record) bool { return !during(l.excused[rec.Process], rec) }
	r.Survivors = invariant.Tally(fleet.History(l.load.Records(), atSurvivor))
	r.Settling, r.Note = l.settling, l.note
	judged := r.Survivors
	judged.Degraded = max(0, judged.Degraded-int(l.mayMark*float64(judged.Calls)))
	if err = judged.Exact(); err != nil {
		err = errors.Join(err, l.firstTrouble(atSurvivor))
	}
	return r, errors.Join(r.All.Safe(), err)
}

// firstTrouble dates a call as the logs do.
func (l *lab) firstTrouble(matters func(fleet.Record) bool) error {
	for _, rec := range l.load.Records() {
		if rec.Trouble != "" && matters(rec) {
			ended := time.Now().Add(rec.End - l.load.Now())
			return fmt.Errorf("the first ended at %s at %s, after %s: %s", rec.Process.Name, ended.Format("15:04:05.000"), rec.End-rec.Start, rec.Trouble)
		}
	}
	return nil
}
