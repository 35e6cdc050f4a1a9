package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file has what Skip and DropParked do when they are given no source. Such a process has none of the stream's
// projectors either, so it must never apply an event or compare its targets with the ledger's. It does not call
// Prepare, since that could upgrade the ledger beyond what the stream's own program can read.

// noSource stands for the source of a process that has only a stream's ledger.
type noSource struct{}

func (noSource) Feed(Request) (Feed, error) { return nil, errors.New("this process has no source") }

// newOperatorStream is like newStream, and accepts a nil source.
func newOperatorStream(name string, source Source, sink Sink, options []Option) (*stream, error) {
	if source == nil {
		return newStreamWithoutFeed(name, noSource{}, sink, options)
	}
	return newStream(name, source, sink, options)
}

func (s *stream) hasOnlyLedger() bool {
	_, none := s.source.(noSource)
	return none
}

// permitSkip returns the move that lets the stream's own program skip lost history, because only the source knows
// where to resume. The program records the gap. permitSkip reports false if the cause is of another kind.
func permitSkip(name string, ledger checkpoint.Ledger, cause recovery.Cause) (move, bool) {
	mayBePartition := strings.Contains(name, "/")
	if len(ledger) == 0 || !resumesAtOldest(cause, mayBePartition) {
		return move{}, false
	}
	p, mark := plan.Of(ledger), ledger.Mark()
	p.Skip = &plan.Skip{Cause: string(cause), At: mark.Position}
	effect := fmt.Sprintf("When the stream next runs, it resumes as early as its source allows, and records the gap. "+
		"The changes since %s that the source no longer has are lost: their documents stay out of date until they change again.", formatTime(mark.Time))
	gap := checkpoint.Gap{Cause: string(cause), From: mark.Time, To: mark.Time, Effect: effect}
	return move{to: ledger.Replan(p.Encode()), gap: gap, recordedLater: true}, true
}

// skipPermitted reports whether permitSkip has allowed the stream to pass the fault at its present mark.
func (s *stream) skipPermitted(ctx context.Context, fault *recovery.Fault) (bool, error) {
	if !resumesAtOldest(fault.Cause, s.replays) {
		return false, nil
	}
	record, err := s.read(ctx)
	skip := plan.Of(record.Ledger).Skip
	return skip != nil && *skip == plan.Skip{Cause: string(fault.Cause), At: record.Ledger.Mark().Position}, err
}

// dropWithoutSource has the holder drop parked events. If there is no holder, it does so itself.
func dropWithoutSource(ctx context.Context, s *stream, request *plan.Request) error {
	s.request = request
	r := &streamRunner{stream: s}
	for {
		record, err := s.read(ctx)
		if err == nil {
			err = s.checkNotPaused(ctx, record)
		}
		switch {
		case err != nil:
		case record.Owner != "":
			err = r.submitRequest(ctx)
		default:
			err = takeLeaseAndDrop(ctx, s, record)
		}
		if _, held := errors.AsType[*dedup.HeldError](err); err == nil || held {
			err = sleep.For(ctx, standbyPoll)
		}
		switch {
		case errors.Is(err, errServed):
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("stream %s: %s: %w", s.name, r.withdrawRequest(ctx), context.Cause(ctx))
		case err != nil:
			return fmt.Errorf("stream %s: %w", s.name, err)
		}
	}
}

// takeLeaseAndDrop returns errServed once it has carried out the stream's request. It stores the walk and its gap
// first, as a holder does, so that the next holder finishes a drop that is interrupted. A halt stays stored.
func takeLeaseAndDrop(ctx context.Context, s *stream, record Record) error {
	last, err := health.Decode(record.Report)
	if err != nil {
		return err
	}
	lease, err := s.acquire(ctx, last)
	if err != nil {
		return err
	}
	defer s.release(ctx, lease, last)
	for {
		if err := lease.Renew(ctx, s.encodeReport(last)); err != nil {
			return err
		}
		record, err := s.fenceAndRead(ctx, lease)
		if err != nil {
			return err
		}
		if err := s.checkNotPaused(ctx, record); err != nil {
			return err
		}
		if err := nextStepOfDrop(ctx, s, lease, record.Ledger); err != nil {
			return err
		}
	}
}

// nextStepOfDrop drops a page of parked events if a drop has begun, and otherwise begins that of the stream's request.
func nextStepOfDrop(ctx context.Context, s *stream, lease Lease, ledger checkpoint.Ledger) error {
	if len(ledger) == 0 {
		return checkpointLostFault(false)
	}
	p := plan.Of(ledger)
	s.request.Track(p)
	var gap *checkpoint.Gap
	switch i := slices.IndexFunc(p.Walks, func(w plan.Walk) bool { return w.Mode == plan.Drop }); {
	case i >= 0:
		if err := dropPage(ctx, s, lease, p, &p.Walks[i]); err != nil {
			return err
		}
	case s.request.Taken:
		return errServed
	default:
		p.Take(s.request, nil)
		gap = stampGap(joinGaps(nil, recovery.BadEvent, s.request.Effect), ledger)
	}
	return rewriteLedger(ctx, lease, ledger, ledger.Replan(p.Encode()), gap)
}

// dropper is the part of Unparker that the attempts of a bare ledger have too.
type dropper interface {
	Drop(ctx context.Context, numbers []int64) error
}

// dropPage drops the next page of a walk's parked events, and advances the walk in the plan. It moves no lane.
func dropPage(ctx context.Context, s *stream, lease Lease, p *plan.Plan, walk *plan.Walk) error {
	parker, ok := s.sink.(Parker)
	if !ok {
		return errCannotPark
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	page, err := parker.Parked(ctx, s.name, walk.Entry)
	if err != nil {
		return err
	}
	if len(page) == 0 {
		p.End(walk.Target)
		return nil
	}
	last := page[len(page)-1].Number
	page = slices.DeleteFunc(page, func(entry Parked) bool { return !walk.Entries.Has(entry.Number) })
	// The plan is stored only after this commit. So the events of a log are remembered in one step, and dropped in the next.
	unlisted := rememberDropped(p, walk, page)
	var numbers []int64
	if unlisted == nil {
		walk.Entry = last
		for _, entry := range page {
			numbers = append(numbers, entry.Number)
		}
	}
	attempt, row, err := lease.Begin(ctx, 0)
	if err != nil {
		return err
	}
	defer attempt.Rollback(ctx)
	unparker, ok := attempt.(dropper)
	if !ok {
		return errCannotPark
	}
	if err := lease.Epoch().Admit(row.Epoch); err != nil {
		return err
	}
	if err := storeUnlisted(ctx, attempt, unlisted); err != nil {
		return err
	}
	if err := unparker.Drop(ctx, numbers); err != nil {
		return err
	}
	return attempt.Commit(ctx, row.Lane)
}
