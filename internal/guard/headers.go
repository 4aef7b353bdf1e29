package guard

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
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
	policies, limits := make([]byte, 0, 128), make([]byte, 0, 128)
	for i, d := range ds {
		if !enforced(d) {
			continue
		} else if len(policies) > 0 {
			policies, limits = append(policies, ", "...), append(limits, ", "...)
		}
		name := policyName(reqs[i].Rule, d.LimitName, policies, h["Ratelimit-Policy"])
		policies = appendParameter(append(policies, name...), ";q=", d.Limit)
		if limits = appendParameter(append(limits, name...), ";a=", d.Remaining); d.InFlight {
			policies = append(policies, `;qu="concurrent-requests"`...)
		} else {
			policies, limits = appendParameter(policies, ";w=", seconds(d.Window)), appendParameter(limits, ";w=", max(1, effectiveWindow(d)))
		}
	}
	d := ds.Tightest()
	if !d.Allowed {
		h.Set("Retry-After", strconv.FormatInt(effectiveWindow(d), 10))
	}
	if cause := DoubtfulDenial(ds); cause != "" {
		h.Set(DegradedHeader, string(cause))
	}
	if enforced(d) {
		// The names are as net/http spells them, which spares it the work.
		h.Add("Ratelimit-Policy", string(policies))
		h.Add("Ratelimit", string(limits))
		h.Set("X-Ratelimit-Limit", strconv.FormatInt(d.Limit, 10))
		h.Set("X-Ratelimit-Remaining", strconv.FormatInt(d.Remaining, 10))
		h.Set("X-Ratelimit-Reset", strconv.FormatInt(effectiveWindow(d), 10))
	}
}

func appendParameter(b []byte, name string, n int64) []byte {
	return strconv.AppendInt(append(b, name...), min(n, maxInteger), 10)
}

// policyName is numbered if the header has it already, from this check or from another middleware.
func policyName(rule, limit string, own []byte, others []string) string {
	if limit != "" {
		rule += ":" + limit
	}
	name := quote(rule)
	for n := 2; bytes.Contains(own, []byte(name+";q=")) || slices.ContainsFunc(others, func(o string) bool { return strings.Contains(o, name+";q=") }); n++ {
		name = quote(rule + "-" + strconv.Itoa(n))
	}
	return name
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
