package atleastonce

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

// Action says what a store should do with a change.
type Action string

// The actions. A Drop or a Rename comes in a batch of its own, and never from a Kafka source.
const (
	// Upsert stores Document under Key, in place of any earlier state.
	Upsert Action = "upsert"
	// Delete removes the document with Key, if the store has it.
	Delete Action = "delete"
	// Drop removes all the documents of Namespace. It was dropped, or a rename has moved it to, or replaced it with, a
	// collection that is not selected.
	Drop Action = "drop"
	// Rename moves all the documents of Namespace to RenamedTo, in place of any that are there. Both are selected.
	// If the Rename is repeated and the store no longer has Namespace, do nothing.
	Rename Action = "rename"
)

// Change is one change to a document or a collection. It may be given again, so do not modify its Document.
type Change[T any] struct {
	// ID is unique to the change, and the same each time that it is written. Use it as an idempotency key.
	ID     string
	Action Action
	// Op is what happened in the source. For example, it tells a copy or an insert from an update.
	Op pipeline.Op
	// ClusterTime is the time of the change in MongoDB. The changes of one transaction share it.
	ClusterTime checkpoint.Time
	// Namespace is the collection, and RenamedTo its new name in a Rename.
	Namespace, RenamedTo pipeline.Namespace
	// Key is the document's _id as text, and DocumentID the _id itself. They are set for Upsert and Delete. Two keys
	// differ exactly when the _ids differ, so a string that looks like another type, such as "7", keeps its quotes.
	Key        string
	DocumentID bson.RawValue
	// Document is the whole document for Upsert, and nil for the other actions.
	Document *T
}

type encoder[T any] struct {
	needs []pipeline.Need
	bid   pipeline.Bid
}

func newEncoder[T any](config Config, bid pipeline.Bid) (none batchsink.Encoder[Change[T]], _ error) {
	if bid.Partition && len(config.Patterns) > 0 {
		return none, &recovery.Fault{
			Cause:  recovery.Misconfigured,
			Err:    errors.New("a sink with Patterns cannot read from Kafka, whose partitions do not keep drops and renames in order"),
			Remedy: "Name the collections in Config.Collections, or read from MongoDB",
		}
	}
	enc := encoder[T]{needs: config.needs(), bid: bid}
	return batchsink.Encoder[Change[T]]{Encode: enc.encode}, nil
}

func (enc encoder[T]) encode(_ context.Context, e *pipeline.Event) (none batchsink.Encoded[Change[T]], err error) {
	c := Change[T]{ID: batchsink.EventID(enc.bid, e), Op: e.Op, ClusterTime: e.ClusterTime, Namespace: e.Namespace, Key: e.Key, DocumentID: e.ID}
	switch {
	case !e.Op.OnDocument() && enc.bid.Partition:
		// Other partitions may have written newer documents, which a Drop would remove. The stream has halted here, and
		// was told to go on with the documents that the store has.
		return none, nil
	case e.KeepData:
		return none, nil
	case e.Op == pipeline.OpDelete:
		c.Action = Delete
	case e.Op == pipeline.OpDrop:
		c.Action = Drop
	case e.Op == pipeline.OpRename:
		enc.setRename(&c, e)
	case e.After() == nil:
		// Either an updated document was gone when it was looked up, and a delete, a drop or a rename follows, or a
		// database was dropped, and each of its collections has had its own drop.
		return none, nil
	default:
		c.Action, c.Document = Upsert, new(T)
		if err := bson.Unmarshal(e.After(), c.Document); err != nil {
			return none, decoding.Undecodable[T](e, err)
		}
	}
	return batchsink.Encoded[Change[T]]{Items: []Change[T]{c}, Bytes: len(e.After())}, nil
}

func (enc encoder[T]) setRename(c *Change[T], e *pipeline.Event) {
	selected := func(name string) bool {
		return slices.ContainsFunc(enc.needs, func(n pipeline.Need) bool { return n.Selects(name) })
	}
	from, to := e.Names()
	// A source that watches one database names its collections without the database, and reads no other database.
	otherDatabase := to == e.To.Collection && e.To.Database != e.Namespace.Database
	switch {
	case !selected(from):
		c.Action, c.Namespace = Drop, e.To
	case !selected(to), otherDatabase:
		c.Action = Drop
	default:
		c.Action, c.RenamedTo = Rename, e.To
	}
}
