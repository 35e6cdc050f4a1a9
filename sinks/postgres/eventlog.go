package postgres

import (
	"cmp"
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
)

// EventLog says that the projector's collection is an append-only log. key and sequence are dotted paths, and the events
// with the same key form an aggregate. If key is empty, the whole log is one. The collection needs a unique index on the
// two, and a sequence is a whole number.
//
// The projector gets each aggregate's events once and in rising sequence, as an OpCopy or an OpInsert: in a copy and from
// the stream, and with any number of lanes. A parked event holds back the later events of its own aggregate. An event is
// bad if it lacks its key or its sequence, or if its sequence does not rise, and so is a change to an event. A delete is
// passed and counted. The option applies to all of the target's projectors of that collection.
func EventLog(key, sequence string) ProjectorOption {
	return func(p *Projector) { p.need.EventLog = &pipeline.EventLog{Key: key, Sequence: sequence} }
}

// shareEventLog gives the EventLog of one of a route's projectors to those that have none.
func (s *Sink) shareEventLog(r *route) error {
	var shared *pipeline.EventLog
	for _, p := range s.projectors {
		switch log := p.projector.need.EventLog; {
		case p.route != r || log == nil:
		case p.projector.mirrors:
			return errors.New("a Mirror keeps each document's latest state, so it takes no EventLog")
		default:
			shared = log
		}
	}
	for i := range s.projectors {
		if p := &s.projectors[i]; p.route == r {
			p.projector.need.EventLog = cmp.Or(p.projector.need.EventLog, shared)
		}
	}
	return nil
}

func (d delivery) inLog() bool { return d.event.InLog(d.route.name) != nil }

// withoutLogDefects takes out the deliveries whose LogEntry has a Defect, and the later ones of the same aggregates. It
// returns those as entries, which must be parked after any that applying the others parks.
func withoutLogDefects(deliveries []delivery) (others []delivery, entries []ledger.Entry) {
	others, held := deliveries[:0], map[ledger.Document]bool{}
	for _, d := range deliveries {
		switch entry := d.event.InLog(d.route.name); {
		case entry != nil && entry.Defect != nil:
			held[d.document()], entries = true, append(entries, d.toPark(parking.Reason(entry.Defect)))
		case entry != nil && len(held) > 0 && held[d.document()]:
			entries = append(entries, d.toPark(parking.WhyWaiting(d.event, d.route.name)))
		default:
			others = append(others, d)
		}
	}
	return others, entries
}

func (a *attempt) LoadNumbers(ctx context.Context, group string, keys []pipeline.LogKey) (numbers map[pipeline.LogKey]int64, err error) {
	err = a.do(ctx, func(*call) (err error) {
		numbers, err = a.tx.LoadNumbers(ctx, group, keys)
		return err
	})
	return numbers, err
}

func (a *attempt) StoreNumbers(ctx context.Context, group string, numbers map[pipeline.LogKey]int64) error {
	return a.do(ctx, func(*call) error { return a.tx.StoreNumbers(ctx, group, numbers) })
}

func (a *attempt) ResetLog(ctx context.Context, target string) error {
	return a.do(ctx, func(*call) error { return a.tx.ResetLog(ctx, target) })
}

// The remaining methods serve an at-least-once sink that keeps its ledger here. batchledger.Queues describes them.

func (a *attempt) ParkWhole(ctx context.Context, target string, e *pipeline.Event, reason string) error {
	return a.do(ctx, func(*call) error {
		return a.tx.Park(ctx, true, ledger.Entry{Target: target, Event: e, Reason: reason})
	})
}

func (a *attempt) Held(ctx context.Context, events []*pipeline.Event) (map[batchledger.Queue]bool, error) {
	queues := map[batchledger.Queue]bool{}
	if !a.tx.AnyParked() {
		return queues, nil
	}
	keys, held := make([]string, len(events)), map[ledger.Document]bool{}
	for i, e := range events {
		keys[i] = batchledger.QueueOf(e).Key
	}
	err := a.do(ctx, func(*call) error { return a.tx.FindHeld(ctx, keys, held) })
	for d := range held {
		queues[batchledger.Queue{Collection: d.Collection, Key: d.Key}] = true
	}
	return queues, err
}

func (a *attempt) Retryable(ctx context.Context, entries []pipeline.Parked) (due []*pipeline.Parked, err error) {
	err = a.do(ctx, func(*call) (err error) {
		due, err = a.tx.Retryable(ctx, entries)
		return err
	})
	return due, err
}

func (a *attempt) SetReason(ctx context.Context, number int64, reason error) error {
	return a.do(ctx, func(*call) error { return a.tx.SetReason(ctx, number, reason) })
}
