package window

// periodGrace keeps a period's log for callers whose wall clocks are behind.
const periodGrace = 3600 * Second

// PeriodName names the log of a calendar period: by its kind from 1 to 3, the minute at which
// it starts and, for a month, the day on which all such start.
func PeriodName(kind, startMinute, day int64) int64 {
	return max(0, day-1)<<dayShift | max(0, startMinute)<<2 | kind
}

const (
	dayShift, months = 40, 3
	// longestMove bounds a period that is drawn out, even if callers never agree on the day.
	longestMove = 63 * 24 * 3600 * Second
)

func startOf(name int64) Micros { return Micros(name&(1<<dayShift-1)>>2) * 60 * Second }

// acrossMoves returns the query as it applies to a key whose month began on another day. That
// month goes on until the first new billing day that is not before its own end. So moving the
// day frees nothing.
func (st *step) acrossMoves(q *Query) *Query {
	for i := range q.Limits {
		limit := &q.Limits[i]
		if limit.Kind != Calendar || limit.Name&3 != months {
			continue
		}
		moved, most := *limit, int64(0)
		if own := st.find(limit); own != nil {
			most = own.total()
		}
		for l := range st.rec.logs {
			name := l.header.name
			if l.header.kind != Calendar || name&3 != months || name>>dayShift == limit.Name>>dayShift || l.total() <= most {
				continue
			}
			// The grace allows for clocks that disagree on whether it has ended.
			left := l.newest.tail + l.skew - periodGrace - st.now
			if left <= periodGrace && max(left-limit.Window, limit.Window-left) > periodGrace {
				continue
			}
			end := limit.Window
			if left > end+periodGrace {
				end += limit.Following
			}
			moved.Name, moved.Window, most = name, max(left, end), l.total()
			if startOf(limit.Name)+limit.Elapsed+end-startOf(name) > longestMove {
				moved.Window = max(left, 1)
			}
		}
		if moved != *limit {
			own := *q
			own.Limits = append([]Limit(nil), q.Limits...)
			own.Limits[i] = moved
			return &own
		}
	}
	return q
}

// drawOut lets a period's log last until the end that a call names, though it is not charged.
func (st *step) drawOut(l *log, limit *Limit) {
	if end := limit.Window + periodGrace; l.total() > 0 && st.now+end > l.newest.tail+l.skew+periodGrace {
		st.write(l.header, change{verb: admit, time: end})
	}
}
