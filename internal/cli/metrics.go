package cli

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/promlimit"
)

// instrument returns the limiter to serve, and the handler of its metrics.
func instrument(b backend, rules *reloader) (ringfence.Limiter, http.Handler) {
	timed, latency := promlimit.Timed(b)
	reloads := func(result string, read func() int64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "ringfence_rule_reloads_total", Help: "Reloads of the rules.", ConstLabels: prometheus.Labels{"result": result},
		}, func() float64 { return float64(read()) })
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		promlimit.NewCollector(b), latency, reloads("ok", rules.reloads.Load), reloads("failed", rules.failures.Load),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "ringfence_rules_stale", Help: "Whether the last reload failed, so that older rules are in force."}, func() float64 {
			if rules.stale.Load() {
				return 1
			}
			return 0
		}),
	)
	return timed, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
