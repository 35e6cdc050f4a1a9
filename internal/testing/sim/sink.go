package sim

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

type sink struct{ p *Process }

func (sink) Needs() []pipeline.Need { return []pipeline.Need{{Collection: namespace.Collection}} }

func (s sink) Prepare(ctx context.Context) error {
	return s.p.call(ctx, Call{Op: Prepare}, func(Behavior) error { return nil })
}

func (s sink) Read(ctx context.Context, _ string) (record pipeline.Record, err error) {
	p, db := s.p, &s.p.w.db
	p.w.mu.Lock()
	call := Call{Op: Read, AfterFence: p.justFenced}
	p.justFenced = false
	p.w.mu.Unlock()
	err = p.call(ctx, call, func(behavior Behavior) error {
		seen := db.stale(behavior.Stale)
		record, p.mark = seen.record(), db.ledger.Mark()
		p.checked = append(p.checked, p.mark)
		return nil
	})
	return record, err
}

func (s sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	w, l := s.p.w, &lease{p: s.p, length: bid.Lease, parks: bid.Park}
	err := s.p.call(ctx, Call{Op: Acquire}, func(Behavior) error {
		db := &w.db
		if db.expires.After(time.Now()) {
			return &dedup.HeldError{Owner: db.owner}
		}
		db.save()
		if bid.Replaced != nil {
			bid.Replaced(db.report)
		}
		db.epoch, db.owner, db.expires, db.report = db.epoch+1, s.p.name, time.Now().Add(bid.Lease), bid.Report
		l.epoch = db.epoch
		if len(db.stamps) == 0 {
			db.stamps = []dedup.Epoch{l.epoch}
		}
		w.note("%s takes the lease in epoch %d", s.p.name, l.epoch)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// readOnlySink is the sink of a process that only reads, and that no fault touches.
type readOnlySink struct {
	pipeline.Sink
	w *World
}

func (o readOnlySink) Read(context.Context, string) (pipeline.Record, error) {
	o.w.mu.Lock()
	defer o.w.mu.Unlock()
	return o.w.db.record(), nil
}
