package ringfence

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A Rule names a set of limits that each key gets for itself.
type Rule struct {
	Name string
	// Limits must all have room for a call to pass. A rule without any serves
	// only requests that bring their own.
	Limits     []Limit
	Overrides  []Override
	Scope      Scope
	OnDegraded Policy
	// AcceptLossAfter lets a Deny rule go on from what is known, marked, that long after
	// counts were lost. Zero means that it waits for an operator, or for its window to pass.
	AcceptLossAfter time.Duration
	// Shadow rules count and report, but never deny.
	Shadow bool
	// BlockFor locks a key out for so long when a call is denied. Calls meanwhile do not lengthen that.
	// It ends early if a Settle gives back what the call was denied for.
	BlockFor time.Duration
}

// An Override gives some keys other limits than the rule's.
type Override struct {
	// Key is an exact key, a range of addresses like "192.0.2.0/24" or, if it ends in
	// "*", a prefix. An exact key wins, then the narrowest range, then the longest prefix.
	Key    string
	Limits []Limit
	// Unlimited admits everything and counts nothing.
	Unlimited bool
}

// Scope says who shares a count.
type Scope uint8

// The scopes. Global is the default.
const (
	Global Scope = iota // the whole cluster
	Local               // each node by itself
)

// Policy says what to answer when no exact answer is to be had.
type Policy uint8

// The policies. Share is the default.
const (
	Share Policy = iota // each node admits its share of the limit
	Deny                // for hard caps
	Allow               // admit, and record it
)

// Validate reports the first thing that is wrong with the rule.
func (r Rule) Validate() error {
	if r.Name == "" {
		return errors.New("a rule needs a name")
	}
	if err := ValidateName(r.Name); err != nil {
		return err
	}
	if err := r.validateBody(); err != nil {
		return fmt.Errorf("rule %q: %w", r.Name, err)
	}
	return nil
}

func (r Rule) validateBody() error {
	if r.Scope > Local {
		return fmt.Errorf("scope %d is neither Global nor Local", r.Scope)
	}
	if r.OnDegraded > Allow {
		return fmt.Errorf("policy %d is none of Share, Deny and Allow", r.OnDegraded)
	}
	if r.AcceptLossAfter != 0 && r.OnDegraded != Deny {
		return errors.New("accept_loss_after needs on_degraded: deny; the other policies go on at once")
	}
	if r.AcceptLossAfter != 0 && (r.AcceptLossAfter < MinWindow || r.AcceptLossAfter > MaxWindow) {
		return fmt.Errorf("accept_loss_after is %s; it must be from 1ms to 366d", r.AcceptLossAfter)
	}
	if r.BlockFor != 0 && (r.BlockFor < MinWindow || r.BlockFor > MaxWindow) {
		return fmt.Errorf("block_for is %s; it must be from 1ms to 366d", r.BlockFor)
	}
	if err := ValidateLimits(r.Limits); err != nil {
		return err
	}
	// Overrides are named by position, because keys are often secrets.
	positions := make(map[string]int, len(r.Overrides))
	for i, o := range r.Overrides {
		if err := o.Validate(); err != nil {
			return fmt.Errorf("override %d: %w", i+1, err)
		}
		if earlier, repeated := positions[o.Key]; repeated {
			return fmt.Errorf("overrides %d and %d have the same key", earlier, i+1)
		}
		positions[o.Key] = i + 1
	}
	return nil
}

// Validate reports the first thing that is wrong with the override.
func (o Override) Validate() error {
	switch {
	case o.Key == "":
		return errors.New("the key is empty")
	case len(o.Key) > MaxKeyBytes:
		return fmt.Errorf("the key has %d bytes; the most is %d", len(o.Key), MaxKeyBytes)
	case strings.Contains(strings.TrimSuffix(o.Key, "*"), "*"):
		return errors.New(`"*" may stand only at the end of a key, where it marks a prefix`)
	case o.Unlimited == (len(o.Limits) > 0):
		return errors.New("give either limits or unlimited")
	}
	return ValidateLimits(o.Limits)
}

// ValidateName checks the name of a rule or node: printable UTF-8 of at most
// MaxNameBytes, so that it is safe to show.
func ValidateName(name string) error {
	if len(name) > MaxNameBytes {
		return fmt.Errorf("a name has %d bytes; the most is %d", len(name), MaxNameBytes)
	}
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("name %q holds a character that cannot be printed", name)
	}
	return nil
}

// HasSlots reports whether any of the rule's limits is on calls in flight.
func (r Rule) HasSlots() bool {
	inFlight := func(l Limit) bool { return l.InFlight }
	return slices.ContainsFunc(r.Limits, inFlight) ||
		slices.ContainsFunc(r.Overrides, func(o Override) bool { return slices.ContainsFunc(o.Limits, inFlight) })
}
