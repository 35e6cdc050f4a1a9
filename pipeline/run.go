package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	standbyPoll = 250 * time.Millisecond // how soon a standby notices a released lease
	startGrace  = 2 * time.Second        // how long a first start waits for a server that it cannot reach
	// ledgerTimeout bounds a call that only reads or writes the ledger, so that a dead connection
	// becomes a fault.
	ledgerTimeout = 15 * time.Second
)

// ErrHalted is wrapped by the error of a stream that cannot go on until an operator decides. The
// error also wraps a *recovery.Fault, which has the cause.
var ErrHalted = errors.New("halted")

// Run applies the source's changes to the sink until ctx ends, and then returns nil. The name says
// which of the sink's ledgers is this stream's. While another process runs the same stream, Run
// stands by to take over.
//
// Faults are retried for ever. Run returns an error only if the stream halts (see ErrHalted); if
// it cannot make its first start, because of a wrong address, password or setting; or if ctx ends
// before a Once run has finished.
//
// With a Splitter, the processes share its partitions. One that halts does not stop the others, and Run
// returns when none of this process's is left running.
func Run(ctx context.Context, name string, source Source, sink Sink, options ...Option) error {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return err
	}
	return r.run(ctx)
}

// run holds the stream whenever it can, until ctx ends or what it was run for is done.
func (s *stream) run(ctx context.Context) (err error) {
	s.attachHooks(ctx)
	defer func() { s.hooks.ended(ctx, err) }()
	err = dedup.ErrDeposed
	for errors.Is(err, dedup.ErrDeposed) && ctx.Err() == nil {
		var lease Lease
		lease, err = s.standBy(ctx)
		if err == nil {
			err = s.hold(ctx, lease)
		}
		if errors.Is(err, errYielded) {
			err = cmp.Or(sleep.For(ctx, yieldFor), dedup.ErrDeposed)
		}
	}
	switch name := s.name; {
	case err == nil, errors.Is(err, errServed):
		return nil
	case errors.Is(err, ErrHalted):
		return fmt.Errorf("stream %s %w", name, err)
	case ctx.Err() == nil:
		return fmt.Errorf("stream %s cannot start: %w", name, err)
	case s.request != nil:
		return fmt.Errorf("stream %s: %s: %w", name, s.withdraw(ctx), context.Cause(ctx))
	case s.Once:
		return fmt.Errorf("stream %s was stopped before it had caught up: %w", name, context.Cause(ctx))
	}
	return nil
}

// standBy waits until it has the lease.
func (s *stream) standBy(ctx context.Context) (Lease, error) {
	retry := recovery.NewBackOff()
	prepared, holder := false, ""
	for {
		lease, err := s.bid(ctx, prepared)
		prepared = true
		if err == nil {
			return lease, nil
		}
		if held, ok := errors.AsType[*dedup.HeldError](err); ok {
			if held.Owner != holder {
				holder = held.Owner
				s.log.Info("standing by", "holder", holder)
			}
			s.established, s.stoodBy = true, true
			tell(s.hooks.Standby, holder)
			retry.Reset()
			if err = s.press(ctx); err == nil {
				err = sleep.For(ctx, standbyPoll)
			}
		} else {
			prepared = false
			fault := recovery.Classify(err, recovery.SinkFailed)
			if ctx.Err() == nil {
				tell(s.hooks.AcquireFailed, failureOf(fault))
			}
			err = s.backOff(ctx, fault, retry)
		}
		if err != nil {
			return nil, err
		}
	}
}

// bid asks for the lease, unless the ledger shows that this process must leave the stream alone.
func (s *stream) bid(ctx context.Context, prepared bool) (Lease, error) {
	if !prepared {
		// A process that is refused should create nothing. Prepare says better than a read what else is wrong.
		if err := s.admit(ctx); isRefusal(err) {
			return nil, err
		}
		if err := s.sink.Prepare(ctx); err != nil {
			return nil, err
		}
	}
	if s.admitIsDue() {
		if err := s.admit(ctx); err != nil {
			return nil, err
		}
	}
	return s.acquire(ctx, newHealth(s.Lease).report())
}

func (s *stream) acquire(ctx context.Context, r report) (Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Lease+ledgerTimeout) // a sink with no clock must watch a whole lease pass
	defer cancel()
	return s.sink.Acquire(ctx, Bid{
		Stream: s.name, Owner: s.Owner, Lease: s.Lease, Report: s.encode(r),
		Park: s.Policy.OnBadEvent == recovery.Park, Partition: s.given != s.name,
	})
}

func (s *stream) read(ctx context.Context) (Record, error) {
	record, err := readRecord(ctx, s.name, s.sink)
	if !s.sawLedger && len(record.Ledger) > 0 {
		s.sawLedger, s.firstPlan = true, planOf(record.Ledger)
		s.hadCheckpoint.Store(true)
	}
	return record, err
}

// backOff waits before the next try, or returns the error with which the run ends instead.
func (s *stream) backOff(ctx context.Context, fault *recovery.Fault, retry backoff.BackOff) error {
	fault = addressed(s.name, fault)
	switch {
	case recovery.Decide(fault, s.Policy) == recovery.Halt:
		return fmt.Errorf("%w: %w", ErrHalted, fault)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case isRefusal(fault), s.likelyMistake(fault):
		return fault
	}
	wait := retry.NextBackOff()
	s.log.Warn("recovering", "cause", fault.Cause, "retry_in", wait.Round(time.Millisecond), "runbook", fault.Error())
	return sleep.For(ctx, wait)
}

// likelyMistake reports whether a fault is better answered by ending the run than by retrying:
// whoever has just started the process wants to hear of a wrong setting now.
func (s *stream) likelyMistake(fault *recovery.Fault) bool {
	switch fault.Cause {
	case recovery.Misconfigured, recovery.SourceRefused:
		return !s.opened
	case recovery.SinkRefused:
		return !s.opened && !s.stoodBy
	case recovery.SourceUnreachable, recovery.SinkUnreachable:
		return !s.established && time.Since(s.began) >= startGrace
	default:
		return false
	}
}
