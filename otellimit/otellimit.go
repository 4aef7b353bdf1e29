// Package otellimit adds OpenTelemetry spans and metrics to any ringfence.Limiter.
// Keys appear in neither.
package otellimit

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/calls"
)

const scope = "github.com/ringfence-go/ringfence/otellimit"

// Config names the providers. Nil means the global one.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Wrap gives each call a span, and records it in the histogram
// ringfence.call.duration. Only spans name rules, since a caller can make them up.
func Wrap(l ringfence.Limiter, cfg Config) (ringfence.Limiter, error) {
	tracer := cmp.Or(cfg.TracerProvider, otel.GetTracerProvider()).Tracer(scope)
	duration, err := cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scope).Float64Histogram("ringfence.call.duration",
		metric.WithUnit("s"), metric.WithDescription("How long calls to the limiter took."),
		metric.WithExplicitBucketBoundaries(25e-6, 100e-6, 250e-6, 1e-3, 5e-3, 0.02, 0.05, 0.25, 1, 2.5))
	if err != nil {
		return nil, err
	}
	return calls.Observe(l, func(ctx context.Context, name string, reqs []ringfence.Request, next func(context.Context) (ringfence.Decision, error)) {
		ctx, span := tracer.Start(ctx, "ringfence."+name)
		defer span.End()
		began := time.Now()
		d, err := next(ctx)
		attributes := []attribute.KeyValue{
			attribute.String("ringfence.call", name), attribute.String("ringfence.outcome", outcome(d, err)), attribute.Bool("ringfence.degraded", d.Degraded),
		}
		duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(attributes...))
		rules := make([]string, len(reqs))
		for i := range reqs {
			rules[i] = reqs[i].Rule
		}
		span.SetAttributes(append(attributes, attribute.StringSlice("ringfence.rules", rules), attribute.Int64("ringfence.remaining", d.Remaining))...)
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
	}), nil
}

func outcome(d ringfence.Decision, err error) string {
	switch {
	case err != nil:
		return "error"
	case d.WouldDeny:
		return "would_deny"
	case d.Allowed:
		return "allowed"
	}
	return "denied"
}
