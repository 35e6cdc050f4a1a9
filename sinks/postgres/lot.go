package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/ledger"
)

const unparkDocuments = `
delete from tidemark.parked
where stream = $1 and key = any($2) and not whole and (key, collection) in (select unnest($2), unnest($3))`

// AcquireAsLedger makes the sink an atleastonce.Ledger. Programs do not call it.
func (s *Sink) AcquireAsLedger(ctx context.Context, bid pipeline.Bid) (ledger.Lease, error) {
	l, err := s.Acquire(ctx, bid)
	held, _ := l.(ledger.Lease)
	return held, err
}

func (l *lease) BeginAsLedger(ctx context.Context, lane int) (ledger.Attempt, dedup.Row, error) {
	a, row, err := l.Begin(ctx, lane)
	begun, _ := a.(ledger.Attempt)
	return begun, row, err
}

var _ ledger.Attempt = (*attempt)(nil)

// Park implements ledger.Attempt, for a sink that has its ledger here.
func (a *attempt) Park(ctx context.Context, target string, e *pipeline.Event, refusal error) error {
	event, err := parking.Encode(e, false)
	if err != nil {
		return err
	}
	keys, targets, collections, events, reasons := newTexts(), newTexts(), newTexts(), newByteas(), newTexts()
	keys.addText(e.Key)
	targets.addText(target)
	collections.addText(e.Match)
	events.addBytes(event)
	reasons.addText(reason(refusal))
	a.anyParked = true
	return a.do(ctx, func(w *work) error {
		return ownFault("park an event", w.exec(ctx,
			sql(parkEvents, w.stream, keys.param(), targets.param(), collections.param(), boolean(false), events.param(), reasons.param())))
	})
}

// Supersede implements ledger.Attempt.
func (a *attempt) Supersede(ctx context.Context, events []*pipeline.Event) error {
	if !a.anyParked || len(events) == 0 {
		return nil
	}
	keys, collections := newTexts(), newTexts()
	for _, e := range events {
		keys.addText(e.Key)
		collections.addText(e.Match)
	}
	return a.do(ctx, func(w *work) error {
		return ownFault("remove parked events", w.exec(ctx, sql(unparkDocuments, w.stream, keys.param(), collections.param())))
	})
}
