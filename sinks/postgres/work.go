package postgres

import (
	"context"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// work is one call on an attempt.
type work struct {
	*session
	attempt *attempt
	sink    *Sink
	stream  param
	tx      Tx
	// park says that bad events are parked, and do not fail the call.
	park bool
	// partial says that the events end inside a transaction of the source, and that a later call brings the rest.
	partial bool
	// held are the documents whose events wait behind one that is parked whole.
	held map[document]bool
	// suspect is the event at which a Go projector seems to have failed last.
	suspect *pipeline.Event
	// refusals counts how often a change that was written in order has been refused.
	refusals int
	// chunk is set if the events are a chunk of a walk that compares.
	chunk *chunk
	// written holds the ids of the rows that were written to tables with unique keys of their own.
	written map[*mirror]map[string]bool
}

// delivery is an event on its way to one target.
type delivery struct {
	event *pipeline.Event
	route *route
	// entry is the number under which it is parked, if this is a retry.
	entry int64
}

// document is one document of one target.
type document struct{ target, collection, key string }

func (d delivery) document() document {
	return document{d.route.target.name, d.route.collection, d.event.Key}
}

func (d delivery) whole() bool { return d.route.target.mirror == nil && d.event.Defect == nil }

func (w *work) project(ctx context.Context, events []pipeline.Event) error {
	if len(events) == 0 || !events[0].Op.OnDocument() { // the rows of a dropped collection are kept
		if w.attempt.queue.inPieces {
			return w.deliverPiece(ctx, nil)
		}
		return nil
	}
	if walk := events[0].Walk; walk != nil && walk.Mode.Compares() {
		return w.compareChunk(ctx, *walk, events)
	}
	var defective []delivery
	// superseded says, for each document with a defective event, whether a sound one comes after the last.
	superseded := map[document]bool{}
	deliveries := make([]delivery, 0, len(events))
	for i := range events {
		for _, r := range w.sink.routes[events[i].Match] {
			switch d := (delivery{event: &events[i], route: r}); {
			case !d.event.For(r.target.name):
			case d.event.Defect != nil:
				defective, superseded[d.document()] = append(defective, d), false
			default:
				deliveries = append(deliveries, d)
				if len(defective) > 0 {
					superseded[d.document()] = true
				}
			}
		}
	}
	// A document has one entry, which a mirror's sound event clears. So an entry is stored before the sound events
	// if one of them is later, and after them if not.
	var before, after []delivery
	for _, d := range lastPerDocument(defective) {
		if superseded[d.document()] {
			before = append(before, d)
		} else {
			after = append(after, d)
		}
	}
	defect := func(d delivery) string { return reason(d.event.Defect) }
	if err := w.setAside(ctx, before, defect); err != nil {
		return err
	}
	if err := w.findHeld(ctx, deliveries); err != nil {
		return err
	}
	if err := w.deliver(ctx, deliveries); err != nil {
		return err
	}
	return w.setAside(ctx, after, defect)
}

func lastPerDocument(deliveries []delivery) []delivery {
	last := make(map[document]*pipeline.Event, len(deliveries))
	for _, d := range deliveries {
		last[d.document()] = d.event
	}
	return slices.DeleteFunc(deliveries, func(d delivery) bool { return last[d.document()] != d.event })
}

// deliver applies the deliveries, or as many as are good if bad ones are parked. A mirror finds most of
// its bad events by itself. For the others the span is cut into smaller ones, each in a savepoint.
func (w *work) deliver(ctx context.Context, deliveries []delivery) error {
	switch {
	case w.attempt.queue.inPieces:
		return w.deliverPiece(ctx, deliveries)
	case !w.park:
		return w.deliverOrHalt(ctx, deliveries)
	}
	// Asking is worth its round trip only where there are many parts.
	defers := sync.OnceValues(func() (result, error) { return w.query(ctx, `select 1 from pg_trigger where tgdeferrable limit 1`) })
	err := w.siftDeliveries(ctx, deliveries, func(part []delivery) error {
		whole := len(part) == len(deliveries)
		if !whole {
			if found, err := defers(); err != nil {
				return ownFault("look for deferred constraints", err)
			} else if len(found) == 0 {
				return w.apply(ctx, part, false)
			}
			w.due = append(w.due, "set constraints all deferred") // after an earlier check; no command restores their defaults
		}
		if err := w.apply(ctx, part, whole); err != nil {
			return err
		}
		return w.exec(ctx, sql(checkAll))
	})
	if err != nil || len(w.attempt.queue.waiting) == 0 {
		return err
	}
	w.due = append(w.due, checkAll)
	return w.inOrder(&w.attempt.queue).finish(ctx)
}

// siftDeliveries applies the deliveries in parts that pass. A Go projector's that is refused alone is parked. A
// mirror's is left in the queue, since it may need a row from a later part.
func (w *work) siftDeliveries(ctx context.Context, deliveries []delivery, apply func([]delivery) error) error {
	return sieve[delivery]{
		try: func(part []delivery) (refusal, err error) {
			return w.tryQueued(isBad, func() error { return apply(part) })
		},
		refuse: func(d delivery, refusal error) error {
			w.sink.wary.items.Store(waryFor)
			if d.route.target.mirror == nil || w.chunk != nil {
				return w.refuse(ctx, d, refusal)
			}
			if _, err := w.layoutOf(ctx, d.route.target.mirror); err != nil {
				return err
			}
			if c := newChange(d.route, d.event); c != nil {
				c.refusal = refusal
				w.attempt.queue.addForEnd(c)
			}
			return nil
		},
		cut: w.cut, block: betweenTransactions, wary: &w.sink.wary,
	}.sift(deliveries)
}

// tryQueued is try for a write that may change the attempt's queue, which a refusal then undoes too.
func (w *work) tryQueued(refuses func(error) bool, write func() error) (refusal, err error) {
	before := w.attempt.queue.snapshot()
	refusal, err = w.try(refuses, write)
	if refusal != nil {
		w.attempt.queue = before
	}
	return refusal, err
}

// cut splits before the event that seems to have failed, or after it if it is the first.
func (w *work) cut(deliveries []delivery) int {
	if at := slices.IndexFunc(deliveries, func(d delivery) bool { return d.event == w.suspect }); at >= 0 {
		return max(at, 1)
	}
	return betweenTransactions(deliveries, len(deliveries)/2)
}

// betweenTransactions returns the place nearest to near where the cluster time changes, if one is near:
// a deferred constraint may hold only for a whole transaction of the source.
func betweenTransactions(deliveries []delivery, near int) int {
	for away := range min(near, leastBlock) + 1 {
		for _, at := range [...]int{near + away, near - away} {
			if at > 0 && at < len(deliveries) && deliveries[at].event.ClusterTime != deliveries[at-1].event.ClusterTime {
				return at
			}
		}
	}
	return near
}

// apply runs the sink's projectors, in the order that New states. last says that no deliveries follow in this
// attempt, so that no change may be left waiting.
func (w *work) apply(ctx context.Context, deliveries []delivery, last bool) error {
	deliveries, err := w.passHeld(ctx, deliveries)
	if err != nil {
		return err
	}
	byRoute := map[*route][]*pipeline.Event{}
	for _, d := range deliveries {
		byRoute[d.route] = append(byRoute[d.route], d.event)
	}
	scope, err := w.triggerScope(ctx, byRoute)
	if err != nil {
		return err
	}
	undone, err := w.unlessFoldedRead(ctx, scope.folded, func() error {
		return w.applyBatches(ctx, deliveries, byRoute, last, func(m *mirror) bool { return scope.fires && m.readByTrigger.Load() })
	})
	if undone {
		err = w.applyBatches(ctx, deliveries, byRoute, last, func(*mirror) bool { return true })
	}
	if err != nil || len(w.sink.perChange) == 0 {
		return err
	}
	return w.applyEach(ctx, deliveries)
}

// applyBatches runs the mirrors and the batch projectors. The mirrors that are not folded, which include those for
// which inOrder holds, are written together unless a batch projector stands between them.
func (w *work) applyBatches(
	ctx context.Context, deliveries []delivery, byRoute map[*route][]*pipeline.Event, last bool, inOrder func(*mirror) bool,
) (err error) {
	var ordered []*route
	for i, p := range w.sink.projectors {
		switch own, m := byRoute[p.route], p.route.target.mirror; {
		case len(own) == 0:
		case p.mirrors:
			var queued bool
			queued, err = m.write(ctx, w, p.route, own, inOrder(m))
			if queued {
				ordered = append(ordered, p.route)
			}
		case p.batch != nil:
			mirrorFollows := slices.ContainsFunc(w.sink.projectors[i:], func(p routed) bool { return p.mirrors && len(byRoute[p.route]) > 0 })
			if err = w.applyInOrder(ctx, deliveries, ordered, last && !mirrorFollows); err == nil {
				err = w.applyBatch(ctx, p, own)
			}
			ordered = nil
		}
		if err != nil {
			return err
		}
	}
	return w.applyInOrder(ctx, deliveries, ordered, last)
}

// applyInOrder writes the deliveries of these mirrors' routes.
func (w *work) applyInOrder(ctx context.Context, deliveries []delivery, routes []*route, last bool) error {
	if len(routes) == 0 && len(w.attempt.queue.waiting) == 0 {
		return nil
	}
	wanted := make(map[*route]bool, len(routes))
	for _, r := range routes {
		wanted[r] = true
	}
	var changes []*change
	for _, d := range deliveries {
		if !wanted[d.route] {
			continue
		}
		if c := newChange(d.route, d.event); c != nil {
			changes = append(changes, c)
		}
	}
	o := w.inOrder(&w.attempt.queue)
	switch err := o.write(ctx, changes); {
	case err != nil || w.partial:
		return err
	case last:
		return o.finish(ctx)
	}
	if err := o.retryRecent(ctx); err != nil {
		return err
	}
	return o.unparkStored(ctx)
}

func (w *work) applyBatch(ctx context.Context, p routed, events []*pipeline.Event) error {
	if err := w.exec(ctx); err != nil {
		return err
	}
	err := w.inspect(p.batch(ctx, w.tx, events))
	if err != nil {
		w.suspect = suspectIn(events, err)
	}
	w.pulse.Beat()
	return err
}

func (w *work) applyEach(ctx context.Context, deliveries []delivery) error {
	if err := w.exec(ctx); err != nil {
		return err
	}
	for len(deliveries) > 0 {
		event, n := deliveries[0].event, 1
		for n < len(deliveries) && deliveries[n].event == event {
			n++
		}
		for _, p := range w.sink.perChange[event.Match] {
			if !slices.ContainsFunc(deliveries[:n], func(d delivery) bool { return d.route == p.route }) {
				continue
			}
			if err := w.inspect(p.one(ctx, w.tx, event)); err != nil {
				w.suspect = event
				return err
			}
			w.pulse.Beat()
		}
		deliveries = deliveries[n:]
	}
	return nil
}
