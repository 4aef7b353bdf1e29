package redislimit

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/window"
)

// Counts are kept under a digest. So that exceptions can be listed, two sorted sets name the keys
// that may have an override or a block, by when that ends. What a key itself says is what counts.

func (s *store) index(op window.Op) string {
	if op == window.Override {
		return s.cfg.Prefix + "{exceptions}o"
	}
	return s.cfg.Prefix + "{exceptions}b"
}

// Rule names are printable, so the first zero ends one.
func indexed(rule, key string) string { return rule + "\x00" + key }

const enterScript = `
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[2])
if ARGV[4] + 0 > 0 and redis.call('ZCARD', KEYS[1]) >= ARGV[4] + 0 and not redis.call('ZSCORE', KEYS[1], ARGV[1]) then return 0 end
if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0) < ARGV[3] + 0 then redis.call('ZADD', KEYS[1], ARGV[3], ARGV[1]) end
if redis.call('PTTL', KEYS[1]) < ARGV[3] - ARGV[2] then redis.call('PEXPIRE', KEYS[1], string.format('%.0f', ARGV[3] - ARGV[2])) end
return 1`

// clockSlack allows for instances whose clocks disagree.
const clockSlack = 600 * window.Second

// enter notes that a key may have an exception for so long. It reports false if there are too many overrides.
func (s *store) enter(ctx context.Context, q *window.Query) (bool, error) {
	most, now := 0, s.clock()
	if q.Op == window.Override {
		most = ringfence.MaxOverrides
	}
	return s.client.Eval(ctx, enterScript, []string{s.index(q.Op)}, indexed(q.Rule, q.Key),
		int64(now/window.Millisecond), int64((now+q.For+clockSlack)/window.Millisecond), most).Bool()
}

// runIndexed is run, with the upkeep of the index.
func (s *store) runIndexed(ctx context.Context, q *window.Query, origin behalf.Origin) *redis.Cmd {
	sets := q.Op == window.Override || q.Op == window.Block || q.Op == window.Pause
	if sets && q.For > 0 {
		if fits, err := s.enter(ctx, q); err != nil || !fits {
			return redis.NewCmdResult([]any{int64(statusCrowded), int64(0), int64(0), int64(0), int64(0), ""}, err)
		}
	}
	reply := s.run(ctx, q, origin)
	switch v, err := verdictOf(reply, q); {
	case err != nil:
	case sets && q.For == 0:
		s.client.ZRem(ctx, s.index(q.Op), indexed(q.Rule, q.Key))
	case !sets && q.For > 0 && v.Paused && v.Detail != "": // this call has locked it out
		_, _ = s.enter(ctx, q) // it stands even if it is not listed
	}
	return reply
}

func (s *store) List(ctx context.Context, rule, prefix string) (found []window.Exception, more bool, err error) {
	for _, op := range []window.Op{window.Override, window.Block} {
		if found, err = s.appendExceptions(ctx, found, op, rule, prefix); err != nil {
			return nil, false, fmt.Errorf("%w: Redis did not list the exceptions", ringfence.ErrUnavailable)
		}
	}
	local, more := s.memory.list(s.clock(), rule, prefix)
	return append(found, local...), more, nil
}

// appendExceptions stops once there are more than can be listed.
func (s *store) appendExceptions(ctx context.Context, found []window.Exception, op window.Op, rule, prefix string) ([]window.Exception, error) {
	// A scan gives members and scores by turns, and may give a member twice. Only a member has a zero byte.
	scan, seen := s.client.ZScan(ctx, s.index(op), 0, "", 1000).Iterator(), map[string]bool{}
	for text := range scan.Vals(ctx) {
		itsRule, key, isMember := strings.Cut(text, "\x00")
		if !isMember || seen[text] || rule != "" && itsRule != rule || !strings.HasPrefix(key, prefix) {
			continue
		}
		seen[text] = true
		e := window.Exception{Rule: itsRule, Key: key}
		if err := s.readException(ctx, op, &e); err != nil {
			return nil, err
		} else if e.Left > 0 {
			found = append(found, e)
		}
		if len(found) > ringfence.MaxListed {
			break
		}
	}
	return found, scan.Err()
}

// readException fills in what the key has of one kind. Its override comes with the refusal of a call that lacks it.
func (s *store) readException(ctx context.Context, op window.Op, e *window.Exception) error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	q := window.ListQuery(0, e.Rule, e.Key)
	q.Op = window.Usage
	v, err := verdictOf(s.run(ctx, &q, behalf.Origin{}), &q)
	if op == window.Override {
		if v.Outdated {
			e.Override, e.Left = v.Detail, v.ResetAfter
		}
		return err
	}
	if v.Outdated {
		q.Override = v.Detail
		v, err = verdictOf(s.run(ctx, &q, behalf.Origin{}), &q)
	}
	if !v.Outdated {
		e.Left = window.ReadUsage(v.Detail).PausedFor
	}
	return err
}
