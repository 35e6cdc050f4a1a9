package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/verify"
)

// lease implements pipeline.Lease by joining the three things that a holder has.
type lease struct {
	held        *ledger.Lease
	publisher   *publisher.Publisher
	comparisons *verify.Comparisons
}

// Acquire implements pipeline.Sink.
func (s *Sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	topic, err := s.ledgerOf(bid.Stream)
	if err != nil {
		return nil, err
	}
	if bid.Partition && (s.config.TransactionalID != "" || s.config.CheckpointTopic != "") {
		return nil, &recovery.Fault{
			Cause:  recovery.Misconfigured,
			Err:    errors.New("a Kafka source has a stream for each partition, and these cannot share a sink's TransactionalID or CheckpointTopic"),
			Remedy: "Remove both from the sink's kafka.Config, so that each stream gets its own",
		}
	}
	held, err := topic.Acquire(ctx, bid)
	if err != nil {
		return nil, publisher.Fault(err)
	}
	p, err := publisher.New(held, s.projectors, s.registry, codecs[s.config.Compression], bid.Park)
	if err != nil {
		return nil, errors.Join(err, held.Release(ctx))
	}
	p.Log = cmp.Or(bid.Logger, p.Log)
	return &lease{held: held, publisher: p, comparisons: verify.New(s.projectors, s.registry, topic, p.Ledger)}, nil
}

func (l *lease) Epoch() dedup.Epoch { return l.held.Epoch() }

func (l *lease) Fence(ctx context.Context) error { return l.publisher.Fence(ctx) }

func (l *lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	return l.publisher.Rewrite(ctx, from, to, gap)
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	_ = l.held.OfferReport(report) // The status is out of date for as long as the reports are too large.
	if err := l.held.Heartbeat(ctx); err != nil {
		return publisher.Fault(fmt.Errorf("renew the lease: %w", err))
	}
	return nil
}

var (
	_ pipeline.AheadEncoder = (*lease)(nil)
	_ pipeline.BatchScaler  = (*lease)(nil)
)

// EncodeAhead implements pipeline.AheadEncoder.
func (l *lease) EncodeAhead(ctx context.Context, _ int, events []pipeline.Event) {
	l.publisher.EncodeAhead(ctx, events)
}

// BatchScale implements pipeline.BatchScaler.
func (l *lease) BatchScale() int { return l.publisher.BatchScale() }

// Warnings implements pipeline.Warner.
func (l *lease) Warnings() []string {
	warnings := l.held.Topic.Cluster.Client.Warnings()
	if warning := l.held.Warning(); warning != "" {
		warnings = append(warnings, warning)
	}
	return warnings
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	defer l.comparisons.Close()
	defer l.publisher.Close()
	tooLarge := l.held.OfferReport(report)
	l.publisher.AbortAbandoned(ctx)
	if err := l.held.Release(ctx); err != nil {
		return publisher.Fault(fmt.Errorf("release the lease: %w", err))
	}
	return tooLarge
}

func (l *lease) Begin(_ context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	tx, row, err := l.publisher.Begin(lane)
	if err != nil {
		return nil, row, err
	}
	l.comparisons.BeforeAttempt(row.Lane)
	return &attempt{tx: tx, comparisons: l.comparisons}, row, nil
}

var (
	_ pipeline.ParkReporter = (*attempt)(nil)
	_ pipeline.TargetReader = (*attempt)(nil)
	_ pipeline.Unparker     = (*attempt)(nil)
	_ pipeline.Walker       = (*attempt)(nil)
)

// attempt implements pipeline.Attempt. It sends changes to the publisher, and the steps of a verify, a repair or a
// rebuild to the comparisons.
type attempt struct {
	tx          *publisher.Attempt
	comparisons *verify.Comparisons
}

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.tx.Do(ctx, func(ctx context.Context) error {
		if len(events) > 0 && events[0].Walk != nil && events[0].Walk.Mode.Compares() {
			return a.compareChunk(ctx, events)
		}
		if err := a.tx.PrepareTopics(ctx, events); err != nil {
			return err
		}
		alive := heartbeat.From(ctx)
		for i := range events {
			if events[i].Op == pipeline.OpRename {
				a.comparisons.NoteInAll(&events[i])
			}
			if err := a.tx.Apply(ctx, &events[i]); err != nil {
				return err
			}
			alive.Beat()
		}
		return nil
	})
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	return a.CommitReporting(ctx, func(pipeline.ParkReport) checkpoint.Lane { return lane })
}

func (a *attempt) CommitReporting(ctx context.Context, report func(pipeline.ParkReport) checkpoint.Lane) error {
	return a.tx.Commit(ctx, report, a.comparisons.BeforeCommit)
}

func (a *attempt) Rollback(ctx context.Context) { a.tx.Rollback(ctx) }

func (a *attempt) Retry(ctx context.Context, entries []pipeline.Parked) error {
	return a.tx.Do(ctx, func(ctx context.Context) error {
		for _, entry := range entries {
			if err := a.tx.Retry(ctx, entry, a.comparisons.NoteInAll); err != nil {
				return err
			}
			heartbeat.From(ctx).Beat()
		}
		return nil
	})
}

func (a *attempt) Drop(ctx context.Context, numbers []int64) error {
	return a.tx.Do(ctx, func(context.Context) error {
		for _, number := range numbers {
			a.tx.Drop(number)
		}
		return nil
	})
}

func (a *attempt) BeginWalk(_ context.Context, walk pipeline.Walk) error {
	return a.comparisons.BeginWalk(walk)
}

func (a *attempt) ReadTarget(ctx context.Context, walk pipeline.Walk, coverage pipeline.Coverage) (pipeline.ReadTargetResult, error) {
	return a.comparisons.ReadTopics(ctx, a.tx, walk, coverage)
}

func (a *attempt) Met(_ context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	return a.comparisons.NoteChanges(walk, events)
}

func (a *attempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	return a.comparisons.RemoveExtra(ctx, a.tx, walk)
}
