package publisher

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// loadParked loads the index of parked events, unless the publisher has it. No transaction may be open.
func (a *Attempt) loadParked(ctx context.Context) (err error) {
	p := a.p
	if p.parked != nil {
		return nil
	}
	p.parked, err = p.lease.Topic.LoadParked(ctx, p.state.Parked, p.Ledger)
	if err == nil {
		err = a.redactParked(ctx)
	}
	if err != nil {
		p.parked = nil
	}
	return p.classify(ctx, err)
}

// Apply publishes an event, or parks it.
func (a *Attempt) Apply(ctx context.Context, e *pipeline.Event) error {
	if e.Defect != nil {
		return a.park(ctx, e, e.Defect.Err.Error())
	}
	target := parking.SoleTarget(e)
	if entry := e.InLog(target); entry != nil && entry.Defect != nil {
		return a.park(ctx, e, entry.Defect.Error())
	}
	if outbox := a.p.outboxOf(e); outbox != nil {
		if outbox.Ignores(e) {
			if warning := outbox.Warning(e); warning != "" {
				a.p.Log.Warn(warning)
			}
			return nil
		}
		e.Aggregate, _ = outbox.Aggregate(e)
	}
	parked := a.p.parked
	queue := parked.Queue(e)
	if parked.Blocks(queue) {
		return a.park(ctx, e, parking.WhyWaiting(e, target))
	}
	bad, err := a.publish(ctx, e, a.p.projectors, a.p.park && parking.CanPark(e))
	if bad != nil {
		return a.park(ctx, e, bad.Err.Error())
	}
	if err == nil && len(queue) > 0 && !a.p.skips(e) {
		parked.Supersede(queue, e)
	}
	return err
}

// skips reports whether a bridge's route leaves out the event, which then does not make up for a parked one.
func (p *Publisher) skips(e *pipeline.Event) bool {
	return slices.ContainsFunc(p.projectors, func(b *activeProjector) bool { return b.spec.Bridge && b.selects(e) && b.encoder.Skips(e) })
}

// Blocked reports whether the event would have to wait behind parked events of its document.
func (a *Attempt) Blocked(e *pipeline.Event) bool { return a.p.parked.Blocks(a.p.parked.Queue(e)) }

// Repair publishes a document through the bridge with that index, and reports whether its topic can take the record.
// If it cannot, that is a finding of the repair, so the event is not parked and the stream does not halt.
func (a *Attempt) Repair(ctx context.Context, e *pipeline.Event, bridge int) (repaired bool, err error) {
	p := a.p
	bad, err := a.publish(ctx, e, p.projectors[bridge:bridge+1], true)
	repaired = bad == nil && err == nil
	// If the sink has another bridge, a parked event of the document may be for that one.
	isOtherBridge := func(other *activeProjector) bool { return other.spec.Bridge && other != p.projectors[bridge] }
	if repaired && !slices.ContainsFunc(p.projectors, isOtherBridge) {
		p.parked.Supersede(p.parked.Queue(e), e)
	}
	return repaired, err
}

func (a *Attempt) park(ctx context.Context, e *pipeline.Event, reason string) error {
	p := a.p
	entry := pipeline.Parked{Target: "*", Event: *e, Reason: reason, At: time.Now().UTC()}
	for _, projector := range p.projectors {
		entry.Whole = entry.Whole || (projector.needsWhole(e) && projector.wants(e) && e.Defect == nil)
		if slices.ContainsFunc(projector.spec.Needs, func(n pipeline.Need) bool { return n.Collection == e.Match }) {
			entry.Target = e.Match
		}
	}
	if len(e.Logs) > 0 {
		entry.Target, entry.Whole = parking.SoleTarget(e), true
	}
	redaction := p.redact(&entry)
	if redaction == ledger.RedactedNeeded {
		// A retry would lack a field that it needs. The stream halts, so the source still has the whole event.
		bad := decoding.BadEvent(e, fmt.Errorf("%s; it cannot be parked, because a projector reads an excluded field of it, "+
			"and those are never stored", parking.Shorten(entry.Reason)))
		bad.Remedy = "Fix the cause and run again, or skip the event with pipeline.Skip. To park such events, give that projector a sink of its own"
		return bad
	}
	if !entry.Whole {
		if err := a.publishOldKeys(ctx, e); err != nil {
			return err
		}
	}
	a.report.Add(entry.Target, e)
	isNew := p.parked.AssignNumber(&entry)
	if count := p.parked.Count().Count; isNew && count >= int64(p.MaxParked) {
		return parking.Full(e, fmt.Sprintf("%d events are parked, which is the most that a Kafka sink keeps", count), entry.Reason)
	}
	if err := p.parked.Put(&entry, redaction); err != nil {
		return err
	}
	return a.FlushIfFull(ctx)
}

// Retry publishes a parked event and removes it. If the event is still bad, Retry updates its reason instead. It calls
// beforePublish with the event just before it gives that to the projectors.
func (a *Attempt) Retry(ctx context.Context, entry pipeline.Parked, beforePublish func(*pipeline.Event)) error {
	p := a.p
	if !p.parked.CanRetry(entry.Number) {
		return nil
	}
	e, projectors := parking.Retried(entry), p.projectors
	if !entry.Whole {
		// Only the bridges have missed anything. The other projectors must not get a change that did not happen.
		e.Walk, projectors = nil, slices.DeleteFunc(slices.Clone(projectors), func(p *activeProjector) bool { return !p.spec.Bridge })
	}
	reason := "the process that retried it has no projector for it"
	if slices.ContainsFunc(projectors, func(p *activeProjector) bool {
		return (p.needsWhole(&e) == entry.Whole || len(e.Logs) > 0) && p.wants(&e)
	}) {
		beforePublish(&e)
		bad, err := a.publish(ctx, &e, projectors, true)
		if err != nil {
			return err
		}
		if bad == nil {
			p.parked.Remove(entry.Number)
			a.report.Retried = append(a.report.Retried, entry.Number)
			return nil
		}
		reason = bad.Err.Error()
	}
	if parking.Shorten(reason) == entry.Reason {
		return nil
	}
	entry.Reason = reason
	redaction := p.redact(&entry)
	if err := p.parked.Put(&entry, redaction); err != nil {
		return err
	}
	return a.FlushIfFull(ctx)
}

// Drop removes the parked event with that number, if there is one.
func (a *Attempt) Drop(number int64) { a.p.parked.Remove(number) }
