package guard

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// maxInteger is the largest that a structured field can hold.
const maxInteger = 999_999_999_999_999

func enforced(d ringfence.Decision) bool {
	return !d.Shadow && d.Limit != 0 && d.Limit != ringfence.Unlimited
}

func seconds(d time.Duration) int64 { return request.RoundUp(d, time.Second) }

// effectiveWindow agrees with Retry-After on a denial.
func effectiveWindow(d ringfence.Decision) int64 {
	if d.Allowed {
		return seconds(d.ResetAfter)
	}
	return seconds(request.RetryHint(d))
}

// SetHeaders writes RateLimit and RateLimit-Policy, as draft 12 of the IETF's RateLimit
// header fields has them, with an item per rule. The X-RateLimit fields and
// Retry-After describe the tightest. Keys appear in none.
func SetHeaders(h http.Header, reqs []ringfence.Request, ds ringfence.Decisions) {
	var policies, limits []string
	for i, d := range ds {
		if !enforced(d) {
			continue
		}
		name, window, rest := quote(reqs[i].Rule), fmt.Sprintf(";w=%d", seconds(d.Window)), fmt.Sprintf(";w=%d", max(1, effectiveWindow(d)))
		if d.InFlight {
			window, rest = `;qu="concurrent-requests"`, ""
		}
		policies = append(policies, fmt.Sprintf("%s;q=%d%s", name, min(d.Limit, maxInteger), window))
		limits = append(limits, fmt.Sprintf("%s;a=%d%s", name, min(d.Remaining, maxInteger), rest))
	}
	d := ds.Tightest()
	if !d.Allowed {
		h.Set("Retry-After", strconv.FormatInt(effectiveWindow(d), 10))
	}
	if cause := DoubtfulDenial(ds); cause != "" {
		h.Set(DegradedHeader, string(cause))
	}
	if enforced(d) {
		h.Add("RateLimit-Policy", strings.Join(policies, ", "))
		h.Add("RateLimit", strings.Join(limits, ", "))
		h.Set("X-RateLimit-Limit", strconv.FormatInt(d.Limit, 10))
		h.Set("X-RateLimit-Remaining", strconv.FormatInt(d.Remaining, 10))
		h.Set("X-RateLimit-Reset", strconv.FormatInt(effectiveWindow(d), 10))
	}
}

// quote makes a structured field's string, which holds printable ASCII only.
func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' || c == '%' {
			fmt.Fprintf(&b, "%%%02x", c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}
