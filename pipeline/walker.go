package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

const (
	// A chunk is sized to take the sink about chunkTime, which is how long it delays the changes behind it.
	chunkTime  = 400 * time.Millisecond
	firstChunk = 256
	minChunk   = 16
	maxChunk   = 8192

	// stepsTime is how long walks may take small steps before the stream is read again.
	stepsTime  = 100 * time.Millisecond
	nudgeEvery = 500 * time.Millisecond
	// snapshotPatience is several times the ten seconds for which an idle shard can keep a time open.
	snapshotPatience = 45 * time.Second

	// A stream whose changes are fallBehind old gets its lanes back, and all but one chunk in behindPause,
	// until they are no older than catchUp.
	fallBehind  = 15 * time.Second
	catchUp     = 3 * time.Second
	behindPause = 2 * time.Second
)

// targetWalk is a walk with the target that it fills.
type targetWalk struct {
	Walk
	target *target
}

// walker takes the steps of a session's walks, between the spans of its reader. It changes the session's
// plan as it queues each, so after any error the plan must be read from the ledger again.
type walker struct {
	*session
	stepping bool // the session has walks, and the one lane that they need
	// collections holds every one that a walk may come to, with its estimate.
	collections map[string]int64
	// ready is where the stream must be before the next step. At first that is the source's head: a
	// document may have been mended since the last try, and an earlier session may have looked ahead.
	ready checkpoint.Position
	// concluding is the walk that ready was last moved for.
	concluding Walk

	limit     atomic.Int64 // documents in the next chunk
	lastChunk time.Time
	paidUntil time.Time // the copy rate allows nothing more before it
	nudged    time.Time
	// refused is since when the source has had no snapshot for the next step. It is zero otherwise.
	refused time.Time
	refusal error
}

func (w *walker) prepare(ctx context.Context, s *session, fresh bool) (err error) {
	w.session = s
	if len(s.plan.Walks) == 0 {
		return nil
	}
	if s.documents == nil {
		return errors.New("the stream has a copy to finish, and this source cannot read the documents that exist")
	}
	if len(s.ledger) > 1 {
		return nil
	}
	var needs []Need
	for _, t := range s.targets.where(func(t *target) bool { return s.plan.walkOf(t.name) != nil }) {
		needs = append(needs, t.needs...)
	}
	w.collections, err = s.documents.Collections(ctx, needs)
	if err != nil {
		return err
	}
	// A collection that is not in the list has gone by the head, or shows itself by an event.
	if !fresh || slices.ContainsFunc(needs, Need.isPattern) {
		w.ready, err = s.documents.Head(ctx, s.sent)
		if err != nil {
			return err
		}
	}
	for i := range s.plan.Walks {
		if walk := &s.plan.Walks[i]; !walk.onParked() {
			walk.Total = w.estimate(walk)
		}
	}
	w.stepping = true
	w.limit.Store(firstChunk)
	return nil
}

func (w *walker) estimate(current *walk) (documents int64) {
	t := w.targets.find(current.Target)
	for name, n := range w.collections {
		if t.selects(name) && !w.leavesOut(current, name) {
			documents += n
		}
	}
	return documents
}

// leavesOut reports whether a walk passes over a collection that its target selects.
func (s *stream) leavesOut(current *walk, collection string) bool {
	if len(current.Except) == 0 || collection == current.Collection || slices.Contains(current.Renamed, collection) {
		return false
	}
	return reconcile.AnySelects(current.Except, s.qualify(collection))
}

// notePace notices a stream that falls behind, or has caught up.
func (s *session) notePace(span Span) {
	if n := len(span.Events); span.CaughtUp {
		s.behind = false
	} else if n > 0 {
		age := time.Since(span.Events[n-1].Time)
		s.behind = age > fallBehind || (s.behind && age > catchUp)
	}
}

// advance takes the steps that are due at this place in the stream.
func (w *walker) advance(ctx context.Context) error {
	for began := time.Now(); w.stepping && len(w.plan.Walks) > 0 && time.Since(began) < stepsTime; {
		more, err := w.next(ctx, &w.plan.Walks[0])
		if errors.Is(err, ErrNoSnapshot) {
			if errors.Unwrap(err) != nil {
				w.refusal = err
			}
			if w.refused.IsZero() || w.behind {
				w.refused = time.Now()
			}
			if !w.behind && time.Since(w.nudged) >= nudgeEvery {
				w.nudged = time.Now()
				w.documents.Nudge(ctx)
			}
			return nil
		}
		w.refused, w.refusal = (time.Time{}), nil
		if err != nil && ctx.Err() == nil {
			w.health.owe(checkpoint.Position{}, w.lanes.rules.revision+1)
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}

// warning says why walks get no further, once that has lasted in a stream that is not behind.
func (w *walker) warning() string {
	if w.refusal != nil {
		return w.refusal.Error()
	}
	if w.refused.IsZero() || time.Since(w.refused) < snapshotPatience {
		return ""
	}
	return "no documents are being read, because the source has no snapshot at the stream's position: " +
		"check that minSnapshotHistoryWindowInSeconds is well above the stream's lag, and that every shard is up"
}

// next takes a walk's next step, if it can, and reports whether another may follow at once.
func (w *walker) next(ctx context.Context, current *walk) (more bool, err error) {
	id := current.Walk
	switch {
	case current.Gated:
		return w.passGate(ctx, current)
	case w.ready.After(w.sent.Position):
		return false, ErrNoSnapshot
	case current.onParked():
		return true, w.unpark(ctx, current)
	case !current.Begun:
		current.Begun = true
		w.log.Info("reading the documents", "for", id.Mode, "target", id.Target, "documents", current.Total)
		return true, w.step(ctx, Span{}, &step{do: func(ctx context.Context, attempt Attempt) error {
			if walker, ok := attempt.(Walker); ok && !w.targets.replay() { // other partitions fill the target too
				return walker.BeginWalk(ctx, id)
			}
			return nil
		}})
	case w.needsSurvey(current):
		return true, w.survey(ctx, current)
	case !current.Read:
		return w.readChunk(ctx, current)
	case id.Mode == WalkVerify && w.concluding != id:
		// A snapshot can show a transaction across shards before the stream has all of its changes.
		w.concluding = id
		w.ready, err = w.documents.Head(ctx, w.sent)
		return true, err
	case id.Mode.Compares():
		if done, err := w.sweep(ctx, id); !done || err != nil {
			return true, err
		}
	}
	return true, w.end(ctx, current)
}

// end takes a walk out of the plan, and logs what has come of it.
func (w *walker) end(ctx context.Context, current *walk) error {
	id, documents := current.Walk, current.Done
	if err := w.noteEmpty(ctx, current); err != nil {
		return err
	}
	w.plan.end(id.Target)
	if err := w.stepAndWait(ctx, nil); err != nil {
		return err
	}
	w.log.Info("read all the documents", "for", id.Mode, "target", id.Target, "documents", documents)
	if !w.plan.fills() && id.Mode != WalkVerify {
		w.logParked(ctx, true)
	}
	return nil
}

func (w *walker) sweep(ctx context.Context, id Walk) (bool, error) {
	var done atomic.Bool
	err := w.stepAndWait(ctx, asWalker(func(ctx context.Context, sink Walker) error {
		swept, err := sink.Sweep(ctx, id)
		done.Store(swept)
		return err
	}))
	return done.Load(), err
}

func asWalker(do func(context.Context, Walker) error) func(context.Context, Attempt) error {
	return func(ctx context.Context, attempt Attempt) error {
		sink, ok := attempt.(Walker)
		if !ok {
			return errors.New("the sink can neither empty a target nor compare it with the source")
		}
		return do(ctx, sink)
	}
}

// step queues the plan as it now is, with a span's events at the next positions.
func (s *session) step(ctx context.Context, span Span, st *step) error {
	after := s.sent.Position
	for i := range span.Events {
		s.sent.Position = s.sent.Position.Next()
		span.Events[i].Position = s.sent.Position
	}
	s.sent.Position = s.sent.Position.Next()
	span.Checkpoint = s.sent
	return s.putStep(ctx, after, span, st)
}

// stepAndWait returns once a step without events, and all before it, has committed.
func (s *session) stepAndWait(ctx context.Context, do func(context.Context, Attempt) error) error {
	if err := s.step(ctx, Span{}, &step{do: do}); err != nil {
		return err
	}
	return s.lanes.drain(ctx)
}

func (s *session) putStep(ctx context.Context, after checkpoint.Position, span Span, st *step) error {
	st.plan = s.plan.encode()
	return s.lanes.putStep(ctx, after, span, st, s.rules(s.lanes.rules.revision+1, st.plan))
}

func (s *session) rules(revision int64, plan json.RawMessage) *rules {
	r := &rules{revision: revision, plan: plan}
	for _, w := range s.plan.Walks {
		if w.Begun && w.Mode.Compares() {
			r.comparing = append(r.comparing, targetWalk{w.Walk, s.targets.find(w.Target)})
		}
	}
	return r
}
