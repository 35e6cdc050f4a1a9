package pipeline

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

const (
	// holderPatience is how much longer than one lease a command waits for a holder to give the lease up.
	holderPatience = 45 * time.Second
	// takeUpWait is how long Resume waits for a process to take up a halted stream. It spans several of their polls.
	takeUpWait = 4 * followEvery
)

// Interrupter is a Sink that also writes outside attempts, as when it builds an index or refreshes a view.
type Interrupter interface {
	// Interrupt ends such work for a stream that is paused or about to be forgotten, whichever process began it, and
	// returns when it has ended. The stream is the name that Run was given.
	Interrupt(ctx context.Context, stream string) error
}

// Pause stops a stream until Resume is called. The pause is stored in the ledger, so it needs no running process, and
// it outlasts restarts and takeovers. When Pause returns nil, nothing more is written. Pausing twice does no harm.
//
// Run waits while its stream is paused. Once runs, waits and requests such as Rebuild fail with ErrPaused. Skip and Seek
// work. The source must keep the changes meanwhile: ReadStatusFor and a running process warn before its history runs out.
//
// With a Splitter, it pauses all partitions, including those that appear later. If a Rebuild is clearing a target,
// it first waits for that stage to end. The source may be nil if the stream has run, and the sink then needs no projectors.
func Pause(ctx context.Context, name string, source Source, sink Sink, options ...Option) error {
	set, err := findLedgers(ctx, name, source, sink, options)
	if err == nil {
		err = set.pause(ctx)
	}
	if err != nil {
		return fmt.Errorf("stream %s was not fully paused: %w", name, err)
	}
	return nil
}

func (set *ledgerSet) pause(ctx context.Context) error {
	whole := set.whole
	switch {
	case set.exists:
	case set.source == nil:
		return errNoSuchStream
	default:
		if err := whole.sink.Prepare(ctx); err != nil {
			return sinkFault(err)
		}
	}
	if err := set.awaitClearing(ctx); err != nil {
		return err
	}
	if err := pauseStream(ctx, whole); err != nil {
		return err
	}
	// A partition that starts from now on finds that pause. One that has started before is listed now.
	if err := set.listPartitions(ctx); err != nil {
		return err
	}
	if err := set.forEachPartition(func(s *stream) error { return pauseStream(ctx, s) }); err != nil {
		return err
	}
	if err := set.interrupt(ctx); err != nil {
		return fmt.Errorf("the pause is stored, but %w", err)
	}
	return nil
}

// interrupt ends what a frozen or dead holder has left running in the sink, and what no fence reaches.
func (set *ledgerSet) interrupt(ctx context.Context) error {
	sink, ok := set.whole.sink.(Interrupter)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return sink.Interrupt(ctx, set.whole.name)
}

// awaitClearing waits while a rebuild of all partitions is clearing a target. Only the process that began that stage can
// finish it, so the stream would halt after a pause there. If that process dies, the wait ends with its leases.
func (set *ledgerSet) awaitClearing(ctx context.Context) error {
	logWait := sync.OnceFunc(func() {
		set.whole.log.Warn("waiting to pause until a rebuild has cleared its targets, because that stage cannot be continued later")
	})
	return set.forEachPartition(func(s *stream) error {
		for {
			record, err := s.read(ctx)
			if err != nil || record.Owner == "" || !record.awaitsClearing() {
				return err
			}
			logWait()
			if err := sleep.For(ctx, standbyPoll); err != nil {
				return err
			}
		}
	})
}

// pauseStream asks the holder to store the pause. If there is no holder, it does so itself.
func pauseStream(ctx context.Context, s *stream) error {
	r := &streamRunner{stream: s}
	s.request = plan.NewRequest(plan.KindPause, nil)
	return s.retryWhileHeld(ctx, func(record Record) error {
		switch {
		case !record.pausedSince().IsZero():
			return nil
		case record.Owner == "":
			return s.withLease(ctx, record, func(lease Lease, report *health.Report) error { return s.storePause(ctx, lease, report) })
		}
		if err := r.postRequest(ctx); err != nil {
			return err
		}
		return &dedup.HeldError{Owner: record.Owner}
	})
}

// Resumption says what Resume has found. With a Splitter, a field is set if that is so for any partition.
type Resumption struct {
	Paused, Halted bool
	// StillHalted says that no process has taken the halted stream up within a few seconds, or that it has halted again.
	StillHalted bool
}

// Resume ends a stream's pause. It also makes the processes that have stayed after a halt try the stream again (see Stay).
// It skips nothing, so the stream halts again if the cause remains. It does no harm to a stream that is running.
//
// The source may be nil, and the sink then needs no projectors.
func Resume(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Resumption, error) {
	set, err := findLedgers(ctx, name, source, sink, options)
	if err == nil && !set.exists && source == nil {
		err = errNoSuchStream
	}
	var found Resumption
	if err == nil {
		found, err = set.resume(ctx)
	}
	if err != nil {
		return found, fmt.Errorf("stream %s was not fully resumed: %w", name, err)
	}
	return found, nil
}

func (set *ledgerSet) resume(ctx context.Context) (Resumption, error) {
	all, err := resumeStream(ctx, set.whole)
	if err != nil {
		return all, err
	}
	results := make(chan Resumption, len(set.partitions))
	err = set.forEachPartition(func(s *stream) error {
		found, err := resumeStream(ctx, s)
		results <- found
		return err
	})
	close(results)
	for found := range results {
		all = Resumption{Paused: all.Paused || found.Paused, Halted: all.Halted || found.Halted, StillHalted: all.StillHalted || found.StillHalted}
	}
	return all, err
}

func resumeStream(ctx context.Context, s *stream) (found Resumption, err error) {
	id := rand.Text()
	err = s.retryWhileHeld(ctx, func(record Record) error {
		last, err := health.Decode(record.Report)
		found = Resumption{Paused: !record.pausedSince().IsZero(), Halted: last.State == health.Halted}
		switch {
		case err != nil || !record.exists():
			return err
		case record.Owner != "" && !found.Paused && !found.Halted:
			return nil
		}
		return s.withLease(ctx, record, func(lease Lease, report *health.Report) error { return s.storeResume(ctx, lease, report, id) })
	})
	if err == nil && found.Halted {
		found.StillHalted, err = s.awaitTakeUp(ctx, id)
	}
	return found, err
}

// storeResume removes the pause, and leaves the id in the report for the processes that follow a halt. The halt stays
// stored until one of them takes the lease, so that the status still gives its cause if there is none.
func (s *stream) storeResume(ctx context.Context, lease Lease, report *health.Report, id string) error {
	record, err := s.fenceAndRead(ctx, lease)
	if err != nil {
		return err
	}
	if p := plan.Of(record.Ledger); p.Pause != nil {
		p.Pause = nil
		if err := rewriteLedger(ctx, lease, record.Ledger, record.Ledger.Replan(p.Encode()), nil); err != nil {
			return err
		}
	}
	report.PausedAt, report.Resumed = time.Time{}, id
	return s.storeReport(ctx, lease, *report)
}

// awaitTakeUp waits a few seconds for a process to get a resumed stream running, and reports whether it is halted after that.
func (s *stream) awaitTakeUp(ctx context.Context, id string) (halted bool, err error) {
	for deadline := time.Now().Add(takeUpWait); ; {
		record, err := s.read(ctx)
		if err != nil {
			return false, err
		}
		report, err := health.Decode(record.Report)
		halted := report.State == health.Halted
		if err != nil || report.State == health.Running || (halted && report.Resumed != id) || time.Now().After(deadline) {
			return halted, err
		}
		if err := sleep.For(ctx, standbyPoll); err != nil {
			return false, err
		}
	}
}

// retryWhileHeld reads the record and calls try with it, until that returns anything but a *dedup.HeldError.
func (s *stream) retryWhileHeld(ctx context.Context, try func(Record) error) error {
	began, logged := time.Now(), false
	for {
		record, err := s.read(ctx)
		if err == nil {
			err = try(record)
		}
		held, isHeld := errors.AsType[*dedup.HeldError](err)
		if !isHeld {
			return err
		}
		if time.Since(began) > s.settings.Lease+holderPatience {
			return fmt.Errorf("%w, which does not give it up and may be an older tidemark; stop that process, and try again", err)
		}
		if !logged && time.Since(began) > takeUpWait {
			logged = true
			s.log.Warn("waiting for the holder to release the lease, or for the lease to expire", "holder", held.Owner)
		}
		if err := sleep.For(ctx, standbyPoll); err != nil {
			return err
		}
	}
}

// withLease holds the lease while change runs. It keeps the stored report, such as a halt, unless change alters it.
func (s *stream) withLease(ctx context.Context, record Record, change func(Lease, *health.Report) error) error {
	report, err := health.Decode(record.Report)
	if err != nil {
		return err
	}
	s.history.replacedReport = nil
	lease, err := s.acquire(ctx, report.Ended())
	if err != nil {
		return err
	}
	if replaced, err := health.Decode(s.history.replacedReport); err == nil && len(s.history.replacedReport) > 0 {
		report = replaced // it may be newer than the record
	}
	report = report.Ended()
	defer func() { s.release(ctx, lease, report) }()
	return change(lease, &report)
}
