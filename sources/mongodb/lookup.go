package mongodb

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxLookupBytes bounds the documents looked up for a span that could also end earlier.
const maxLookupBytes = 8 << 20

var errOverflow = errors.New("the looked-up documents do not fit")

// query asks for documents of one collection as they were at one time.
type query struct {
	watch   *watch
	at      checkpoint.Time
	uuid    string // the collection's at that time, if the cursor shows it
	idsOnly bool   // it asks only how many documents have each _id
	capped  bool   // the server has refused a snapshot because the collection is capped
}

// lookups are the documents fetched for one span.
type lookups struct {
	asked map[query]*asked
	// contested holds, in order, the events whose _id may have several document keys in the span. Each is settled
	// by the documents of its own time.
	contested []contested

	events int // that asked
	count  int // of the documents found
	bytes  int
}

// asked holds the events that share a query, and what it found.
type asked struct {
	indexes   []int
	documents map[string]*bson.Raw  // by key; empty for one that is gone
	more      map[string][]bson.Raw // the further documents of an _id that several shards hold
	late      bool                  // the snapshot was gone, so they are the latest
}

// all returns the documents with an _id.
func (a *asked) all(key string) []bson.Raw {
	if first := *a.documents[key]; first != nil {
		return append([]bson.Raw{first}, a.more[key]...)
	}
	return nil
}

type contested struct {
	index int
	found *asked
}

// lookUp fetches what the first n events need. If that is too much it settles for fewer events, ending
// at an earlier closed time if there is one, and returns how many.
func (r *reader) lookUp(ctx context.Context, n int) (int, *lookups, error) {
	b := &r.backlog
	if err := r.learnKeyFields(ctx, n); err != nil {
		return 0, nil, err
	}
	wanted := b.wantingLookup(n)
	if len(wanted) == 0 {
		return n, &lookups{}, nil
	}
	firstTime := min(n, b.through(b.events[0].ClusterTime))
	whole := r.splitAt != b.events[0].ClusterTime
	for {
		end := n
		if len(wanted) > r.lookupLimit {
			over := wanted[r.lookupLimit]
			end = b.through(b.events[over].ClusterTime - 1)
			switch {
			case end > 0:
			case whole:
				end = firstTime
			default:
				end = over
			}
		}
		budget := maxLookupBytes
		if whole && end == firstTime {
			budget = maxTimeBytes
		}
		found := b.plan(wanted, end)
		err := r.feed.fetch(ctx, b.events, found, budget)
		earlier := 0
		if err == nil && b.sharded {
			earlier, err = r.fetchContested(ctx, found, budget)
		}
		switch {
		case errors.Is(err, errOverflow):
			whole = whole && end > firstTime
			r.lookupLimit = max(1, min(found.count, found.events, r.lookupLimit)/2)
		case earlier > 0:
			// More duplicates may follow, so the next spans ask for little at first.
			n, r.lookupLimit = earlier, min(r.lookupLimit, 2*earlier)
			before, _ := slices.BinarySearch(wanted, n)
			wanted = wanted[:before]
		default:
			if end < n && found.bytes < maxLookupBytes/4 {
				r.lookupLimit = min(2*r.lookupLimit, maxBatch)
			}
			return end, found, err
		}
	}
}

// learnKeyFields gives the first n events, on a sharded cluster, the fields of their document keys.
func (r *reader) learnKeyFields(ctx context.Context, n int) error {
	b := &r.backlog
	if !b.sharded {
		return nil
	}
	var last *watch
	var fields keyFields
	for i := range n {
		e, d := &b.events[i], &b.details[i]
		if d.fields != nil || e.ID.IsZero() {
			continue
		}
		if d.watch != last {
			ask := r.feed.keyFieldsOf
			last = d.watch
			if last.byDocumentKey {
				ask = r.feed.requireKeyFields
			}
			var err error
			fields, err = ask(ctx, e.Namespace)
			if err != nil {
				return err
			}
		}
		own := fields.forKey(d.key)
		if d.watch.byDocumentKey {
			if err := d.watch.checkVisible(own); err != nil {
				return err
			}
		}
		// Where the shard key is not known, a key with only an _id may be that of a document which lacks it.
		mayMove := fields == nil && d.inTransaction && e.Op == pipeline.OpDelete
		d.fields, d.mayShareID = own, !d.watch.byDocumentKey && (own.allowDuplicates() || mayMove)
	}
	return nil
}

// wantingLookup returns the indexes, below n, of updates without their document and of changes to documents
// whose _id another shard may hold too.
func (b *backlog) wantingLookup(n int) []int {
	var wanted []int
	for i := range n {
		if e, d := &b.events[i], &b.details[i]; e.Defect == nil && (d.mayShareID || d.wantsDocument(e)) {
			wanted = append(wanted, i)
		}
	}
	return wanted
}

func (d *detail) wantsDocument(e *pipeline.Event) bool {
	return e.Op == pipeline.OpUpdate && e.Document == nil && d.watch.lookup
}

// plan returns the lookups for a span of the first end events. They are read at the span's last
// time, so that the sink goes from one state that the source has had to another.
func (b *backlog) plan(wanted []int, end int) *lookups {
	l := &lookups{asked: map[query]*asked{}}
	for _, i := range wanted {
		if i >= end {
			break
		}
		d := &b.details[i]
		q := query{watch: d.watch, at: b.events[end-1].ClusterTime, uuid: string(d.uuid), idsOnly: !d.wantsDocument(&b.events[i])}
		a := l.asked[q]
		if a == nil {
			a = new(asked)
			l.asked[q] = a
		}
		a.indexes = append(a.indexes, i)
		l.events++
	}
	return l
}

// findContested returns, in order, the events whose _id may have had more than one document key in the span.
// Another document with an event's _id is either still there at the span's end, or has a change in the span.
func (b *backlog) findContested(l *lookups) []int {
	type id struct {
		namespace pipeline.Namespace
		key       string
	}
	type history struct {
		first, last int // events
		exists      bool
		contested   bool
	}
	histories := make(map[id]history, l.events)
	for q, a := range l.asked {
		for _, i := range a.indexes {
			e, d := &b.events[i], &b.details[i]
			if !d.mayShareID {
				continue
			}
			h, seen := histories[id{e.Namespace, e.Key}]
			if !seen {
				h.first = i
			}
			doc := *a.documents[e.Key]
			h.last, h.exists = max(h.last, i), doc != nil
			h.contested = h.contested || len(a.more[e.Key]) > 0 || !sameKey(d.key, b.details[h.first].key) ||
				(!q.idsOnly && doc != nil && d.fields.match([]bson.Raw{doc}, d.key) == nil)
			histories[id{e.Namespace, e.Key}] = h
		}
	}
	var indexes []int
	for _, a := range l.asked {
		for _, i := range a.indexes {
			h := histories[id{b.events[i].Namespace, b.events[i].Key}]
			if b.details[i].mayShareID && (h.contested || (h.exists && b.events[h.last].Op == pipeline.OpDelete)) {
				indexes = append(indexes, i)
			}
		}
	}
	slices.Sort(indexes)
	return indexes
}

// fetchContested reads the documents of the contested events, each at its own time. An _id with several may halt
// the stream, and what comes before it should be applied first. So it stops at one that is not at the span's first
// time, and returns how many events are earlier.
func (r *reader) fetchContested(ctx context.Context, l *lookups, budget int) (earlier int, err error) {
	b := &r.backlog
	for rest := b.findContested(l); len(rest) > 0; {
		first := &b.details[rest[0]]
		q, a := query{watch: first.watch, at: b.events[rest[0]].ClusterTime, uuid: string(first.uuid)}, new(asked)
		for ; len(rest) > 0 && b.events[rest[0]].ClusterTime == q.at && b.details[rest[0]].watch == q.watch; rest = rest[1:] {
			a.indexes = append(a.indexes, rest[0])
			l.contested = append(l.contested, contested{rest[0], a})
		}
		if err := r.feed.fetchQuery(ctx, b.events, l, q, a, budget); err != nil {
			return 0, err
		}
		if earlier := b.through(q.at - 1); earlier > 0 && len(a.more) > 0 {
			return earlier, nil
		}
	}
	return 0, nil
}

// apply completes the backlog's events with what was found.
func (r *reader) apply(l *lookups) {
	b := &r.backlog
	isContested := make(map[int]bool, len(l.contested))
	for _, c := range l.contested {
		isContested[c.index] = true
	}
	for q, a := range l.asked {
		for _, i := range a.indexes {
			switch e, d := &b.events[i], &b.details[i]; {
			case q.idsOnly || isContested[i]:
			case b.sharded && d.watch.byDocumentKey:
				e.Document = d.fields.exact(a.all(e.Key), d.fields.keyAfter(e, d.key))
			case len(a.more[e.Key]) > 0:
				e.Document = fieldsOfPattern(d.key).exact(a.all(e.Key), d.key)
			default:
				e.Document = *a.documents[e.Key]
			}
		}
	}
	for _, c := range l.contested {
		r.settle(c.index, c.found.all(b.events[c.index].Key), c.found.late)
	}
}
