package otellimit_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/otellimit"
	"github.com/ringfence-go/ringfence/promlimit"
)

func TestOnOneRegistryWithPromlimit(t *testing.T) {
	registry, n := prometheus.NewRegistry(), nodetest.Start(t, node.Config{})
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	require.NoError(t, err)
	timed, latency := promlimit.Timed(n)
	registry.MustRegister(latency, promlimit.NewCollector(n))
	l, err := otellimit.Wrap(timed, otellimit.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))})
	require.NoError(t, err)
	_, err = l.Allow(t.Context(), ringfence.Request{Key: "k", Limits: limitertest.Limits("1/s")})
	require.NoError(t, err)

	families, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]int{}
	for _, f := range families {
		series[f.GetName()] = len(f.GetMetric())
	}
	assert.Equal(t, 2, series["ringfence_call_duration_seconds"])
}
