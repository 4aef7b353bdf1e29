package ringfence

// Stats counts what one limiter has answered since it started.
type Stats struct {
	// Rules has the declared rules by name, then one without a name for all others.
	Rules []RuleStats `json:"rules"`
	// DegradedBy counts inexact answers to any call, by cause.
	DegradedBy map[string]int64 `json:"degraded_by"`
	// MostDenied estimates the denials of the last minute or two. It holds keys,
	// so keep it out of logs and metrics.
	MostDenied []DeniedKey `json:"most_denied,omitempty"`
}

// RuleStats counts the answers to Allow and its kin. Each is Allowed, Denied or
// WouldDeny, and may be Degraded as well.
type RuleStats struct {
	Rule      string `json:"rule"`
	Allowed   int64  `json:"allowed"`
	Denied    int64  `json:"denied"`
	WouldDeny int64  `json:"would_deny"`
	Degraded  int64  `json:"degraded"`
}

// A DeniedKey is a key, and how often it was denied or would have been.
type DeniedKey struct {
	Rule   string `json:"rule"`
	Key    string `json:"key"`
	Denied int64  `json:"denied"`
}

// A RuleSet describes the rules that one limiter has in force.
type RuleSet struct {
	// Digest is the same at limiters that have the same rules.
	Digest string `json:"digest"`
	// Stale means that newer rules could not be loaded.
	Stale    bool          `json:"stale,omitempty"`
	Declared []RuleSummary `json:"declared,omitempty"`
}

// A RuleSummary is a rule for people to read. It holds no keys.
type RuleSummary struct {
	Name string `json:"name"`
	// Summary has its limits, and whatever else is not the default.
	Summary string `json:"summary"`
	Local   bool   `json:"local,omitempty"`
}
