package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// copier is the feed of a World with documents. Its cursors are keys.
type copier struct{ feed }

var _ interface {
	pipeline.Copier
	pipeline.GroupCopier
} = copier{}

func head(l *oplog) checkpoint.Time { return l.head }

func (copier) CopiesAtStart() bool { return true }

func (c copier) Start(ctx context.Context) (checkpoint.Checkpoint, error) {
	return c.place(ctx, Start, checkpoint.Position{}, head)
}

func (c copier) Now(ctx context.Context) (checkpoint.Checkpoint, error) {
	return c.place(ctx, Head, checkpoint.Position{}, head)
}

func (c copier) Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error) {
	at, err := c.place(ctx, Head, mark.Position, head)
	return at.Position, err
}

func (c copier) Nudge(context.Context) { c.p.w.Tick() }

func (c copier) Collections(ctx context.Context, needs []pipeline.Need) (map[string]int64, error) {
	all := map[string]int64{}
	return all, c.p.call(ctx, Call{Op: List}, func(Behavior) error {
		log := &c.p.w.log
		for _, need := range needs {
			if need.Pattern == nil {
				all[need.Collection] = 0
			}
		}
		for d := range log.documents(len(log.entries)) {
			if slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Selects(d.collection) }) {
				all[d.collection]++
			}
		}
		return nil
	})
}

func (c copier) Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (pipeline.Chunk, error) {
	return c.chunk(ctx, at, collection, cursor, limit, func(d id, _ *entry) string { return d.key })
}

// Chunks answers fewer requests than it was given if a read fails.
func (c copier) Chunks(ctx context.Context, at checkpoint.Checkpoint, requests []pipeline.ChunkRequest) (chunks []pipeline.Chunk, err error) {
	for _, request := range requests {
		chunk, err := c.Chunk(ctx, at, request.Collection, nil, request.Limit)
		switch {
		case err == nil:
			chunks = append(chunks, chunk)
		case len(chunks) == 0:
			return nil, err
		default:
			return chunks, nil
		}
	}
	return chunks, nil
}

// chunk reads documents in the order of their places.
func (c copier) chunk(
	ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int, place func(id, *entry) string,
) (chunk pipeline.Chunk, err error) {
	err = c.p.call(ctx, Call{Op: Chunk}, func(behavior Behavior) error {
		docs, err := c.p.w.log.snapshot(at)
		if err != nil {
			return err
		}
		limit = min(limit, cmp.Or(behavior.Take, limit))
		chunk.Cursor = cursor
		inOrder := slices.SortedFunc(maps.Keys(docs), func(a, b id) int { return cmp.Compare(place(a, docs[a]), place(b, docs[b])) })
		for _, d := range inOrder {
			if d.collection == collection && place(d, docs[d]) > string(cursor) && len(chunk.Events) < limit {
				event := d.event(pipeline.OpCopy, at.Through)
				event.Document = docs[d].document()
				chunk.Events, chunk.Cursor = append(chunk.Events, event), []byte(place(d, docs[d]))
			}
		}
		chunk.Last = len(chunk.Events) < limit
		return nil
	})
	return chunk, err
}

func (c copier) Beyond(ctx context.Context, _ string, cursor []byte, ids []bson.RawValue) ([]bool, error) {
	beyond := make([]bool, len(ids))
	for i, id := range ids {
		beyond[i] = id.StringValue() > string(cursor)
	}
	return beyond, c.p.call(ctx, Call{Op: Beyond}, func(Behavior) error { return nil })
}

func (c copier) Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (found map[string]bson.Raw, n int, err error) {
	err = c.p.call(ctx, Call{Op: Find}, func(behavior Behavior) error {
		docs, err := c.p.w.log.snapshot(at)
		found, n = map[string]bson.Raw{}, min(len(ids), cmp.Or(behavior.Take, len(ids)))
		for _, raw := range ids[:n] {
			if version := docs[id{collection, raw.StringValue()}]; version != nil {
				found[version.Key] = version.document()
			}
		}
		return err
	})
	return found, n, err
}
