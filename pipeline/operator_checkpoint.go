package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Init stores a new stream's first checkpoint, where the source's options say, and applies nothing. It returns an
// error if the stream has a checkpoint already.
func Init(ctx context.Context, name string, source Source, sink Sink, options ...Option) (checkpoint.Checkpoint, error) {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	start, err := storeFirstCheckpoint(ctx, s)
	if err != nil {
		return checkpoint.Checkpoint{}, fmt.Errorf("stream %s: %w", name, err)
	}
	return start, nil
}

func storeFirstCheckpoint(ctx context.Context, s *stream) (start checkpoint.Checkpoint, err error) {
	record, err := s.read(ctx)
	if err != nil {
		return start, err
	}
	if len(record.Ledger) > 0 {
		return start, errors.New("it has a checkpoint already; to move that, set it to a time")
	}
	start, err = s.feed.Start(ctx)
	if err != nil {
		return start, sourceFault(err)
	}
	return start, overwriteLedger(ctx, s, nil, checkpoint.NewLedger(start, s.settings.Lanes), nil, health.Report{State: health.Stopped})
}

// Confirm is called with the gap that Skip or Seek is about to record, which says what will be lost or repeated. If
// it returns an error, nothing is changed and the caller gets that error.
type Confirm func(status Status, gap checkpoint.Gap) error

// Skip lets a halted stream continue past the cause of its halt when it next runs, and records the gap. After lost
// history, the stream resumes at the oldest change that the source still has.
//
// The source may be nil, and the sink then needs no projectors. Lost history is then skipped, and its gap recorded,
// when the stream next runs.
func Skip(ctx context.Context, name string, source Source, sink Sink, confirm Confirm, options ...Option) error {
	s, err := newOperatorStream(name, source, sink, options)
	if err != nil {
		return err
	}
	return confirmAndMove(ctx, s, confirm, func(ledger checkpoint.Ledger, last health.Report) (move, error) {
		if last.State != health.Halted {
			return move{}, errors.New("it is not halted, so there is nothing to skip")
		}
		if last.Document != nil && last.Document.Digest != "" {
			return movePastLogEvent(ledger, last), nil
		}
		if last.Document != nil {
			return movePastDocument(ledger, *last.Document)
		}
		if s.hasOnlyLedger() {
			if m, permitted := permitSkip(name, ledger, last.Cause); permitted {
				return m, nil
			}
		}
		return s.movePast(ctx, ledger, last.Cause, last.Event)
	})
}

// Seek makes a stream resume with the changes at t, to the second, when it next runs, and records the gap. It also
// binds the stream to the deployment that the source reads now. No process may be running the stream.
func Seek(ctx context.Context, name string, source Source, sink Sink, t time.Time, confirm Confirm, options ...Option) error {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	return confirmAndMove(ctx, s, confirm, func(ledger checkpoint.Ledger, _ health.Report) (move, error) { return s.moveToTime(ctx, ledger, t) })
}

// confirmAndMove asks the operator to confirm a move, and stores it. It takes the lease only after the answer, and
// changes nothing unless the ledger is still the one that the operator was asked about.
func confirmAndMove(ctx context.Context, s *stream, confirm Confirm, propose func(checkpoint.Ledger, health.Report) (move, error)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("stream %s: %w", s.name, err)
		}
	}()
	if confirm == nil {
		return errors.New("the function that confirms the change is nil")
	}
	record, err := readWhenFree(ctx, s)
	if err != nil {
		return err
	}
	last, err := health.Decode(record.Report)
	if err != nil {
		return err
	}
	// If the whole deployment was replaced, the stream is first moved to the new one, and rebuilt afterwards.
	if decision := s.compare(record); !s.hasOnlyLedger() && readsOtherDatabase(decision) && last.Cause != recovery.SourceChanged {
		return s.stopFault(decision)
	}
	m, err := propose(record.Ledger, last)
	if err != nil {
		return err
	}
	m.gap.By, m.gap.At = byOperator, time.Now().UTC()
	if err := confirm(newStatus(s.commands(), record, last), m.gap); err != nil {
		return err
	}

	// Taking the lease stores the last report again, which must not bring back a halt that has ended meanwhile.
	now, err := s.read(ctx)
	if err != nil {
		return err
	}
	if !now.Ledger.Same(record.Ledger) || !bytes.Equal(now.Report, record.Report) {
		return errors.New("it has changed since the question was asked, so nothing was done; look at its status again")
	}
	if last.State != health.Halted {
		last = health.Report{State: health.Stopped, HadCheckpoint: last.HadCheckpoint}
	}
	if m.recordedLater {
		return overwriteLedger(ctx, s, record.Ledger, m.to, nil, last)
	}
	return overwriteLedger(ctx, s, record.Ledger, m.to, &m.gap, last)
}

// overwriteLedger holds the lease just long enough to rewrite the ledger. If it fails, the report last stays stored.
func overwriteLedger(ctx context.Context, s *stream, from, to checkpoint.Ledger, gap *checkpoint.Gap, last health.Report) error {
	if !s.hasOnlyLedger() {
		if err := s.sink.Prepare(ctx); err != nil {
			return err
		}
	}
	record, err := s.read(ctx)
	if err != nil {
		return err
	}
	if since := record.pausedSince(); !since.IsZero() && len(from) == 0 { // the pause moves from the report to the first plan
		p := plan.Of(to)
		p.Pause = &plan.Pause{At: since}
		to, last.PausedAt = to.Replan(p.Encode()), since
	}
	lease, err := s.acquire(ctx, last)
	if err != nil {
		return err
	}
	defer func() { s.release(ctx, lease, last) }()
	if _, err := s.fenceAndRead(ctx, lease); err != nil {
		return err
	}
	if err := rewriteLedger(ctx, lease, from, to, gap); err != nil {
		return err
	}
	last = health.Report{State: health.Stopped}
	return nil
}

// readWhenFree returns the record once nobody holds the lease. It waits long enough for a dead holder's to expire.
func readWhenFree(ctx context.Context, s *stream) (Record, error) {
	deadline := time.Now().Add(s.settings.Lease + standbyPoll)
	for {
		record, err := s.read(ctx)
		if err != nil || record.Owner == "" {
			return record, err
		}
		if time.Now().After(deadline) {
			return Record{}, fmt.Errorf("%w; stop that process first", &dedup.HeldError{Owner: record.Owner})
		}
		if err := sleep.For(ctx, standbyPoll); err != nil {
			return Record{}, err
		}
	}
}
