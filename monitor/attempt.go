package monitor

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The outcomes of an attempt or an event.
const (
	outcomeCommitted  = "committed"
	outcomeBusy       = "busy"
	outcomeFailed     = "failed"
	outcomeDuplicate  = "duplicate"
	outcomeApplied    = "applied"
	outcomeCopied     = "copied"
	outcomeRolledBack = "rolled_back"
)

func outcomeOf(result hooks.AttemptResult) string {
	switch {
	case result.Failure.Cause == recovery.Busy:
		return outcomeBusy
	case result.Failure.Cause != "":
		return outcomeFailed
	case result.Committed:
		return outcomeCommitted
	}
	return outcomeDuplicate
}

// attempt measures one transaction. One that only moves the position gets no trace span, since an idle stream
// would make them all day.
func (s *stream) attempt(ctx context.Context, tracer trace.Tracer, lane, events int) (context.Context, func(hooks.AttemptResult)) {
	var span trace.Span
	if tracer != nil && events > 0 {
		ctx, span = tracer.Start(ctx, "tidemark.attempt", trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("tidemark.stream", s.name), attribute.Int("tidemark.lane", lane), attribute.Int("tidemark.events", events)))
	}
	began := time.Now()
	return ctx, func(result hooks.AttemptResult) {
		outcome := outcomeOf(result)
		s.meter.attempted(outcome, events, result, time.Since(began))
		if span == nil {
			return
		}
		span.SetAttributes(attribute.String("tidemark.outcome", outcome))
		if outcome == outcomeFailed {
			span.SetAttributes(attribute.String("error.type", string(result.Failure.Cause)))
			span.SetStatus(codes.Error, withoutTokens(result.Failure.Message))
		}
		span.End()
	}
}
