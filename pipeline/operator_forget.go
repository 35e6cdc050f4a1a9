package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
)

// forgetTimeout is long, because a stream may have millions of parked events or of an event log's sequences.
const forgetTimeout = 10 * time.Minute

// Forgetter is a Lease that can remove its stream's ledger.
type Forgetter interface {
	// Forget atomically removes the lanes, the gaps, the parked events, the reservations and whatever else the sink has
	// stored about the stream. It keeps the lease and its epoch, so that a holder from before can never write to a later
	// stream of that name. It is called after Fence, and only Renew and Release follow it.
	Forget(ctx context.Context) error
}

// Forget removes a stream's ledger: its checkpoint, gaps, parked events and pause, and its claim on its tables or
// topics. Their data stays, and its views become ordinary tables. If it is run again, it starts as a new stream.
// With a Splitter, Forget removes the ledgers of all partitions. The source may be nil, and the sink then needs no projectors.
//
// No process may hold the stream's lease, so stop or Pause it first. A process that is still up, or that wakes up later,
// writes nothing more to the stream that it knew.
//
// confirm is called with the status of each stream that is about to be removed. If it returns an error, nothing is changed
// and the caller gets that error. It is not called if there is nothing to remove.
func Forget(ctx context.Context, name string, source Source, sink Sink, confirm func([]Status) error, options ...Option) error {
	if confirm == nil {
		return invalidArgument(name, errors.New("the function that confirms the change is nil"))
	}
	set, err := findLedgers(ctx, name, source, sink, options)
	if err == nil {
		err = set.forget(ctx, confirm)
	}
	if err != nil {
		return fmt.Errorf("stream %s: %w", name, err)
	}
	return nil
}

func (set *ledgerSet) forget(ctx context.Context, confirm func([]Status) error) error {
	var streams []*stream
	var statuses []Status
	// The whole source comes last, so that its pause keeps the forgotten partitions from starting again meanwhile.
	for _, s := range append(slices.Clone(set.partitions), set.whole) {
		record, err := readWhenFree(ctx, s)
		if held, isHeld := errors.AsType[*dedup.HeldError](err); isHeld {
			return s.errStillRunning(held)
		}
		if err != nil {
			return err
		}
		if !record.exists() {
			continue
		}
		status, err := statusOf(s.commands(), record)
		if err != nil {
			return err
		}
		streams, statuses = append(streams, s), append(statuses, status)
	}
	if len(streams) == 0 {
		return nil
	}
	if err := confirm(statuses); err != nil {
		return err
	}
	if err := set.interrupt(ctx); err != nil {
		return err
	}
	for i, s := range streams {
		err := forgetStream(ctx, s)
		if held, isHeld := errors.AsType[*dedup.HeldError](err); isHeld {
			err = s.errStillRunning(held)
		}
		if err != nil && i > 0 {
			return fmt.Errorf("%d of its %d ledgers were removed, and trying again removes the rest: %w", i, len(streams), err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) errStillRunning(held *dedup.HeldError) error {
	return fmt.Errorf("it is running, and %w; first stop that process, or pause the stream with %s", held, s.commands().pause())
}

func forgetStream(ctx context.Context, s *stream) error {
	record, err := s.read(ctx)
	if err != nil {
		return err
	}
	return s.withLease(ctx, record, func(lease Lease, report *health.Report) error {
		forgetter, ok := lease.(Forgetter)
		if !ok {
			return errors.New("its sink cannot remove a ledger")
		}
		if _, err := s.fenceAndRead(ctx, lease); err != nil {
			return err
		}
		// Without this report, a crash after the next step would look like the loss of the checkpoint.
		report.Forgotten = true
		if err := s.storeReport(ctx, lease, *report); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, forgetTimeout)
		defer cancel()
		if err := forgetter.Forget(ctx); err != nil {
			return sinkFault(fmt.Errorf("remove the ledger: %w", err))
		}
		s.history.hadCheckpoint.Store(false)
		*report = health.Report{State: health.Stopped, Forgotten: true}
		return s.storeReport(ctx, lease, *report)
	})
}
