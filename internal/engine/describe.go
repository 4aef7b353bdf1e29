package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ringfence-go/ringfence"
)

// describe leaves out the keys of overrides, but for their part in the digest.
func describe(rules []ringfence.Rule) (set ringfence.RuleSet) {
	digest := xxhash.New()
	for _, r := range slices.SortedFunc(slices.Values(rules), func(a, b ringfence.Rule) int { return strings.Compare(a.Name, b.Name) }) {
		set.Declared = append(set.Declared, ringfence.RuleSummary{Name: r.Name, Summary: Summarize(r), Local: r.Scope == ringfence.Local})
		fmt.Fprintf(digest, "%q %q %v %v %v %v %v\n", r.Name, encodeLimits(r.Limits), r.Scope, r.OnDegraded, r.AcceptLossAfter, r.Shadow, r.BlockFor)
		for _, o := range slices.SortedFunc(slices.Values(r.Overrides), func(a, b ringfence.Override) int { return strings.Compare(a.Key, b.Key) }) {
			fmt.Fprintf(digest, "%q %q\n", o.Key, encodeLimits(o.Limits))
		}
	}
	set.Digest = fmt.Sprintf("%08x", uint32(digest.Sum64()))
	return set
}

// Summarize says in one line what a rule does.
func Summarize(r ringfence.Rule) string {
	parts := []string{cmp.Or(strings.Join(spell(r.Limits), ", "), "limits come with each request")}
	note := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	note(r.BlockFor > 0, "then blocked for "+r.BlockFor.String())
	note(len(r.Overrides) > 0, fmt.Sprint("overrides: ", len(r.Overrides)))
	note(r.Scope == ringfence.Local, "for each node")
	note(r.Shadow, "shadow")
	return strings.Join(parts, "; ")
}

func spell(limits []ringfence.Limit) []string {
	spelled := make([]string, len(limits))
	for i, l := range limits {
		if spelled[i] = l.String(); l.Name != "" {
			spelled[i] = l.Name + ": " + spelled[i]
		}
	}
	return spelled
}
