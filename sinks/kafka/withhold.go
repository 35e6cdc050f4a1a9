package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// withheld says what a parked event has lost, since no field that a bridge excludes is stored in the checkpoint topic.
// Entries store its number.
type withheld int

const (
	withheldNothing withheld = 0
	// withheldUnused is for fields that no projector is known to read.
	withheldUnused withheld = 1
	// withheldNeeded is for fields without which a projector would make other records.
	withheldNeeded withheld = 2
)

// note is what a listing adds to an entry's reason.
func (w withheld) note() string {
	switch w {
	case withheldUnused:
		return " (it is kept without the sink's excluded fields, and a retry is made without them)"
	case withheldNeeded:
		return " (it cannot be retried, since it is kept without an excluded field that a projector reads: drop it, and rebuild)"
	}
	return ""
}

// withhold takes the excluded fields out of an entry's event and reason.
func (w *writer) withhold(entry *pipeline.Parked) withheld {
	original := entry.Event
	kept, err := original, error(nil)
	for _, p := range w.projectors {
		if p.excluder != nil && err == nil {
			kept, err = p.excluder.WithoutExcluded(kept)
		}
	}
	if err != nil { // the excluded fields cannot be found, so nothing of the document is kept
		kept.Document, kept.Before, kept.Survivor, kept.Delta, kept.Raw = nil, nil, nil, nil, nil
	}
	entry.Event = kept
	if format.SameValues(&original, &kept) {
		return withheldNothing
	}
	entry.Reason = format.Redact(entry.Reason, &original, &kept)
	if !entry.Whole {
		return withheldNothing // its retry reads the document again
	}
	for i := range w.projectors {
		if p := &w.projectors[i]; err != nil || (p.wants(&original) && p.misses(&original, &kept)) {
			return withheldNeeded
		}
	}
	return withheldUnused
}

// redactingErrors returns a projection whose errors quote no excluded value. They go to the log, and to the
// checkpoint topic with the holder's report.
func (w *writer) redactingErrors(project projection) projection {
	return func(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error {
		err := project(ctx, e, emit)
		if err == nil {
			return nil
		}
		fault, classified := errors.AsType[*recovery.Fault](err)
		quoting := err
		if classified {
			quoting = fault.Err
		}
		entry := pipeline.Parked{Event: *e, Reason: quoting.Error()}
		w.withhold(&entry)
		switch {
		case entry.Reason == quoting.Error():
			return err
		case !classified:
			return errors.New(entry.Reason)
		}
		redacted := *fault
		redacted.Err = errors.New(entry.Reason)
		return &redacted
	}
}

// misses reports whether the projector is known to read something that an event has and its kept form lacks.
func (r *running) misses(e, kept *pipeline.Event) bool {
	switch {
	case !r.bridge:
		return r.decodesDifferently(e, kept)
	case r.excluder == nil:
		return true
	}
	own, err := r.excluder.WithoutExcluded(*e)
	return err != nil || !format.SameValues(&own, kept)
}

// decodesDifferently reports whether a struct T has a field for something in which two forms of an event differ. A
// type that takes any field, such as bson.Raw, does not show which of them its projector reads.
func decodesDifferently[T any](e, kept *pipeline.Event) bool {
	if reflect.TypeFor[T]().Kind() != reflect.Struct {
		return false
	}
	a, errA := decoding.Decoder[T]{}.Change(e)
	b, errB := decoding.Decoder[T]{}.Change(kept)
	return (errA == nil) != (errB == nil) || !reflect.DeepEqual([]*T{a.Document, a.Before, a.Survivor}, []*T{b.Document, b.Before, b.Survivor})
}

// cannotPark is the fault for an event whose retry would lack a field that it needs. The source still has all of it.
func cannotPark(e *pipeline.Event, reason string) error {
	bad := decoding.BadEvent(e, fmt.Errorf("%s; it cannot be parked, because a projector reads an excluded field of it, and those are never stored", reason))
	bad.Remedy = "Mend the cause and run again, or leave the event out with pipeline.Skip. To park such events, give that projector a sink of its own"
	return bad
}

// withholdFromParked stores again each entry that was parked with a field which is excluded by now. The entries
// commit with the attempt that has opened the lot.
func (l *lease) withholdFromParked(ctx context.Context, found *shelf) error {
	w := l.writer
	if !slices.ContainsFunc(w.projectors, func(p running) bool { return p.excluder != nil }) {
		return nil
	}
	numbers := slices.DeleteFunc(found.numbers(0, w.state.Parked), func(n int64) bool { return !found.slots[n].whole })
	for len(numbers) > 0 {
		page := found.firstPage(numbers)
		numbers = numbers[len(page):]
		entries, complete, err := found.fetch(ctx, l.journal, page)
		if err != nil {
			return err
		}
		if !complete {
			return l.journal.errPieceDeleted()
		}
		for _, entry := range entries {
			raw := entry.Event.Raw
			lost := w.withhold(&entry)
			if lost == withheldNothing && bytes.Equal(raw, entry.Event.Raw) {
				continue
			}
			if err := w.shelve(&entry, lost); err != nil {
				return err
			}
		}
		heartbeat.From(ctx).Beat()
		if err := l.flushIfFull(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (l *lease) flushIfFull(ctx context.Context) error {
	if l.writer.buffer.Bytes() < maxBuffered {
		return nil
	}
	if err := l.stillHeld(ctx); err != nil {
		return err
	}
	return l.writer.flush(ctx)
}
