package envoy

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// lengthOf is zero for an unknown unit.
func lengthOf(u unit) time.Duration {
	const day = 24 * time.Hour
	switch u {
	case ratelimitv3.RateLimitResponse_RateLimit_SECOND:
		return time.Second
	case ratelimitv3.RateLimitResponse_RateLimit_MINUTE:
		return time.Minute
	case ratelimitv3.RateLimitResponse_RateLimit_HOUR:
		return time.Hour
	case ratelimitv3.RateLimitResponse_RateLimit_DAY:
		return day
	case ratelimitv3.RateLimitResponse_RateLimit_WEEK:
		return 7 * day
	case ratelimitv3.RateLimitResponse_RateLimit_MONTH:
		return 30 * day
	case ratelimitv3.RateLimitResponse_RateLimit_YEAR:
		return 365 * day
	default:
		return 0
	}
}

func (l *limit) window() time.Duration { return time.Duration(l.multiplier) * lengthOf(l.unit) }

func (l *limit) hasWindow() bool {
	return lengthOf(l.unit) > 0 && l.multiplier >= 1 && l.multiplier <= int64(ringfence.MaxWindow/lengthOf(l.unit))
}

// match returns a descriptor's limit, if it has one, and the key of its count.
func (n *node) match(d *commonv3.RateLimitDescriptor) (found *limit, key string, err error) {
	if n == nil {
		return nil, "", nil
	}
	var name strings.Builder
	at, override := n, d.GetLimit()
	for _, entry := range d.GetEntries() {
		value := entry.GetValue()
		if override == nil {
			if at = at.child(entry.GetKey(), value); at == nil {
				return nil, "", nil
			}
			if found = at.limit; at.shared && at.pattern != entry.GetKey() {
				value = strings.TrimPrefix(at.pattern, entry.GetKey()+"_")
			}
		}
		name.WriteString(quote(entry.GetKey()) + "=" + quote(value) + ",")
	}
	if override != nil {
		found = &limit{count: int64(override.GetRequestsPerUnit()), unit: unit(override.GetUnit()), multiplier: 1}
		if given := override.GetUnitMultiplier(); given != nil {
			found.multiplier = int64(given.GetValue())
		}
		if !found.hasWindow() {
			return nil, "", request.Invalid(fmt.Sprintf("a descriptor's limit has %d times the unit %s, which is no window of 366 days or less", found.multiplier, override.GetUnit()))
		}
	}
	if found == nil {
		return nil, "", nil
	}
	if found.multiplier > 1 {
		name.WriteString(strconv.FormatInt(found.multiplier, 10))
	}
	return found, request.FitKey(name.String() + strings.ToLower(found.unit.String())), nil
}

// quote keeps different entries from ever spelling the same key.
func quote(text string) string {
	if strings.ContainsAny(text, `=,"`) {
		return strconv.Quote(text)
	}
	return text
}

// child never backtracks: it takes the exact value, else the first wildcard, else
// the bare key.
func (n *node) child(key, value string) *node {
	joined := key + "_" + value
	if exact := n.children[joined]; exact != nil {
		return exact
	}
	for _, w := range n.wildcards {
		if w.matches(joined) {
			return w
		}
	}
	return n.children[key]
}

func (n *node) matches(text string) bool {
	last := len(n.parts) - 1
	text, ok := strings.CutPrefix(text, n.parts[0])
	for i := 1; ok && i < last; i++ {
		_, text, ok = strings.Cut(text, n.parts[i])
	}
	return ok && strings.HasSuffix(text, n.parts[last])
}
