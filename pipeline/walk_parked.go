package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

var errCannotPark = errors.New("this sink parks no events")

// dropParkedFirst carries out a drop of parked events before anything is read. A drop needs no documents, and the
// next event may halt the stream until there is room to park it.
func (w *walker) dropParkedFirst(ctx context.Context) (err error) {
	p := w.queue.plan
	for err == nil && w.active && len(p.Walks) > 0 && p.Walks[0].Mode == plan.Drop {
		err = w.nextParked(ctx, &p.Walks[0])
	}
	return err
}

// nextParked retries or drops the next page of parked events.
func (w *walker) nextParked(ctx context.Context, current *plan.Walk) error {
	s := w.stream
	parker, ok := s.sink.(Parker)
	if !ok {
		return sinkFault(errCannotPark)
	}
	// The queued batches may park more events, or supersede parked ones.
	if err := w.queue.lanes.Drain(ctx); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, ledgerTimeout)
	page, err := parker.Parked(bounded, s.name, current.Entry)
	cancel()
	if err != nil {
		return sinkFault(err)
	}
	if len(page) == 0 {
		w.queue.plan.End(current.Target)
		return w.queue.stepAndWait(ctx, nil)
	}
	last, retrying := page[len(page)-1].Number, current.Mode == plan.Retry
	page = slices.DeleteFunc(page, func(p Parked) bool { return !current.Entries.Has(p.Number) })
	var retries []Parked
	if retrying {
		page = w.retriable(withoutObsoleteTables(w.queue.plan, page))
		retries = append([]Parked{}, page...) // reading the documents again changes the events
		n, err := w.readDocumentsAgain(ctx, page)
		if err != nil {
			return err
		}
		if n < len(page) {
			page, last = page[:n], page[n-1].Number
		}
		page = slices.DeleteFunc(page, func(p Parked) bool { return p.Event.Op == "" })
	}
	current.Entry = last
	comparing := w.queue.revision.Comparing
	var unlisted map[LogKey]int64
	if !retrying {
		unlisted = rememberDropped(w.queue.plan, current, page)
	}
	retryOrDrop := func(ctx context.Context, attempt Attempt) error {
		unparker, ok := attempt.(Unparker)
		switch {
		case !ok:
			return errCannotPark
		case len(page) == 0:
			return nil
		case !retrying:
			numbers := make([]int64, len(page))
			for i, p := range page {
				numbers[i] = p.Number
			}
			if err := storeUnlisted(ctx, attempt, unlisted); err != nil {
				return err
			}
			return unparker.Drop(ctx, numbers)
		}
		if err := unparker.Retry(ctx, page); err != nil {
			return err
		}
		return notifyComparisonsOfRetry(ctx, attempt, s.targets, comparing, page)
	}
	if err := w.queue.step(ctx, Chunk{}, &step{do: retryOrDrop, retries: retries}); err != nil {
		return err
	}
	return w.queue.lanes.Drain(ctx)
}

// retriable returns the entries that this process can retry, with their collections spelled as it spells them. It
// omits those of collections that it does not read, and events that are bad whatever a projector does.
func (w *walker) retriable(page []Parked) []Parked {
	s := w.stream
	_, resolves := s.feed.(Resolver)
	for i := range page {
		if e := &page[i].Event; resolves && !s.replays && e.Namespace.Database != "" {
			e.Match = s.nameOf(e.Namespace)
		}
	}
	return slices.DeleteFunc(page, func(p Parked) bool {
		return p.Event.Defect != nil || hasLogDefect(&p) || !slices.ContainsFunc(s.targets, func(t *plan.Target) bool { return t.Selects(p.Event.Match) })
	})
}

// notifyComparisonsOfRetry tells the walks that compare what a retry has written. Otherwise their sweeps would
// remove it.
func notifyComparisonsOfRetry(ctx context.Context, attempt Attempt, targets plan.Targets, comparing []plan.Walk, page []Parked) error {
	for _, walk := range comparing {
		var written []Event
		for _, p := range page {
			if p.Target == walk.Target {
				written = append(written, p.Event)
			}
		}
		if err := notifyComparisons(ctx, attempt, targets, []plan.Walk{walk}, written); err != nil {
			return err
		}
	}
	return nil
}

// readDocumentsAgain prepares the first n entries for a retry. Those that are not Whole get their documents as they
// are at this position of the stream, so that a retry cannot overwrite a newer state with an older one. It reads from
// one collection at a time. If the source cannot tell the state of a document, its entry gets an empty Op.
func (w *walker) readDocumentsAgain(ctx context.Context, page []Parked) (n int, err error) {
	var collection string
	var ids []bson.RawValue
	var indexes []int // of the ids' entries
	for ; n < len(page); n++ {
		if p := &page[n]; !p.Whole {
			collection = cmp.Or(collection, p.Event.Match)
			if p.Event.Match != collection {
				break
			}
			ids, indexes = append(ids, p.Event.ID), append(indexes, n)
		}
	}
	if len(ids) == 0 {
		return n, nil
	}
	at := w.queue.sent
	found, answered, err := w.stream.copier.Find(ctx, at, collection, ids)
	if err != nil {
		return 0, err
	}
	now := cmp.Or(at.Through, at.Time) // a log's checkpoints have no closed time
	for _, i := range indexes[:answered] {
		e := &page[i].Event
		e.Op, e.Document, e.ClusterTime, e.Time = OpReplace, found[e.Key], now, now.Wall()
		e.Reread = true
		if _, exists := found[e.Key]; !exists {
			e.Op = OpDelete
		} else if e.Document == nil {
			e.Op = ""
		}
	}
	if answered < len(indexes) {
		n = indexes[answered]
	}
	return n, nil
}
