package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file takes the steps that fill, compare and stop views.
//
// A view's query may fail on the data, as with a division by zero. No single event is at fault then, and the correction
// may be further on in the stream. So the stream catches up and tries once more. After that it halts or, if it parks bad
// events, goes on without the view and tries again after later changes.

const (
	// A view that has failed is tried again after firstViewRetry, and less and less often after that.
	firstViewRetry = time.Second
	maxViewRetry   = time.Minute
	// retryViewShare limits those tries to one part in this many of the time.
	retryViewShare = 10
	// partitionsCatchUpWait bounds the wait for the other partitions, because they may have halted.
	partitionsCatchUpWait = 30 * time.Second

	remedyViewFailed = "Correct the document or the view's SQL, and run again. " +
		"With on_bad_event set to park, the documents at fault are parked if they can be found"
)

// viewError is the Err of the fault for a view whose query fails on the data. The reason names the view.
type viewError struct{ view, reason string }

func (e *viewError) Error() string { return e.reason }

func viewFault(view, reason string) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.BadEvent, Err: &viewError{view, reason}, Remedy: remedyViewFailed}
}

// viewRetry says when a view is tried again after its query has failed on the data.
type viewRetry struct {
	since time.Time
	// head is the source's position after the first failure, and heads holds those of all partitions.
	head  checkpoint.Position
	heads map[string]checkpoint.Position

	waits     backoff.BackOff
	notBefore time.Time
	// refreshed is the view's ViewState.Refreshed as it was last seen. It changes when another process succeeds.
	refreshed time.Time
}

func newViewRetry() *viewRetry {
	return &viewRetry{since: time.Now(), heads: map[string]checkpoint.Position{}, waits: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(firstViewRetry), backoff.WithMaxInterval(maxViewRetry), backoff.WithMaxElapsedTime(0))}
}

// caughtUp reports whether a stream at the checkpoint has all that its source had after the first failure.
func (r *viewRetry) caughtUp(ctx context.Context, s *stream, feed Feed, at checkpoint.Checkpoint) (bool, error) {
	source, ok := feed.(HeadReader)
	if !ok {
		return true, nil
	}
	if r.head.IsZero() || r.head.At(nil) != at.Position.At(nil) { // a stream that was moved has new positions
		head, err := source.Head(ctx, at)
		if err != nil {
			return false, sourceFault(err)
		}
		r.head = head
	}
	if r.head.After(at.Position) {
		if time.Now().After(r.notBefore) {
			r.notBefore = time.Now().Add(nudgeEvery)
			source.Nudge(ctx)
		}
		return false, nil
	}
	// The other partitions of a command or of a Once run may not be running now.
	alone := s.partitions == nil || s.settings.Once || s.request != nil
	return alone || time.Since(r.since) >= partitionsCatchUpWait || s.partitions.haveReached(ctx, r.heads), nil
}

// postpone sets the time of the next try, after one that took this long.
func (r *viewRetry) postpone(took time.Duration) {
	r.notBefore = time.Now().Add(max(r.waits.NextBackOff(), retryViewShare*took))
}

// withViewWriter returns the action of a step that needs the attempt to be a ViewWriter.
func withViewWriter(do func(context.Context, ViewWriter) error) func(context.Context, Attempt) error {
	return func(ctx context.Context, attempt Attempt) error {
		sink, ok := attempt.(ViewWriter)
		if !ok {
			return errors.New("the stream has a view, but its sink's attempts are not ViewWriters")
		}
		return do(ctx, sink)
	}
}

// stopViews stops the views that have been removed. That comes before any change, which one of them might reject. If there
// were any, it returns ErrReopen, since the tables that they read must be examined again.
func (w *walker) stopViews(ctx context.Context) error {
	p := w.queue.plan
	if len(p.RemovedViews) == 0 || !w.settling.oneLane {
		return nil
	}
	for len(p.RemovedViews) > 0 {
		name := p.RemovedViews[0]
		p.RemovedViews = p.RemovedViews[1:]
		err := w.queue.stepAndWait(ctx, withViewWriter(func(ctx context.Context, sink ViewWriter) error { return sink.StopView(ctx, name) }))
		if err != nil {
			return err
		}
		w.stream.log.Warn("a view is no longer kept; its table has its last rows until you drop it", "target", name)
	}
	w.destinations.requestReload()
	return ErrReopen
}

// advanceViews carries out the walks of views that are due at this position of the stream.
func (w *walker) advanceViews(ctx context.Context) error {
	if len(w.stream.views) == 0 || !w.settling.oneLane || w.stream.defersViews() {
		return nil
	}
	for len(w.queue.plan.Walks) > 0 {
		next, err := w.nextView(ctx)
		if next == nil || err != nil {
			return err
		}
		if err := w.walkView(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

// nextView returns the first walk of a view that is due, or nil.
func (w *walker) nextView(ctx context.Context) (*plan.Walk, error) {
	for _, walk := range w.queue.plan.ReadyViews(w.destinations.reads(), w.settling.links) {
		due, err := w.isViewDue(ctx, &walk)
		if due || err != nil {
			return &walk, err
		}
	}
	return nil, nil //nolint:nilnil // no walk is due
}

func (w *walker) isViewDue(ctx context.Context, walk *plan.Walk) (bool, error) {
	s, retry := w.stream, w.viewRetries[publicWalk(walk)]
	switch {
	case retry == nil:
		return w.scheduleOf(publicWalk(walk)).isDue() && !w.awaitsPartitions(ctx, walk), nil
	case !walk.Failed():
		return retry.caughtUp(ctx, s, s.feed, w.queue.sent)
	case time.Now().Before(retry.notBefore):
		return false, nil
	case w.queue.plan.Writes(w.health.Ledger().Applied()) != walk.View.FailedAfter:
		return true, nil
	case !s.partitioned:
		return false, nil
	}
	// The correction may have come through another partition, whose stream has then filled the view.
	retry.notBefore = time.Now().Add(firstViewRetry)
	states, err := readViewStates(ctx, s.sink)
	if state := states[walk.Target]; err != nil || !state.has(s.views[walk.Target]) || state.Refreshed.Equal(retry.refreshed) {
		return false, err
	}
	retry.refreshed = states[walk.Target].Refreshed
	return true, nil
}

// viewOutcome is what the sink has answered to a view's step. At most one of the fields is set.
type viewOutcome struct{ obstacle, failure string }

// commitView commits the step of a view's walk. Like a swap's, its plan depends on what the sink answers. If the query
// fails on the data, the step commits nothing but that plan.
func (w *walker) commitView(ctx context.Context, walk *plan.Walk) (viewOutcome, error) {
	queue, id, force := w.queue, publicWalk(walk), walk.View.Force
	if err := queue.lanes.Drain(ctx); err != nil {
		return viewOutcome{}, err
	}
	failedBefore, applied, reads := w.viewRetries[id] != nil, w.health.Ledger().Applied(), w.destinations.reads()
	before, view := queue.plan.Clone(), &step{}
	var answer atomic.Pointer[viewOutcome]
	record := func(outcome viewOutcome) {
		after := before.Clone()
		if outcome.failure == "" {
			after.RecordView(id.Target, outcome.obstacle, reads)
		} else if failedBefore {
			after.FailView(id.Target, outcome.failure, applied, reads)
		}
		view.plan = after.Encode()
		answer.Store(&outcome)
	}
	view.rejected = func(rejection *recovery.Fault) { record(viewOutcome{failure: rejection.Err.Error()}) }
	view.do = withViewWriter(func(ctx context.Context, sink ViewWriter) (err error) {
		var outcome viewOutcome
		if id.Mode.Compares() {
			err = sink.CompareView(ctx, id)
		} else {
			outcome.obstacle, err = sink.FillView(ctx, id.Target, force)
		}
		record(outcome)
		return err
	})
	if err := queue.step(ctx, Chunk{}, view); err != nil {
		return viewOutcome{}, err
	}
	if err := queue.lanes.Drain(ctx); err != nil {
		return viewOutcome{}, err
	}
	outcome := answer.Load()
	if outcome == nil {
		return viewOutcome{}, ErrReopen // the sink was not asked, so only the ledger can tell what has been committed
	}
	*queue.plan = *plan.Of(checkpoint.Ledger{{Plan: view.plan}})
	queue.revision = queue.plan.NewRevision(queue.revision.Number, view.plan)
	return *outcome, nil
}

// walkView takes the step of a view's walk, and decides when to try again if that has not ended the walk.
func (w *walker) walkView(ctx context.Context, walk *plan.Walk) error {
	s, id, began := w.stream, publicWalk(walk), time.Now()
	if walk.Obstacle == "" {
		s.log.Info("computing a view", "for", id.Mode, "target", id.Target)
	}
	outcome, err := w.commitView(ctx, walk)
	retry := w.viewRetries[id]
	switch {
	case err != nil:
		return err
	case outcome.obstacle != "":
		delete(w.viewRetries, id)
		w.scheduleOf(id).postpone()
		if outcome.obstacle != walk.Obstacle {
			s.log.Info("a view's new rows wait", "target", id.Target, "why", outcome.obstacle)
		}
	case outcome.failure == "":
		delete(w.viewRetries, id)
		s.log.Info("computed a view", "for", id.Mode, "target", id.Target, "took", time.Since(began).Round(time.Millisecond))
		if !id.Mode.Compares() {
			w.destinations.requestReload() // the sink may have changed the tables that the view reads
		}
	case retry == nil:
		w.viewRetries[id] = newViewRetry()
		s.log.Info("a view's query has failed on the data, and is tried again once the stream has caught up", "target", id.Target)
	case walk.Stale && !s.parks() && s.request == nil:
		return viewFault(id.Target, outcome.failure)
	default:
		retry.postpone(time.Since(began))
		s.log.Warn("the stream goes on without computing a view", "target", id.Target, "runbook", viewFault(id.Target, outcome.failure).Error())
	}
	return nil
}

// failureOfRequest returns an error if a request has ended without its work on some views, and names those.
func (s *stream) failureOfRequest(ctx context.Context, request *plan.Request) (views []string, err error) {
	if len(s.views) == 0 {
		return nil, nil
	}
	record, err := s.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", s.name, err)
	}
	for _, failed := range plan.Of(record.Ledger).FailedRequests {
		if failed.ID == request.ID {
			views = append(views, failed.View)
			err = errors.Join(err, fmt.Errorf("stream %s: %w", s.name, viewFault(failed.View, failed.Reason)))
		}
	}
	return views, err
}
