package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// attempt is a transaction that holds one lane's row.
type attempt struct {
	*lease
	lane    int
	tx      *transaction
	entries []*entry
	chunk   bool // the entries are a chunk's documents
	failed  bool // the projector failed, for another reason than a bad event
}

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.project(ctx, events, func() bool { return slices.ContainsFunc(a.entries, func(e *entry) bool { return e.Bad }) })
}

func (a *attempt) project(ctx context.Context, events []pipeline.Event, refuses func() bool) error {
	w := a.p.w
	if len(events) == 0 { // the end of a transaction that came in pieces
		return nil
	}
	a.chunk = events[0].Walk != nil
	w.mu.Lock()
	for i := range events {
		a.entries = append(a.entries, w.log.entryOf(&events[i]))
	}
	w.mu.Unlock()
	a.failed = true // stands if the script panics or ends the goroutine
	return a.p.call(ctx, Call{Op: Project, Lane: a.lane, Events: names(a.entries), Copy: a.chunk}, func(Behavior) error {
		if a.tx.ended {
			return errEnded
		}
		a.failed = false
		if refuses() {
			return &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New("a value does not fit its column")}
		}
		return nil
	})
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	return a.commit(ctx, func() { a.p.w.storeLane(a.tx, a.lane, lane, a.entries) })
}

func (a *attempt) commit(ctx context.Context, store func()) error {
	w := a.p.w
	return a.p.call(ctx, Call{Op: Commit, Lane: a.lane, Events: names(a.entries), Copy: a.chunk}, func(behavior Behavior) error {
		return w.finish(a.tx, behavior.Late, func() {
			w.checkWriter(a.lease)
			store()
		})
	})
}

func (a *attempt) Rollback(ctx context.Context) {
	// Where the call fails the connection closes, which rolls back too.
	_ = a.p.call(context.WithoutCancel(ctx), Call{Op: Rollback, Lane: a.lane}, func(Behavior) error { return nil })
	w := a.p.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if !a.tx.inFlight {
		w.db.end(a.tx)
	}
	if a.failed {
		w.note("%s rolls back %v in lane %d after its projector failed", a.tx.holder, names(a.entries), a.lane)
		a.failures = append(a.failures, failure{entry: a.entries[len(a.entries)-1], chunk: a.chunk, replans: w.replans, at: time.Now()})
	}
}

// Holder is a live attempt on a lane that no process of the World can end.
type Holder struct {
	w    *World
	lane int
	tx   *transaction
}

// Hold locks a lane's row under the given name. It reports false if the lane is held or does not exist.
func (w *World) Hold(lane int, name string) (*Holder, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if lane >= len(w.db.ledger) || w.db.locks[lane] != nil {
		return nil, false
	}
	w.note("%s holds lane %d", name, lane)
	h := &Holder{w: w, lane: lane, tx: &transaction{holder: name}}
	w.db.locks[lane] = h.tx
	return h, true
}

// Rollback frees the lane and applies nothing.
func (h *Holder) Rollback() {
	h.w.mu.Lock()
	defer h.w.mu.Unlock()
	h.w.note("%s rolls back", h.tx.holder)
	h.w.db.end(h.tx)
}

// Commit applies the lane's share of its next transaction, as a correct attempt would, and frees the
// lane. It rolls back instead if there is none, or if that one is not of ordinary changes. In a World with
// documents it only moves the lane through time in which nothing has happened.
func (h *Holder) Commit() {
	defer h.Rollback()
	w := h.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if h.tx.ended {
		return
	}
	lane := w.db.ledger[h.lane]
	from := lane.Checkpoint
	first := slices.IndexFunc(w.log.entries, func(e *entry) bool { return !e.within(from.Position) })
	if w.copies && first < 0 && w.log.head > from.Through {
		lane.Checkpoint = w.log.issue(from.Position, token{time: w.log.head, fingerprint: w.log.fingerprint(), kind: closedToken})
		_ = w.finish(h.tx, 0, func() { w.storeWrites(h.tx, h.lane, lane, nil, nil) }) // it has not ended
	}
	if w.copies || first < 0 {
		return
	}
	next := take(w.log.entries[first:], 1)
	if slices.ContainsFunc(next, func(e *entry) bool { return !e.plain() }) {
		return
	}
	lane.Checkpoint = w.log.issue(from.Position, token{time: next[0].time, fingerprint: w.log.fingerprint(), kind: closedToken})
	lane.Checkpoint.Waived = from.Waived
	share := slices.DeleteFunc(slices.Clone(next), func(e *entry) bool { return laneOf(e.Key, lane.Of) != h.lane })
	lane.Applied += int64(len(share))
	_ = w.finish(h.tx, 0, func() { w.storeLane(h.tx, h.lane, lane, share) }) // it has not ended
}
