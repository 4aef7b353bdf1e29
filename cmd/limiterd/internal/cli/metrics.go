package cli

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/promlimit"
)

// instrument returns the limiter to serve, and the handler of its metrics.
func instrument(b backend, rules *reloader[config.Config], certificateStale *atomic.Bool, alarms *alarm.Board) (ringfence.Limiter, http.Handler) {
	timed, latency := promlimit.Timed(b)
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), promlimit.NewCollector(b), latency)
	counter := func(name, help, label, value string, read func() int64) {
		opts := prometheus.CounterOpts{Name: "ringfence_" + name, Help: help, ConstLabels: prometheus.Labels{label: value}}
		registry.MustRegister(prometheus.NewCounterFunc(opts, func() float64 { return float64(read()) }))
	}
	gauge := func(name, help string, read func() int) {
		opts := prometheus.GaugeOpts{Name: "ringfence_" + name, Help: help}
		registry.MustRegister(prometheus.NewGaugeFunc(opts, func() float64 { return float64(read()) }))
	}
	one := map[bool]int{true: 1}
	counter("rule_reloads_total", "Reloads of the rules.", "result", "ok", rules.reloads.Load)
	counter("rule_reloads_total", "Reloads of the rules.", "result", "failed", rules.failures.Load)
	gauge("rules_stale", "Whether the last reload failed, so that older rules are in force.", func() int { return one[rules.stale.Load()] })
	gauge("rules_warnings", "Doubtful rules, and files that were left out.", func() int { return len(rules.current.Load().Warnings) })
	gauge("certificate_stale", "Whether the last reload failed, so that an older certificate is served.", func() int { return one[certificateStale.Load()] })
	for cause := range alarm.Causes {
		counter("setup_faults_total", "Calls that show a fault in a gateway's set-up.", "cause", cause.String(), func() int64 { return alarms.Count(cause) })
	}
	return timed, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
