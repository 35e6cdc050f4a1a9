package mongoledger

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

// This file parks events whole, as batchledger.Queues describes. The ledger has so few entries that
// they need no index by queue.

func queueOf(e *pipeline.Event) document {
	queue := batchledger.QueueOf(e)
	return document{queue.Collection, queue.Key}
}

func (a *attempt) ParkWhole(_ context.Context, target string, e *pipeline.Event, reason string) error {
	event, err := parking.Encode(e, true)
	if err != nil {
		return err
	}
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	stored := entry{Target: target, Event: event, Reason: reason, At: time.Now()}
	return a.put(0, &parkedEntry{stored: stored, document: queueOf(e), whole: true}, e)
}

func (a *attempt) Held(context.Context, []*pipeline.Event) (map[batchledger.Queue]bool, error) {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	held := map[batchledger.Queue]bool{}
	for _, p := range a.lease.parked.entries {
		if p.whole {
			held[batchledger.Queue{Collection: p.document.collection, Key: p.document.key}] = true
		}
	}
	return held, nil
}

func (a *attempt) Retryable(_ context.Context, entries []pipeline.Parked) (due []*pipeline.Parked, err error) {
	given := map[int64]*pipeline.Parked{}
	for i := range entries {
		given[entries[i].Number] = &entries[i]
	}
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	stored, blocked := a.lease.parked.entries, map[document]bool{}
	for _, number := range slices.Sorted(maps.Keys(stored)) {
		switch p := stored[number]; {
		case given[number] == nil:
			blocked[p.document] = blocked[p.document] || p.whole
		case !p.whole || !blocked[p.document]:
			due = append(due, given[number])
		}
	}
	return due, nil
}

func (a *attempt) SetReason(_ context.Context, number int64, reason error) error {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	old := a.lease.parked.entries[number]
	if old == nil {
		return nil
	}
	e, _, err := parking.Decode(old.stored.Event)
	if err != nil {
		return err
	}
	changed := *old
	changed.stored.Reason = parking.Reason(reason)
	return a.put(number, &changed, &e)
}
