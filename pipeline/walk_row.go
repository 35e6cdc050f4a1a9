package pipeline

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// compareRow carries out a walk of one row, in one step. The document is read at the step's position in the stream, so no
// change can make the two differ. If the sink rejects a repair, the walk ends without effect, and the stream goes on.
func (w *walker) compareRow(ctx context.Context, current *plan.Walk) error {
	s, p, id, row := w.stream, w.queue.plan, publicWalk(current), current.Row
	id.Row = WalkRow{Only: true, ID: row.ID}
	if row.Repair {
		id.Mode = WalkRepair
	}
	collection := p.NextCollection(current, s.targets.Find(id.Target), w.collections)
	e, err := s.findDocument(ctx, s.copier, w.queue.sent, collection, bson.RawValue{Type: bson.Type(row.Type), Value: row.Value})
	if err != nil {
		return err
	}
	if e != nil {
		e.Walk, e.Position = &id, w.queue.sent.Position
	}
	p.End(id.Target)
	err = w.queue.step(ctx, Chunk{}, &step{
		do: func(ctx context.Context, attempt Attempt) error { return walkOneRow(ctx, attempt, id, e) },
		rejected: func(*recovery.Fault) { // the fault may quote the row
			s.log.Warn("the sink has rejected the repair of one row, which stays as it was", "target", id.Target)
		},
	})
	if err != nil {
		return err
	}
	return w.queue.lanes.Drain(ctx)
}

// walkOneRow makes all the calls of a walk that compares. e is nil if there is no document.
func walkOneRow(ctx context.Context, attempt Attempt, id Walk, e *Event) error {
	return withWalker(func(ctx context.Context, sink Walker) error {
		err := sink.BeginWalk(ctx, id)
		if err == nil && e != nil {
			err = attempt.Project(ctx, []Event{*e})
		}
		for done := false; err == nil && !done; {
			done, err = sink.Sweep(ctx, id)
		}
		return err
	})(ctx, attempt)
}

// findDocument returns an OpCopy of a document as it was at a checkpoint. It returns nil if there is no such document, or if
// collection is empty.
func (s *stream) findDocument(ctx context.Context, copier Copier, at checkpoint.Checkpoint, collection string, id bson.RawValue) (*Event, error) {
	key, err := bsonjson.AppendKey(nil, id)
	if err != nil || collection == "" {
		return nil, err
	}
	found, _, err := copier.Find(ctx, at, collection, []bson.RawValue{id})
	document := found[string(key)]
	if err != nil || document == nil {
		return nil, err
	}
	return &Event{
		Op: OpCopy, Match: collection, Namespace: s.namespaceOf(collection), ID: id, Key: string(key), Document: document,
		ClusterTime: at.Through, Time: at.Through.Wall(),
	}, nil
}
