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
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Confirm is shown what an operator's decision will lose or repeat. If it returns an error, nothing
// is changed and the error is passed on.
type Confirm func(status Status, gap checkpoint.Gap) error

// Skip lets a halted stream go on past the cause of its halt when it next runs, and records the gap.
// After lost history it goes on from the oldest change that the source still has.
func Skip(ctx context.Context, name string, source Source, sink Sink, confirm Confirm, options ...Option) error {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	return s.decide(ctx, confirm, func(ledger checkpoint.Ledger, r report) (move, error) {
		if r.State != StateHalted {
			return move{}, errors.New("it is not halted, so there is nothing to skip")
		}
		if r.Document != nil {
			return pastDocument(ledger, *r.Document)
		}
		return s.past(ctx, ledger, r.Cause, r.Event)
	})
}

// Seek makes a stream go on from the changes at t, to the second, when it next runs, and records the
// gap. It also binds the stream to the source as that is now. No process may be running the stream.
func Seek(ctx context.Context, name string, source Source, sink Sink, t time.Time, confirm Confirm, options ...Option) error {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	return s.decide(ctx, confirm, func(ledger checkpoint.Ledger, _ report) (move, error) { return s.at(ctx, ledger, t) })
}

// decide carries out an operator's decision. It takes the lease only after the answer, and then
// changes nothing unless the ledger is still the one that the operator was asked about.
func (s *stream) decide(ctx context.Context, confirm Confirm, plan func(checkpoint.Ledger, report) (move, error)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("stream %s: %w", s.name, err)
		}
	}()
	if confirm == nil {
		return errors.New("a decision needs a function that confirms it")
	}
	record, err := s.readUnheld(ctx)
	if err != nil {
		return err
	}
	last, err := decodeReport(record.Report)
	if err != nil {
		return err
	}
	// A stream whose whole deployment is replaced is first moved to the new one, and then rebuilt.
	decision := s.compareWith(record, nil, false)
	stops := decision.Stops()
	if len(stops) > 0 && stops[0].Reason == reconcile.OtherDatabase && last.Cause != recovery.SourceChanged {
		return s.stopFault(decision)
	}
	m, err := plan(record.Ledger, last)
	if err != nil {
		return err
	}
	m.gap.By, m.gap.At = byOperator, time.Now().UTC()
	if err := confirm(newStatus(s.name, record, last), m.gap); err != nil {
		return err
	}

	// Taking the lease stores the report again, which must not bring back a halt that is over.
	now, err := s.read(ctx)
	if err != nil {
		return err
	}
	if !now.Ledger.Same(record.Ledger) || !bytes.Equal(now.Report, record.Report) {
		return errors.New("it has changed since the question was asked, so nothing was done; look at its status again")
	}
	if last.State != StateHalted {
		last = report{State: StateStopped, HadCheckpoint: last.HadCheckpoint}
	}
	return s.overwrite(ctx, record.Ledger, m.to, &m.gap, last)
}

// overwrite takes the lease for as long as it needs to rewrite the ledger. If it fails, the last
// report stands.
func (s *stream) overwrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap, last report) error {
	if err := s.sink.Prepare(ctx); err != nil {
		return err
	}
	lease, err := s.acquire(ctx, last)
	if err != nil {
		return err
	}
	defer func() { s.release(ctx, lease, last) }()
	if _, err := s.fence(ctx, lease); err != nil {
		return err
	}
	if err := rewrite(ctx, lease, from, to, gap); err != nil {
		return err
	}
	last = report{State: StateStopped}
	return nil
}

// readUnheld returns the record once nobody holds the lease, waiting out one that a dead process left.
func (s *stream) readUnheld(ctx context.Context) (Record, error) {
	deadline := time.Now().Add(s.Lease + standbyPoll)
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
