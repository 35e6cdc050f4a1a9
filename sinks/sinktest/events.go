package sinktest

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func timeAt(step int) checkpoint.Time { return checkpoint.NewTime(1_700_000_000, uint32(step)) }

func positionAt(step, event int) checkpoint.Position {
	return checkpoint.Position{}.At(fmt.Appendf(nil, "%06d.%06d", step, event))
}

// laneAt returns a lane that has applied the events of every step up to this one.
func laneAt(step, of int) checkpoint.Lane {
	return checkpoint.Lane{Of: of, Applied: int64(step), Checkpoint: checkpoint.Checkpoint{
		Position: positionAt(step+1, 0), Time: timeAt(step + 1), Through: timeAt(step), Source: "sinktest",
	}}
}

func ledgerAt(step, lanes int) checkpoint.Ledger {
	return slices.Repeat(checkpoint.Ledger{laneAt(step, lanes)}, lanes)
}

func documentOf(key string) bson.Raw {
	document, _ := bson.Marshal(bson.D{{Key: "_id", Value: key}}) // This cannot fail.
	return document
}

// inserts returns an insert for each key, with the positions and the time of the step.
func inserts(step int, keys ...string) []pipeline.Event {
	events := make([]pipeline.Event, len(keys))
	for i, key := range keys {
		document := documentOf(key)
		events[i] = pipeline.Event{
			Position: positionAt(step, i+1), Op: pipeline.OpInsert, Match: Collection, Key: key, ID: document.Lookup("_id"),
			Namespace:   pipeline.Namespace{Database: "sinktest", Collection: Collection},
			ClusterTime: timeAt(step), Time: timeAt(step).Wall(), Document: document,
		}
	}
	return events
}

// begin starts an attempt and projects a step's inserts. The attempt is rolled back at the end of the rule, unless it
// has ended by then.
func (h *holder) begin(lane, step int, keys ...string) *openAttempt {
	attempt, row, err := h.lease.Begin(h.t.ctx, lane)
	h.t.must("Begin", err)
	a := h.t.track(attempt)
	h.t.require(row.Epoch == h.lease.Epoch(), "lane %d has the epoch %d after a Fence under %d", lane, row.Epoch, h.lease.Epoch())
	if len(keys) > 0 {
		h.t.must("Project", a.Project(h.t.ctx, inserts(step, keys...)))
	}
	return a
}

// openAttempt makes sure that Rollback is called exactly once, as the pipeline does.
type openAttempt struct {
	pipeline.Attempt
	t     *ruleTest
	ended bool
}

func (t *ruleTest) track(attempt pipeline.Attempt) *openAttempt {
	a := &openAttempt{Attempt: attempt, t: t}
	t.cleanups = append(t.cleanups, a.end)
	return a
}

func (a *openAttempt) end() {
	if !a.ended {
		a.ended = true
		a.Rollback(a.t.ctx)
	}
}

func (a *openAttempt) commit(lane checkpoint.Lane) error {
	defer a.end()
	return a.Commit(a.t.ctx, lane)
}

// trySpan projects and commits a step's events in lane 0, as the pipeline would, and returns the first error.
func (h *holder) trySpan(step int, events []pipeline.Event) error {
	attempt, row, err := h.lease.Begin(h.t.ctx, 0)
	if err != nil {
		return err
	}
	a := h.t.track(attempt)
	defer a.end()
	if err := h.lease.Epoch().Admit(row.Epoch); err != nil {
		return err
	}
	if len(events) > 0 {
		if err := a.Project(h.t.ctx, events); err != nil {
			return err
		}
	}
	return a.commit(laneAt(step, row.Lane.Of))
}

func (h *holder) apply(step int, keys ...string) {
	h.t.must(fmt.Sprintf("the span %q", keys), h.trySpan(step, inserts(step, keys...)))
}
