package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var errNoPark = errors.New("this sink parks no events")

// dropFirst carries out a drop before anything is read. It needs no document, and the next event may be one
// that halts the stream until there is room to park it.
func (w *walker) dropFirst(ctx context.Context) (err error) {
	for err == nil && w.stepping && len(w.plan.Walks) > 0 && w.plan.Walks[0].Mode == walkDrop {
		err = w.unpark(ctx, &w.plan.Walks[0])
	}
	return err
}

// unpark retries or drops the next few parked events.
func (w *walker) unpark(ctx context.Context, current *walk) error {
	parker, ok := w.sink.(Parker)
	if !ok {
		return sinkFault(errNoPark)
	}
	// What is queued may park more, or mend what is parked.
	if err := w.lanes.drain(ctx); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, ledgerTimeout)
	page, err := parker.Parked(bounded, w.name, current.Entry)
	cancel()
	if err != nil {
		return sinkFault(err)
	}
	if len(page) == 0 {
		w.plan.end(current.Target)
		return w.stepAndWait(ctx, nil)
	}
	for i := range page {
		w.respell(&page[i].Event)
	}
	last, mode := page[len(page)-1].Number, current.Mode
	page = slices.DeleteFunc(page, func(p Parked) bool {
		watched := slices.ContainsFunc(w.targets, func(t *target) bool { return t.selects(p.Event.Match) })
		return !current.Entries.has(p.Number) || (mode == walkRetry && (!watched || p.Event.Defect != nil)) // what could not be read never can
	})
	if mode == walkRetry {
		n, err := w.readAgain(ctx, page)
		if err != nil {
			return err
		}
		if n < len(page) {
			page, last = page[:n], page[n-1].Number
		}
		page = slices.DeleteFunc(page, func(p Parked) bool { return p.Event.Op == "" })
	}
	current.Entry = last
	comparing := w.lanes.rules.comparing
	return w.stepAndWait(ctx, func(ctx context.Context, attempt Attempt) error {
		unparker, ok := attempt.(Unparker)
		switch {
		case !ok:
			return errNoPark
		case len(page) == 0:
			return nil
		case mode == walkRetry:
			return retry(ctx, attempt, unparker, page, comparing)
		}
		numbers := make([]int64, len(page))
		for i, p := range page {
			numbers[i] = p.Number
		}
		return unparker.Drop(ctx, numbers)
	})
}

// retry tells the walks that compare of what it writes, as a span does, or their sweeps would remove it.
func retry(ctx context.Context, attempt Attempt, unparker Unparker, page []Parked, comparing []targetWalk) error {
	if err := unparker.Retry(ctx, page); err != nil {
		return err
	}
	for _, w := range comparing {
		var written []Event
		for _, p := range page {
			if p.Target == w.Target {
				written = append(written, p.Event)
			}
		}
		if err := tellWalks(ctx, attempt, []targetWalk{w}, written); err != nil {
			return err
		}
	}
	return nil
}

// readAgain gives the first n entries that are not Whole their documents as they are at this place in the
// stream, so that a retry can put no older state over a newer one. It reads one collection at a time.
// An entry of which the source can say nothing is left with no Op.
func (w *walker) readAgain(ctx context.Context, page []Parked) (n int, err error) {
	var collection string
	var ids []bson.RawValue
	var asking []int
	for ; n < len(page); n++ {
		if p := &page[n]; !p.Whole {
			collection = cmp.Or(collection, p.Event.Match)
			if p.Event.Match != collection {
				break
			}
			ids, asking = append(ids, p.Event.ID), append(asking, n)
		}
	}
	if len(ids) == 0 {
		return n, nil
	}
	found, answered, err := w.documents.Find(ctx, w.sent, collection, ids)
	if err != nil {
		return 0, err
	}
	now := cmp.Or(w.sent.Through, w.sent.Time) // a log closes no times
	for _, i := range asking[:answered] {
		e := &page[i].Event
		e.Op, e.Document, e.ClusterTime, e.Time = OpReplace, found[e.Key], now, now.Wall()
		if _, listed := found[e.Key]; !listed {
			e.Op = OpDelete
		} else if e.Document == nil {
			e.Op = ""
		}
	}
	if answered < len(asking) {
		n = asking[answered]
	}
	return n, nil
}
