package changestream

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A span's lookups read at its last time, and so find nothing for a document that was updated and then deleted. A target that
// keeps deleted documents needs their last states. So each such document is read again, at the time of its last update.

// lookUpLastStates follows the other queries of a span, and fills in lastStates.
func (r *Reader) lookUpLastStates(ctx context.Context, l *lookups, budget int) error {
	again := map[query]*result{}
	for q, res := range l.results {
		if !q.collection.KeepsPast || q.idsOnly || res.late {
			continue
		}
		seen := map[string]bool{}
		for _, i := range slices.Backward(res.indexes) {
			e := &r.buffer.events[i]
			if e.Op != pipeline.OpUpdate || *res.documents[e.Key] != nil || seen[e.Key] || e.ClusterTime == q.at {
				continue
			}
			seen[e.Key] = true
			earlier := q
			earlier.at = e.ClusterTime
			if again[earlier] == nil {
				again[earlier] = new(result)
			}
			again[earlier].indexes = append(again[earlier].indexes, i)
		}
	}
	if len(again) == 0 {
		return nil
	}
	if err := r.runQueries(ctx, &lookups{wanted: l.wanted, results: again}, budget); err != nil {
		return err
	}
	l.lastStates = map[int]bson.Raw{}
	for _, res := range again {
		for _, i := range res.indexes {
			if found := res.all(r.buffer.events[i].Key); len(found) == 1 && !res.late {
				l.lastStates[i] = found[0]
			}
		}
	}
	return nil
}
