package changestream

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// maxLookupBytes bounds the documents looked up for a span that could also end earlier.
const maxLookupBytes = 8 << 20

var errOverflow = errors.New("the looked-up documents do not fit")

// query asks for documents of one collection as they were at one time.
type query struct {
	collection *watch.Collection
	at         checkpoint.Time
	uuid       string // the collection's UUID at that time, if the cursor shows it
	idsOnly    bool   // the query only counts the documents with each _id
	capped     bool   // the server has no snapshot because the collection is capped
}

// lookups are the documents fetched for one span.
type lookups struct {
	wanted  []int // the indexes of the events that need a lookup, in order
	results map[query]*result
	// ambiguous holds, by index, the events whose _id may have several document keys in the span. Each is resolved
	// from the documents at its own time.
	ambiguous map[int]*result
	// lastStates holds, by index, the documents of updates that were read at their own time. See laststate.go.
	lastStates map[int]bson.Raw

	count atomic.Int64 // how many documents were found
	bytes atomic.Int64
	// late is held by a query that has no snapshot, since that changes the state of the Stream.
	late sync.Mutex
}

// result holds the events that share a query, and the documents that it found.
type result struct {
	indexes   []int
	ids       []bson.RawValue       // the events' _ids, each once
	found     []bson.Raw            // the document with each of the ids
	documents map[string]*bson.Raw  // the elements of found, by the events' Key; an element is nil if the document does not exist
	more      map[string][]bson.Raw // the further documents of an _id that several shards hold
	late      bool                  // the snapshot was gone, so these are the latest versions
	key       []byte                // a buffer for the key of each document that is found
}

// all returns the documents with an _id.
func (res *result) all(key string) []bson.Raw {
	if first := *res.documents[key]; first != nil {
		return append([]bson.Raw{first}, res.more[key]...)
	}
	return nil
}

// lookUp fetches the documents that the first n events need. If those are too large it takes fewer events, ending
// at an earlier closed time if there is one. It returns how many events it has taken.
func (r *Reader) lookUp(ctx context.Context, n int) (int, *lookups, error) {
	b := &r.buffer
	if err := r.learnKeyFields(ctx, n); err != nil {
		return 0, nil, err
	}
	var wanted []int
	for i := range n {
		if d := &b.details[i]; b.events[i].Defect == nil && (d.mayShareID || d.needsLookup) {
			wanted = append(wanted, i)
		}
	}
	if len(wanted) == 0 {
		return n, &lookups{}, nil
	}
	firstTime := min(n, b.countThrough(b.events[0].ClusterTime))
	keepTimeWhole := r.splitAt != b.events[0].ClusterTime
	for {
		end := n
		if len(wanted) > r.lookupLimit {
			over := wanted[r.lookupLimit]
			end = b.countThrough(b.events[over].ClusterTime - 1)
			switch {
			case end > 0: // the span can end at an earlier time
			case keepTimeWhole:
				end = firstTime
			default:
				end = over
			}
		}
		budget := maxLookupBytes
		if keepTimeWhole && end == firstTime {
			budget = maxTimeBytes
		}
		found := b.groupLookups(wanted, end)
		earlier, err := r.runLookups(ctx, found, budget)
		switch {
		case errors.Is(err, errOverflow):
			keepTimeWhole = keepTimeWhole && end > firstTime
			r.lookupLimit = max(1, min(int(found.count.Load()), len(found.wanted), r.lookupLimit)/2)
		case earlier > 0:
			// More duplicates may follow, so the next spans ask for little at first.
			n, r.lookupLimit = earlier, min(r.lookupLimit, 2*earlier)
			wanted = indexesBelow(wanted, n)
		default:
			if end < n && found.bytes.Load() < maxLookupBytes/4 {
				r.lookupLimit = min(2*r.lookupLimit, server.MaxBatch)
			}
			return end, found, err
		}
	}
}

// learnKeyFields gives the first n events, on a sharded cluster, the fields of their document keys.
func (r *Reader) learnKeyFields(ctx context.Context, n int) error {
	b := &r.buffer
	if !b.sharded {
		return nil
	}
	var last *watch.Collection
	var fields dockey.Fields
	for i := range n {
		e, d := &b.events[i], &b.details[i]
		if d.fields != nil || e.ID.IsZero() {
			continue
		}
		if d.collection != last {
			last = d.collection
			var err error
			fields, err = r.client.KeyFields(ctx, b.shardKeys, e.Namespace, last.DocumentKey)
			if err != nil {
				return err
			}
		}
		own := fields.ForKey(d.key)
		if d.collection.DocumentKey {
			if err := d.collection.CheckKeyVisible(own...); err != nil {
				return err
			}
		}
		// Where the shard key is not known, a key with only an _id may belong to a document that lacks the shard key's fields.
		mayMove := fields == nil && d.inTransaction && e.Op == pipeline.OpDelete
		d.fields, d.mayShareID = own, !d.collection.DocumentKey && (own.AllowDuplicates() || mayMove)
	}
	return nil
}

func indexesBelow(sorted []int, end int) []int { return sorted[:sort.SearchInts(sorted, end)] }

// groupLookups returns the queries for a span of the first end events. They read at the span's last
// time, so that the sink goes from one state that the source has had to another.
func (b *buffer) groupLookups(wanted []int, end int) *lookups {
	l := &lookups{wanted: indexesBelow(wanted, end), results: map[query]*result{}, ambiguous: map[int]*result{}}
	for _, i := range l.wanted {
		d := &b.details[i]
		q := query{collection: d.collection, at: b.events[end-1].ClusterTime, uuid: string(d.uuid), idsOnly: !d.needsLookup}
		res := l.results[q]
		if res == nil {
			res = new(result)
			l.results[q] = res
		}
		res.indexes = append(res.indexes, i)
	}
	return l
}

// findAmbiguous returns, in order, the events whose _id may have had more than one document key in the span.
// Another document with an event's _id is either still there at the span's end, or has a change in the span.
func (b *buffer) findAmbiguous(l *lookups) []int {
	type id struct {
		namespace pipeline.Namespace
		key       string
	}
	type idHistory struct {
		first, last int // indexes of events
		exists      bool
		ambiguous   bool
	}
	histories := make(map[id]idHistory, len(l.wanted))
	for q, res := range l.results {
		for _, i := range res.indexes {
			e, d := &b.events[i], &b.details[i]
			if !d.mayShareID {
				continue
			}
			h, seen := histories[id{e.Namespace, e.Key}]
			if !seen {
				h.first = i
			}
			doc := *res.documents[e.Key]
			h.last, h.exists = max(h.last, i), doc != nil
			h.ambiguous = h.ambiguous || len(res.more[e.Key]) > 0 || !dockey.Equal(d.key, b.details[h.first].key) ||
				(!q.idsOnly && doc != nil && d.fields.FindPartial([]bson.Raw{doc}, d.key) == nil)
			histories[id{e.Namespace, e.Key}] = h
		}
	}
	return slices.DeleteFunc(slices.Clone(l.wanted), func(i int) bool {
		h := histories[id{b.events[i].Namespace, b.events[i].Key}]
		outlivesDelete := h.exists && b.events[h.last].Op == pipeline.OpDelete
		return !b.details[i].mayShareID || (!h.ambiguous && !outlivesDelete)
	})
}

// runLookups runs the queries, and then reads the documents of the ambiguous events, each at its own time. It gives up
// with errOverflow once the documents of several events take more than budget.
//
// An _id with several documents may halt the stream, and the events before it should be applied first. So runLookups
// stops at such an _id unless it is at the span's first time, and returns how many events are earlier.
func (r *Reader) runLookups(ctx context.Context, l *lookups, budget int) (earlier int, err error) {
	b := &r.buffer
	if err := r.runQueries(ctx, l, budget); err != nil {
		return 0, err
	}
	if err := r.lookUpLastStates(ctx, l, budget); err != nil || !b.sharded {
		return 0, err
	}
	for rest := b.findAmbiguous(l); len(rest) > 0; {
		first := &b.details[rest[0]]
		q, res := query{collection: first.collection, at: b.events[rest[0]].ClusterTime, uuid: string(first.uuid)}, new(result)
		for ; len(rest) > 0 && b.events[rest[0]].ClusterTime == q.at && b.details[rest[0]].collection == q.collection; rest = rest[1:] {
			res.indexes = append(res.indexes, rest[0])
			l.ambiguous[rest[0]] = res
		}
		res.listIDs(b.events)
		if err := r.runQuery(ctx, l, q, res, budget); err != nil {
			return 0, err
		}
		if earlier := b.countThrough(q.at - 1); earlier > 0 && len(res.more) > 0 {
			return earlier, nil
		}
	}
	return 0, nil
}

// apply completes the buffer's events with what was found.
func (r *Reader) apply(l *lookups) {
	b := &r.buffer
	for q, res := range l.results {
		for _, i := range res.indexes {
			switch e, d := &b.events[i], &b.details[i]; {
			case q.idsOnly || l.ambiguous[i] != nil:
			case b.sharded && d.collection.DocumentKey && l.lastStates[i] != nil:
				e.Document = d.fields.Find([]bson.Raw{l.lastStates[i]}, d.fields.KeyAfter(e, d.key))
			case l.lastStates[i] != nil:
				e.Document = l.lastStates[i]
			case b.sharded && d.collection.DocumentKey:
				e.Document = d.fields.Find(res.all(e.Key), d.fields.KeyAfter(e, d.key))
			case len(res.more[e.Key]) > 0:
				e.Document = dockey.FieldsOf(d.key).Find(res.all(e.Key), d.key)
			default:
				e.Document = *res.documents[e.Key]
			}
		}
	}
	for _, i := range slices.Sorted(maps.Keys(l.ambiguous)) {
		r.resolveDuplicates(i, l.ambiguous[i].all(b.events[i].Key), l.ambiguous[i].late)
	}
}
