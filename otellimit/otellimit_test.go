package otellimit_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/otellimit"
)

func ExampleWrap() {
	n, _ := node.Start(context.Background(), node.Config{})
	defer n.Close()
	limiter, _ := otellimit.Wrap(n, otellimit.Config{})
	d, _ := limiter.Allow(context.Background(), ringfence.Request{Key: "acme", Limits: []ringfence.Limit{{Count: 5, Window: time.Second}}})
	fmt.Println(d.Allowed)
	// Output: true
}

func TestSpansAndMetricsHoldNoKey(t *testing.T) {
	spans, reader := tracetest.NewSpanRecorder(), metric.NewManualReader()
	l, err := otellimit.Wrap(nodetest.Start(t, node.Config{Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("1/h")}}}), otellimit.Config{
		TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans)), MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)),
	})
	require.NoError(t, err)
	for _, rule := range []string{"r", "r", "unknown"} {
		_, _ = l.Allow(t.Context(), ringfence.Request{Rule: rule, Key: "sk-live"})
	}
	require.Len(t, spans.Ended(), 3)
	for i, outcome := range []string{"allowed", "denied", "error"} {
		span := spans.Ended()[i]
		assert.Equal(t, "ringfence.allow", span.Name())
		assert.Contains(t, span.Attributes(), attribute.String("ringfence.outcome", outcome))
		assert.Equal(t, outcome == "error", span.Status().Code == codes.Error)
		assert.NotContains(t, fmt.Sprint(span.Attributes(), span.Status()), "sk-live")
	}
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	assert.Len(t, collected.ScopeMetrics[0].Metrics[0].Data.(metricdata.Histogram[float64]).DataPoints, 3)
}
