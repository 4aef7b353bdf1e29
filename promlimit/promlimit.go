// Package promlimit exports a limiter's metrics to Prometheus. The number of series
// depends on the declared rules alone, never on keys or requests.
package promlimit

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/observe"
	"github.com/ringfence-go/ringfence/node"
)

// A Source is a *node.Node or a *redislimit.Limiter.
type Source interface {
	Stats() ringfence.Stats
}

// NewCollector reads the source at each scrape, and adds nothing to its calls.
func NewCollector(source Source) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		stats := source.Stats()
		collectStats(out, stats)
		if n, isNode := source.(interface{ Status() node.Status }); isNode {
			status := n.Status()
			collectStatus(out, status)
			collectMemory(out, stats.Rules, status.MemoryByRule)
		}
	})
}

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ringfence_"+name, help, labels, nil)
}

func collectStats(out chan<- prometheus.Metric, s ringfence.Stats) {
	count := func(d *prometheus.Desc, n int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n), labels...)
	}
	decisions := desc("decisions_total", "Decisions on calls made here. The rule is empty for undeclared ones.", "rule", "outcome")
	degraded := desc("degraded_decisions_total", "Those of the decisions that were not exact.", "rule")
	for _, r := range s.Rules {
		count(decisions, r.Allowed, r.Rule, "allowed")
		count(decisions, r.Denied, r.Rule, "denied")
		count(decisions, r.WouldDeny, r.Rule, "would_deny")
		count(degraded, r.Degraded, r.Rule)
	}
	causes := desc("degraded_total", "Answers to any call that were not exact, by cause.", "cause")
	for cause, n := range s.DegradedBy {
		count(causes, n, cause)
	}
}

func collectStatus(out chan<- prometheus.Metric, s node.Status) {
	gauge := func(name, help string, value int64) {
		out <- prometheus.MustNewConstMetric(desc(name, help), prometheus.GaugeValue, float64(value))
	}
	one := map[bool]int64{true: 1}
	gauge("ready", "Whether this node has joined and has its copies.", one[s.Ready])
	gauge("settled", "Whether every partition has both its copies.", one[s.Settled])
	gauge("members", "Live members of the cluster.", int64(len(s.Members)))
	var holders int64
	for _, m := range s.Members {
		holders += one[m.Holder]
	}
	gauge("holders", "Those of them that hold counts.", holders)
	gauge("holder", "Whether this node is one.", one[s.Holder])
	gauge("absent_members", "Holders that this node cannot reach.", int64(len(s.Absent)))
	gauge("epoch", "The number of the cluster's epoch.", int64(s.Epoch))
	gauge("unsettled_partitions", "This node's partitions that wait for a copy.", int64(s.Recovering))
	gauge("lost_partitions", "This node's partitions that have lost counts.", int64(s.Lost))
	gauge("lost_local", "Whether counts of local scope are lost.", one[s.LostLocal])
	gauge("keys", "Keys held, as owner or backup.", int64(s.Keys))
	gauge("memory_bytes", "Memory that counts take.", s.MemoryBytes)
	gauge("memory_cap_bytes", "The cap on that. From two thirds of it, the largest rule takes no new keys.", s.MemoryCap)
	gauge("snapshots_damaged", "Files of the journal that were set aside at the start.", s.SnapshotsDamaged)
	out <- prometheus.MustNewConstMetric(desc("snapshot_failures_total", "Writes of the journal that failed."), prometheus.CounterValue, float64(s.SnapshotFailures))
}

func collectMemory(out chan<- prometheus.Metric, rules []ringfence.RuleStats, uses []node.RuleMemory) {
	byRule := map[string]node.RuleMemory{}
	for _, r := range rules {
		byRule[r.Rule] = node.RuleMemory{}
	}
	for _, use := range uses {
		if _, declared := byRule[use.Rule]; !declared {
			use.Rule = ""
		}
		byRule[use.Rule] = node.RuleMemory{Bytes: byRule[use.Rule].Bytes + use.Bytes, Full: byRule[use.Rule].Full || use.Full}
	}
	bytes := desc("rule_memory_bytes", "Memory that a rule's counts take. The rule is empty for undeclared ones.", "rule")
	full := desc("rule_full", "Whether memory is short, and the rule takes no new keys.", "rule")
	for rule, use := range byRule {
		out <- prometheus.MustNewConstMetric(bytes, prometheus.GaugeValue, float64(use.Bytes), rule)
		out <- prometheus.MustNewConstMetric(full, prometheus.GaugeValue, map[bool]float64{true: 1}[use.Full], rule)
	}
}

// Timed wraps any Limiter, and returns the collector of its latency and errors.
func Timed(l ringfence.Limiter) (ringfence.Limiter, prometheus.Collector) {
	latency := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "ringfence_call_duration_seconds", Help: observe.DurationHelp,
		Buckets: observe.DurationBuckets(),
	}, []string{"call"})
	failures := prometheus.NewCounter(prometheus.CounterOpts{Name: "ringfence_call_errors_total", Help: "Calls that ended in an error."})
	t := timer{latency, failures}
	return observe.Wrap(l, t), t
}

type timer struct {
	latency  *prometheus.HistogramVec
	failures prometheus.Counter
}

func (timer) Start(ctx context.Context, _ string) context.Context { return ctx }

func (t timer) End(_ context.Context, o observe.Observation) {
	if t.latency.WithLabelValues(o.Call).Observe(o.Took.Seconds()); o.Err != nil {
		t.failures.Inc()
	}
}

func (t timer) Describe(out chan<- *prometheus.Desc) {
	t.latency.Describe(out)
	t.failures.Describe(out)
}

func (t timer) Collect(out chan<- prometheus.Metric) {
	t.latency.Collect(out)
	t.failures.Collect(out)
}
