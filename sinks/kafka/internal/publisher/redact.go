package publisher

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// redact removes the fields that any bridge excludes from an entry's event and from its reason.
func (p *Publisher) redact(entry *pipeline.Parked) ledger.Redaction {
	original, redacted := entry.Event, entry.Event
	var err error
	for _, projector := range p.projectors {
		if projector.excludesFields() && err == nil {
			redacted, err = projector.encoder.WithoutExcluded(redacted)
		}
	}
	if err != nil { // The excluded fields cannot be found, so nothing of the document is kept.
		redacted.Document, redacted.Before, redacted.Survivor, redacted.Delta, redacted.Raw = nil, nil, nil, nil, nil
	}
	entry.Event = redacted
	if format.SameValues(&original, &redacted) {
		return ledger.RedactedNothing
	}
	entry.Reason = format.Redact(entry.Reason, &original, &redacted)
	if !entry.Whole {
		return ledger.RedactedNothing // Its retry reads the document again.
	}
	for _, projector := range p.projectors {
		if err != nil || (projector.wants(&original) && projector.readsRedacted(&original, &redacted)) {
			return ledger.RedactedNeeded
		}
	}
	return ledger.RedactedUnused
}

// readsRedacted reports whether the projector is known to read something that the redacted event lacks.
func (p *activeProjector) readsRedacted(e, redacted *pipeline.Event) bool {
	switch {
	case !p.spec.Bridge:
		return p.spec.DecodesDifferently(e, redacted)
	case !p.excludesFields(), !p.encoder.SameEffect(e, redacted):
		return true
	}
	published, err := p.encoder.WithoutExcluded(*e)
	return err != nil || !format.SameValues(&published, redacted)
}

// redactError removes the event's excluded values from a projector's error, which may be nil. Such an error goes to
// the log, and to the checkpoint topic with the holder's report.
func (p *Publisher) redactError(e *pipeline.Event, err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	fault, isFault := errors.AsType[*recovery.Fault](err)
	if isFault {
		text = fault.Err.Error()
	}
	entry := pipeline.Parked{Event: *e, Reason: text}
	p.redact(&entry)
	switch {
	case entry.Reason == text:
		return err
	case !isFault:
		return errors.New(entry.Reason)
	}
	redacted := *fault
	redacted.Err = errors.New(entry.Reason)
	return &redacted
}

// redactParked stores each parked event again that has a field which has been excluded since it was parked. The new
// records commit with this attempt, and compaction later removes the old ones.
func (a *Attempt) redactParked(ctx context.Context) error {
	p := a.p
	if !slices.ContainsFunc(p.projectors, (*activeProjector).excludesFields) {
		return nil
	}
	return p.parked.VisitWhole(ctx, func(page []pipeline.Parked) error {
		for _, entry := range page {
			raw := entry.Event.Raw
			redaction := p.redact(&entry)
			if redaction == ledger.RedactedNothing && bytes.Equal(raw, entry.Event.Raw) {
				continue
			}
			if err := p.parked.Put(&entry, redaction); err != nil {
				return err
			}
		}
		heartbeat.From(ctx).Beat()
		return a.FlushIfFull(ctx)
	})
}
