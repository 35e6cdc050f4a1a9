package dockey

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// MongoDB keeps an _id unique only within a shard. A sink that identifies documents by _id has room for only one
// document with each, which is called the owner. A change to any other document with that _id is a bad event.

// MaxOwners bounds the owners in a checkpoint, since every commit stores them. While the list is full, a change to
// either document of an _id that is not listed is a bad event.
const MaxOwners = 256

// Owners records the owner of each _id that the stream has seen appear on a second shard. It maps a namespace and
// the digest of an _id to the digest of a document key. The owner of an unlisted _id is the key that sorts first as text.
type Owners map[string]map[string]string

func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:8])
}

// Choose returns the owner among the document keys of the event's _id, and whether that owner was recorded.
func (o Owners) Choose(e *pipeline.Event, keys []string) (owner string, recorded bool) {
	stored := o[e.Namespace.String()][digest(e.Key)]
	if i := slices.IndexFunc(keys, func(key string) bool { return digest(key) == stored }); i >= 0 {
		return keys[i], true
	}
	return slices.Min(keys), false
}

// Has reports whether the event's _id has a recorded owner.
func (o Owners) Has(e *pipeline.Event) bool { return o[e.Namespace.String()][digest(e.Key)] != "" }

// Full reports whether there is no room for another _id.
func (o Owners) Full() bool {
	n := 0
	for _, ids := range o {
		n += len(ids)
	}
	return n >= MaxOwners
}

// Set records the owner of the event's _id, if there is room.
func (o Owners) Set(e *pipeline.Event, key string) {
	if o.Full() && !o.Has(e) {
		return
	}
	name := e.Namespace.String()
	if o[name] == nil {
		o[name] = map[string]string{}
	}
	o[name][digest(e.Key)] = digest(key)
}

// Delete removes the record of the event's _id.
func (o Owners) Delete(e *pipeline.Event) {
	name := e.Namespace.String()
	delete(o[name], digest(e.Key))
	if len(o[name]) == 0 {
		delete(o, name)
	}
}

// Duplicates marks and counts the changes to documents that are not the owners of their _ids.
type Duplicates struct{ Count atomic.Int64 }

// Mark turns the change to the document with the given key into a bad event. The event is identified by that key from
// then on, so it is parked separately from the owner's changes.
func (d *Duplicates) Mark(e *pipeline.Event, w *watch.Collection, key, owner bson.Raw) {
	d.Count.Add(1)
	key, owner = redact(w, key), redact(w, owner)
	e.Defect = &recovery.Fault{
		Cause: recovery.BadEvent,
		Err: fmt.Errorf("two shards each hold a document of %s with _id %s: the sink has %s, and %s would overwrite it; id: document_key keeps them apart",
			e.Namespace, e.Key, Text(owner), Text(key)),
		Remedy: "Set id: document_key and run `tidemark rebuild`, which gives each document a row or a record key of its own. " +
			"Or give the second document another _id, and skip this event with `tidemark checkpoint skip`",
	}
	e.ID, e.Key, e.Document, e.Before, e.Delta, e.Raw = rawbson.Value(key), Text(key), nil, nil, nil, nil
}

// redact replaces the values in a document key that the sink masks or excludes.
func redact(w *watch.Collection, key bson.Raw) bson.Raw {
	for _, path := range FieldsOf(key) {
		if w.HiddenBy(path) != "" {
			key = rawbson.With(key, rawbson.String("(hidden)"), path)
		}
	}
	return key
}
