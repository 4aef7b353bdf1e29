// Package otellimit adds OpenTelemetry spans and metrics to any ringfence.Limiter.
// Keys appear in neither.
package otellimit

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/observe"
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
		metric.WithUnit("s"), metric.WithDescription(observe.DurationHelp),
		metric.WithExplicitBucketBoundaries(observe.DurationBuckets()...))
	if err != nil {
		return nil, err
	}
	return observe.Wrap(l, observer{tracer, duration}), nil
}

type observer struct {
	tracer   trace.Tracer
	duration metric.Float64Histogram
}

func (ob observer) Start(ctx context.Context, call string) context.Context {
	ctx, _ = ob.tracer.Start(ctx, "ringfence."+call)
	return ctx
}

func (ob observer) End(ctx context.Context, o observe.Observation) {
	attributes := []attribute.KeyValue{
		attribute.String("ringfence.call", o.Call), attribute.String("ringfence.outcome", outcome(o.Decision, o.Err)),
		attribute.Bool("ringfence.degraded", o.Decision.Degraded),
		attribute.String("ringfence.cause", string(o.Decision.Cause)),
	}
	ob.duration.Record(ctx, o.Took.Seconds(), metric.WithAttributes(attributes...))
	rules := make([]string, max(1, len(o.Requests)))
	rules[0] = o.Rule
	for i, req := range o.Requests {
		rules[i] = req.Rule
	}
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(append(attributes, attribute.StringSlice("ringfence.rules", rules), attribute.Int64("ringfence.remaining", o.Decision.Remaining))...)
	if o.Err != nil {
		span.SetStatus(codes.Error, o.Err.Error())
	}
	span.End()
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
