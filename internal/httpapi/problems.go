package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/node"
)

func sumMemory(nodes []node.Report) (sums []node.RuleMemory) {
	byRule := map[string]node.RuleMemory{}
	for _, n := range nodes {
		for _, use := range n.Status.MemoryByRule {
			sum := byRule[use.Rule]
			byRule[use.Rule] = node.RuleMemory{Rule: use.Rule, Bytes: sum.Bytes + use.Bytes, Full: sum.Full || use.Full}
		}
	}
	return slices.SortedFunc(maps.Values(byRule), func(a, b node.RuleMemory) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Rule, b.Rule))
	})
}

func problemsOf(nodes []node.Report, memory []node.RuleMemory) (problems []string) {
	if waiting := nodes[0].Status.Waiting; waiting != "" {
		problems = append(problems, "This node has no exact answers: "+waiting)
	}
	var awaited, lostLocal []string
	for _, n := range nodes {
		if awaited = append(awaited, n.Status.Awaited...); n.Status.LostLocal {
			lostLocal = append(lostLocal, n.Status.Name)
		}
	}
	const accept = "accept the loss with: limiterd forget --lost"
	if slices.Sort(awaited); len(awaited) > 0 {
		problems = append(problems, fmt.Sprintf("Counts that were on %s are lost, so answers on them are degraded. Bring those nodes back with their data folders, or %s",
			strings.Join(slices.Compact(awaited), ", "), accept))
	} else if slices.ContainsFunc(nodes, func(n node.Report) bool { return n.Status.Lost > 0 }) {
		problems = append(problems, "Counts that were on earlier nodes are lost, so answers on them are degraded. Wait for their windows to pass, or "+accept)
	}
	if len(lostLocal) > 0 {
		problems = append(problems, fmt.Sprintf("Counts of local scope are lost on %s. Wait for their windows to pass, or %s", strings.Join(lostLocal, ", "), accept))
	}
	if i := slices.IndexFunc(memory, func(use node.RuleMemory) bool { return use.Full }); i >= 0 {
		problems = append(problems, fmt.Sprintf("Memory is short, so the rule %q takes no new keys. Add memory or nodes, or forget its counts with: limiterd drop RULE", memory[i].Rule))
	}
	return problems
}

func warningsOf(nodes []node.Report) (warnings []string) {
	var stale, differing []string
	for _, n := range nodes {
		if n.Rules.Stale {
			stale = append(stale, n.Status.Name)
		}
		if n.Rules.Digest != nodes[0].Rules.Digest {
			differing = append(differing, n.Status.Name)
		}
	}
	if len(stale) > 0 {
		warnings = append(warnings, fmt.Sprintf("The rules are stale on %s: newer ones could not be loaded. The log there says why.", some(stale)))
	}
	if len(differing) > 0 {
		warnings = append(warnings, fmt.Sprintf("The rules on %s differ from those on %s. That is expected only during a rollout.", some(differing), nodes[0].Status.Name))
	}
	return warnings
}

func some(names []string) string {
	const most = 5
	if slices.Sort(names); len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
