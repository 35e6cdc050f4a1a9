package copier

import (
	"context"
	"crypto/sha256"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
)

// A first copy keeps the stream at one checkpoint for longer than the server keeps a snapshot. So it reads the documents
// as they are now, and a second cursor lists the inserts since the checkpoint, which the stream will deliver itself.

// insertsMemory is how much of that list stays in memory.
const insertsMemory = 8 << 20

// laterInserts lists the _ids that were inserted into a collection after one time, up to and including another.
type laterInserts struct {
	namespace      pipeline.Namespace
	after, through checkpoint.Time
	ids            *diskmap.Map
}

func insertKey(id bson.RawValue) diskmap.Key {
	sum := sha256.Sum256([]byte(dockey.IDText(id)))
	return diskmap.Key(sum[:len(diskmap.Key{})])
}

// ForFirstCopy returns the snapshot as FirstChunk reads it.
func (s Snapshot) ForFirstCopy() Snapshot {
	s.latest = true
	return s
}

// FirstChunk returns up to limit of the documents after a cursor, as pipeline.FirstCopier describes.
func (c *Copier) FirstChunk(ctx context.Context, at Snapshot, w *watch.Collection, log *pipeline.EventLog, cursor []byte, limit int) (chunk pipeline.Chunk, err error) {
	at = at.ForFirstCopy()
	if log == nil {
		chunk, err = c.Chunk(ctx, at, w, cursor, limit)
	} else {
		chunk, err = c.LogChunk(ctx, at, w, *log, cursor, limit)
	}
	if err == nil && len(chunk.Events) > 0 {
		chunk.Events, err = c.insertedBy(ctx, w.Namespace, at.Checkpoint.Through, chunk.Events)
	}
	if errors.Is(err, errCollectionGone) { // so are all the documents that it had at the checkpoint
		chunk, err = pipeline.Chunk{Cursor: cursor, Last: true}, nil
	}
	if chunk.Last {
		c.forgetInserts()
	}
	return chunk, err
}

// insertedBy returns the events of those documents that were inserted no later than the given time.
func (c *Copier) insertedBy(ctx context.Context, ns pipeline.Namespace, at checkpoint.Time, events []pipeline.Event) ([]pipeline.Event, error) {
	if c.inserts == nil || c.inserts.namespace != ns || c.inserts.after != at {
		c.forgetInserts()
		c.inserts = &laterInserts{namespace: ns, after: at, through: at, ids: diskmap.New(insertsMemory)}
	}
	if err := c.listInserts(ctx); err != nil {
		return nil, err
	}
	kept := events[:0]
	for _, e := range events {
		listed, err := c.inserts.ids.Get(insertKey(e.Document.Lookup("_id")))
		if err != nil {
			return nil, err
		}
		if listed == nil {
			kept = append(kept, e)
		}
	}
	return kept, nil
}

// listInserts extends the list up to the present, which is later than every read so far.
func (c *Copier) listInserts(ctx context.Context) error {
	inserts := c.inserts
	s, err := c.client.Describe(ctx)
	if err != nil || s.Now <= inserts.through {
		return err
	}
	err = c.readChanges(ctx, s, inserts.namespace, inserts.through+1, func(changes []laterChange) error {
		for _, change := range changes {
			inserts.through = max(inserts.through, change.at-1) // More changes may have the same time.
			if change.op != pipeline.OpInsert {
				continue
			}
			if err := inserts.ids.Put(insertKey(change.id), []byte{1}); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		inserts.through = max(inserts.through, s.Now)
	}
	return err
}

func (c *Copier) forgetInserts() {
	if c.inserts != nil {
		c.inserts.ids.Close()
		c.inserts = nil
	}
}
