package sim

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/timeslice"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const idleAwait = 250 * time.Millisecond // how long a reader waits for a write

// reader is a cursor. It starts where its request says, right or wrong.
type reader struct {
	p       *Process
	request recovery.Opening
	last    checkpoint.Checkpoint

	open, ended bool
	next        int             // the first entry that the cursor has not come to
	invalidate  checkpoint.Time // of the drop whose invalidate comes next
	caughtUp    <-chan struct{} // if the last span said so; closed by the next write
	given       [][]*entry      // the spans that may not be applied yet

	// These are set if the World reads ahead. received then takes the place of the log's entries.
	cursors  *timeslice.Reader[*cursor, reply]
	received []*entry
}

func (r *reader) Opening() recovery.Opening { return r.request }

func (r *reader) Close(context.Context) {
	if r.cursors != nil {
		r.cursors.Close()
	}
}

func (r *reader) Next(ctx context.Context) (span pipeline.Span, err error) {
	if !r.open {
		r.open = true
		return pipeline.Span{Checkpoint: r.last}, r.p.call(ctx, Call{Op: Open}, func(Behavior) error { return r.openCursor(ctx) })
	}
	if r.caughtUp != nil {
		select {
		case <-r.caughtUp:
		case <-ctx.Done():
		case <-time.After(idleAwait):
		}
		r.caughtUp = nil
	}
	if r.cursors != nil && r.next == len(r.received) {
		if err := r.receive(ctx); err != nil {
			return span, err
		}
	}
	err = r.p.call(ctx, Call{Op: Next}, func(behavior Behavior) error {
		r.given = r.p.checkMemory(r.given)
		if r.ended {
			return pipeline.ErrReopen
		}
		span = r.cut(behavior)
		for i := range span.Events {
			span.Events[i].Time = span.Events[i].Time.Add(-behavior.Age)
		}
		r.last = span.Checkpoint
		return nil
	})
	return span, err
}

func (r *reader) openCursor(ctx context.Context) error {
	w, from := r.p.w, r.request.Time
	w.note("%s opens with %s %s", r.p.name, r.request.Method, r.request.Token)
	w.opens = append(w.opens, r.request)
	w.checkOpen(r.request, r.p.markFor(r.request))
	if r.request.Method != recovery.StartAt {
		t := w.log.tokens[r.request.Token]
		from = t.time + 1
		if t.kind == dropToken {
			r.invalidate = t.time
		}
	}
	if from <= w.log.lost {
		return &recovery.Fault{Cause: recovery.HistoryLost, Err: errors.New("the oplog has wrapped")}
	}
	for r.next < len(w.log.entries) && w.log.entries[r.next].time < from {
		r.next++
	}
	if w.readsAhead {
		r.startReadingAhead(ctx)
	}
	return nil
}

// cut returns the next span.
func (r *reader) cut(behavior Behavior) pipeline.Span {
	log, at := &r.p.w.log, r.last.Position
	known := log.entries
	if r.cursors != nil {
		known = r.received
	}
	for ; r.invalidate == 0 && r.next < len(known) && known[r.next].within(r.request.DropThrough); r.next++ {
		if e := known[r.next]; e.drop {
			r.invalidate = e.time // a cursor that starts by time meets it again
		}
	}
	if r.invalidate != 0 {
		c := r.checkpoint(r.invalidate, invalidateToken)
		r.ended = true
		if !c.Position.After(at) {
			c.Position = at.Next()
		}
		return pipeline.Span{Checkpoint: c}
	}
	if r.next == len(known) && r.next < len(log.entries) {
		return pipeline.Span{Checkpoint: r.last}
	}
	if r.next == len(known) {
		r.caughtUp = log.grown
		if log.head <= r.last.Through {
			return pipeline.Span{Checkpoint: r.last, CaughtUp: true}
		}
		return pipeline.Span{Checkpoint: r.checkpoint(log.head, closedToken), CaughtUp: true}
	}

	entries := take(known[r.next:], behavior.Take)
	n := len(entries)
	span := pipeline.Span{Partial: behavior.Piece > 0 && behavior.Piece <= n && !entries[0].drop}
	split := behavior.Split && n > 1 && entries[n-2].time == entries[n-1].time
	if span.Partial {
		entries = entries[:behavior.Piece]
	} else if split {
		entries = entries[:n-1]
	}
	r.next += len(entries)
	r.given = append(r.given, entries)
	for _, e := range entries {
		delete(r.p.projected, e)
		span.Events, span.Bytes = append(span.Events, e.event(at)), span.Bytes+e.Bytes
	}
	if last := entries[len(entries)-1]; last.drop {
		r.invalidate, span.Checkpoint = last.time, r.checkpoint(last.time, dropToken)
		span.Checkpoint.Position, span.Checkpoint.Through = last.position(at), last.time-1
	} else {
		span.Checkpoint = r.checkpoint(last.time, closedToken)
		if split || span.Partial {
			span.Checkpoint.Position, span.Checkpoint.Through, span.Checkpoint.Token = last.position(at), last.time-1, ""
		}
	}
	return span
}

func (r *reader) checkpoint(t checkpoint.Time, kind tokenKind) checkpoint.Checkpoint {
	return r.p.w.log.issue(r.last.Position, token{time: t, fingerprint: r.request.Fingerprint, kind: kind})
}

// take returns the first entries that can share a span: a drop alone, or whole transactions.
func take(entries []*entry, limit int) []*entry {
	for i := 1; i < len(entries); i++ {
		if entries[i].time == entries[i-1].time {
			continue
		}
		limit--
		if limit == 0 || entries[i].drop || entries[i-1].drop {
			return entries[:i]
		}
	}
	return entries
}
