package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	waitsBehind = "it waits behind an earlier change to its document"
	unwanted    = "the process that retried it has no projector for it"
)

var _ pipeline.Unparker = (*attempt)(nil)

// apply publishes an event, or parks it.
func (a *attempt) apply(ctx context.Context, e *pipeline.Event) error {
	lot := a.writer.lot
	if e.Defect != nil {
		return a.park(ctx, e, e.Defect.Err.Error())
	}
	queue := lot.of(e)
	if slices.ContainsFunc(queue, lot.whole) {
		return a.park(ctx, e, waitsBehind)
	}
	// A drop or a rename has no document by which it could be retried.
	bad, err := a.publish(ctx, e, a.writer.projectors, a.lease.park && e.Op.OnDocument())
	if bad != nil {
		return a.park(ctx, e, bad.Err.Error())
	}
	if err == nil {
		lot.supersede(queue, e)
	}
	return err
}

func (a *attempt) park(ctx context.Context, e *pipeline.Event, reason string) error {
	w, lot := a.writer, a.writer.lot
	entry := pipeline.Parked{Number: lot.last + 1, Target: "*", Event: *e, Reason: reason, At: time.Now().UTC()}
	for i := range w.projectors {
		p := &w.projectors[i]
		entry.Whole = entry.Whole || !p.bridge && p.wants(e) && e.Defect == nil
		if slices.ContainsFunc(p.needs, func(n pipeline.Need) bool { return n.Collection == e.Match }) {
			entry.Target = e.Match
		}
	}
	lost := w.withhold(&entry)
	if lost == withheldNeeded {
		return cannotPark(e, shorten(entry.Reason))
	}
	if queue := lot.of(e); len(queue) > 0 && !lot.whole(queue[len(queue)-1]) {
		if entry.Whole {
			lot.supersede(queue[len(queue)-1:], e) // or its retry would put a newer state before this one
		} else {
			entry.Number = queue[len(queue)-1]
		}
	}
	if entry.Number > lot.last && len(lot.slots) >= w.maxParked {
		full := decoding.BadEvent(e, fmt.Errorf("%d events are parked, which is the most that a Kafka sink keeps, and this one would join them: %s", len(lot.slots), shorten(entry.Reason)))
		full.Remedy = "Mend their cause and run `tidemark dlq retry`, or give them up with `tidemark dlq drop`"
		return full
	}
	if err := w.shelve(&entry, lost); err != nil {
		return err
	}
	return a.relieve(ctx)
}

// shelve buffers an entry that has been through withhold, in place of any that has its number.
func (w *writer) shelve(entry *pipeline.Parked, lost withheld) error {
	lost = max(lost, w.lot.slots[entry.Number].withheld)
	records, err := cut(w.heading(), entry, lost, w.checkpoint.MaxBatchBytes)
	if err != nil {
		return err
	}
	w.lot.put(entry.Number, slot{document: documentOf(&entry.Event), whole: entry.Whole, withheld: lost, pieces: len(records)})
	for _, r := range records {
		if err := w.buffer.Add(w.checkpoint, 0, r, noEvent); err != nil {
			return &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("park an event: %w", err),
				Remedy: "Raise max.message.bytes of the checkpoint topic"}
		}
	}
	return nil
}

func (a *attempt) Retry(ctx context.Context, entries []pipeline.Parked) error {
	return a.do(ctx, func(ctx context.Context) error {
		alive := heartbeat.From(ctx)
		for _, entry := range entries {
			if err := a.retry(ctx, entry); err != nil {
				return err
			}
			alive.Beat()
		}
		return nil
	})
}

func (a *attempt) retry(ctx context.Context, entry pipeline.Parked) error {
	w := a.writer
	if s, found := w.lot.slots[entry.Number]; !found || w.lot.queues[s.document][0] != entry.Number || s.withheld == withheldNeeded {
		return nil
	}
	e, projectors := format.Retried(entry), w.projectors
	if !entry.Whole {
		// No other projector has missed anything, and none is given a change that did not happen.
		e.Walk, projectors = nil, slices.DeleteFunc(slices.Clone(projectors), func(p running) bool { return !p.bridge })
	}
	reason := unwanted
	if slices.ContainsFunc(projectors, func(p running) bool { return p.bridge != entry.Whole && p.wants(&e) }) {
		a.noteChange(&e)
		bad, err := a.publish(ctx, &e, projectors, true)
		if err != nil {
			return err
		}
		if bad == nil {
			w.lot.remove(entry.Number)
			return nil
		}
		reason = bad.Err.Error()
	}
	if shorten(reason) == entry.Reason {
		return nil
	}
	entry.Reason = reason
	lost := w.withhold(&entry)
	if err := w.shelve(&entry, lost); err != nil {
		return err
	}
	return a.relieve(ctx)
}

func (a *attempt) Drop(ctx context.Context, numbers []int64) error {
	return a.do(ctx, func(context.Context) error {
		for _, number := range numbers {
			a.writer.lot.remove(number)
		}
		return nil
	})
}
