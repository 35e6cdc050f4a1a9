package pipeline

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// A lane that has fallen behind joins the parts that wait for it into one transaction, up to these
// sizes. Past them the cost of a commit no longer shows, and only the cost of a retry grows.
const (
	maxJoinedBytes  = 6 << 20
	maxJoinedEvents = 8192
)

// part is one lane's share of the events in (after, end].
type part struct {
	after  checkpoint.Position
	end    checkpoint.Checkpoint
	events []Event
	bytes  int
	loans  []*loan
	under  *rules
	step   *step
	// partial says that it ends inside a transaction of the source. Only a ledger of one lane has such parts.
	partial bool
}

// rules are what a revision of the plan means for the spans that are made under it.
type rules struct {
	revision int64
	plan     json.RawMessage
	// stored is the plan as the sink last gave it back, which may be spelled otherwise.
	stored atomic.Pointer[json.RawMessage]
	// comparing are the walks that must be told of each change to their targets.
	comparing []targetWalk
}

// govern reports whether a lane of the rules' revision has their plan. It may not: a sink that loses the
// taking of a lease gives that epoch out again, and both holders then count their own steps.
func (r *rules) govern(lane checkpoint.Lane) bool {
	if known := r.stored.Load(); known != nil && bytes.Equal(*known, lane.Plan) {
		return true
	}
	stored := slices.Clone(lane.Plan)
	same := bytes.Equal(stored, r.plan) || bytes.Equal(planOf(checkpoint.Ledger{lane}).encode(), planOf(checkpoint.Ledger{{Plan: r.plan}}).encode())
	if same {
		r.stored.Store(&stored)
	}
	return same
}

// step makes a part change the plan. Only a ledger of one lane takes steps, so that a step commits after
// all that is before it and with no lane left under the old plan.
type step struct {
	plan json.RawMessage
	// do, if set, runs in the attempt after the part's events are projected.
	do func(context.Context, Attempt) error
	// timed, if set, is told how long the events took to project.
	timed func(time.Duration)
}

func (p *part) onlyProgress() bool { return len(p.events) == 0 && p.step == nil && !p.partial }

// loan is a span's memory. The events of all its parts point into the same replies, so none of it is
// free until every one of those parts is done.
type loan struct {
	bytes int
	parts int
}

// share divides a span among n lanes. Every lane gets a part, if only to move its position.
func share(after checkpoint.Position, span Span, n int) []part {
	parts := slices.Repeat([]part{{after: after, end: span.Checkpoint}}, n)
	if n == 1 {
		parts[0].events, parts[0].partial = span.Events, span.Partial
	} else {
		for i := range span.Events {
			event := &span.Events[i]
			p := &parts[checkpoint.LaneOf(event.Namespace.Database, event.Namespace.Collection, event.Key, n)]
			p.events = append(p.events, *event)
		}
	}
	return parts
}

// queue holds the parts that wait for one lane, in order.
type queue struct {
	parts   []part
	working bool          // a part has been taken and is not done
	awaited bool          // another lane has events that the mark cannot pass until this one has moved
	wake    chan struct{} // the queue or the mode has changed
}

// push adds a part. One without events only extends the last, so progress cannot pass unfinished
// work, and cannot pile up behind it either.
func (q *queue) push(p part) {
	if last := len(q.parts) - 1; last >= 0 && p.onlyProgress() {
		q.parts[last].end, q.parts[last].partial = p.end, false
		return
	}
	q.parts = append(q.parts, p)
}

// onlyProgress reports whether what waits would move the position and do nothing else.
func (q *queue) onlyProgress() bool { return len(q.parts) == 1 && q.parts[0].onlyProgress() }

// take removes the first part, joined with as many that follow as fit. An event that will halt the
// stream is joined to nothing before it, so that those events are applied first. Nor is the first piece of
// a large transaction, which may take long.
func (q *queue) take() part {
	joined, n := q.parts[0], 1
	joined.events = slices.Clip(joined.events) // the array may go on with the source's next span
	for _, next := range q.parts[1:] {
		tooLarge := joined.bytes+next.bytes > maxJoinedBytes || len(joined.events)+len(next.events) > maxJoinedEvents
		if joined.step != nil || next.step != nil {
			break
		}
		if len(joined.events) > 0 && (tooLarge || slices.ContainsFunc(next.events, defective) || (next.partial && !joined.partial)) {
			break
		}
		joined.end, joined.partial = next.end, next.partial
		joined.events = append(joined.events, next.events...)
		joined.bytes += next.bytes
		joined.loans = append(joined.loans, next.loans...)
		n++
	}
	q.parts = slices.Delete(q.parts, 0, n)
	q.working, q.awaited = true, q.awaited && len(q.parts) > 0
	return joined
}

func defective(e Event) bool { return e.Defect != nil }

func (q *queue) idle() bool { return !q.working && len(q.parts) == 0 }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
