package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	waitsBehind = "it waits behind an earlier change to its document"

	// An entry that is replaced keeps its number, so that one pass over the entries meets it once.
	parkEvents = `
insert into tidemark.parked (stream, key, target, collection, whole, event, reason)
select $1, unnest($2), unnest($3), unnest($4), $5, unnest($6), unnest($7)
on conflict (stream, key, target, collection, (case when whole then number else 0 end))
do update set event = excluded.event, reason = excluded.reason, parked_at = excluded.parked_at`

	unparkKeys    = `delete from tidemark.parked where stream = $1 and key = any($2) and target = $3 and collection = $4 and not whole`
	unparkNumbers = `delete from tidemark.parked where stream = $1 and number = any($2)`
	giveReason    = `update tidemark.parked set reason = $3 where stream = $1 and number = $2`
	heldDocuments = `select distinct target, collection, key from tidemark.parked where stream = $1 and key = any($2) and whole`
)

// reason is what is stored of a refusal. The text of Postgres's errors leaves out their DETAIL, which
// may quote the whole row.
func reason(refusal error) string {
	if fault, ok := errors.AsType[*recovery.Fault](refusal); ok {
		refusal = fault.Err
	}
	why := refusal.Error()
	if len(why) > limits.MaxReasonBytes {
		why = why[:limits.MaxReasonBytes] + "..."
	}
	return strings.ToValidUTF8(strings.ReplaceAll(why, "\x00", "\uFFFD"), "\uFFFD")
}

// setAside parks deliveries that are all kept whole, or all not.
func (w *work) setAside(ctx context.Context, deliveries []delivery, why func(delivery) string) error {
	for len(deliveries) > 0 {
		keys, targets, collections, events, reasons := newTexts(), newTexts(), newTexts(), newByteas(), newTexts()
		whole := boolean(deliveries[0].whole())
		for ; len(deliveries) > 0 && len(events.data) < pieceBytes; deliveries = deliveries[1:] {
			d := deliveries[0]
			event, err := parking.Encode(d.event, d.whole())
			if err != nil {
				return err
			}
			keys.addText(d.event.Key)
			targets.addText(d.route.target.name)
			collections.addText(d.route.collection)
			events.addBytes(event)
			reasons.addText(why(d))
		}
		w.attempt.anyParked = true
		err := w.exec(ctx, sql(parkEvents, w.stream, keys.param(), targets.param(), collections.param(), whole, events.param(), reasons.param()))
		if err != nil {
			return ownFault("park an event", err)
		}
	}
	return nil
}

// refuse parks a delivery that is bad, and has been rolled back.
func (w *work) refuse(ctx context.Context, d delivery, refusal error) error {
	if d.whole() {
		w.held[d.document()] = true
	}
	if d.entry != 0 {
		return ownFault("park an event", w.exec(ctx, sql(giveReason, w.stream, bigint(d.entry), text(reason(refusal)))))
	}
	if w.chunk != nil {
		if err := w.record(ctx, []*pipeline.Event{d.event}, func(*pipeline.Event) verdict { return unfit }); err != nil {
			return err
		}
	}
	return w.setAside(ctx, []delivery{d}, func(delivery) string { return reason(refusal) })
}

// findHeld learns which of the deliveries' documents have an event that is parked whole.
func (w *work) findHeld(ctx context.Context, deliveries []delivery) error {
	if !w.attempt.anyParked {
		return nil
	}
	keys := newTexts()
	for _, d := range deliveries {
		if d.whole() {
			keys.addText(d.event.Key)
		}
	}
	if keys.length == 0 {
		return nil
	}
	rows, err := w.query(ctx, heldDocuments, w.stream, keys.param())
	for _, row := range rows {
		w.held[document{string(row[0]), string(row[1]), string(row[2])}] = true
	}
	return ownFault("look for parked events", err)
}

// passHeld returns the deliveries that may be applied. It parks the others, and unparks those that are
// retried; a refusal rolls both back.
func (w *work) passHeld(ctx context.Context, deliveries []delivery) ([]delivery, error) {
	if len(w.held) == 0 && (len(deliveries) == 0 || deliveries[0].entry == 0) {
		return deliveries, nil
	}
	var behind []delivery
	var retried []int64
	free := slices.DeleteFunc(slices.Clone(deliveries), func(d delivery) bool {
		held := d.whole() && w.held[d.document()]
		switch {
		case held && d.entry == 0:
			behind = append(behind, d)
		case !held && d.entry != 0 && d.whole():
			retried = append(retried, d.entry)
		}
		return held
	})
	if err := w.drop(ctx, retried); err != nil {
		return nil, err
	}
	return free, w.setAside(ctx, behind, func(delivery) string { return waitsBehind })
}

func (w *work) drop(ctx context.Context, numbers []int64) error {
	if len(numbers) == 0 {
		return nil
	}
	return ownFault("remove parked events", w.exec(ctx, sql(unparkNumbers, w.stream, bigints(numbers))))
}

// settle leaves a mirror with an entry for each of these documents that was refused, and none for the others.
func (w *work) settle(ctx context.Context, r *route, events []*pipeline.Event, refused map[*pipeline.Event]error) error {
	if !w.attempt.anyParked && len(refused) == 0 {
		return nil
	}
	var bad []delivery
	good := newTexts()
	for _, e := range events {
		if refused[e] != nil {
			bad = append(bad, delivery{event: e, route: r})
		} else {
			good.addText(e.Key)
		}
	}
	if w.attempt.anyParked && good.length > 0 {
		if err := w.exec(ctx, sql(unparkKeys, w.stream, good.param(), text(r.target.name), text(r.collection))); err != nil {
			return ownFault("remove parked events", err)
		}
	}
	return w.setAside(ctx, bad, func(d delivery) string { return reason(refused[d.event]) })
}
