// Package route declares where and how a sink publishes some of its collections. The Kafka sink and the Watermill sink
// take the same routes. docs/routes.md describes them.
package route

import (
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Route applies to those of a sink's collections that it names or matches. The first route that applies to a collection
// decides alone. Only Collections or Patterns is required.
type Route struct {
	// Collections and Patterns spell names as the sink's own do. If a named collection is dropped, the stream halts,
	// unless its policy says otherwise.
	Collections []string
	Patterns    []*regexp.Regexp

	// Topic is the topic's whole name. In it {database} and {collection} stand for the collection's names, and {1} or
	// {name} for a group of the pattern. If the result is not a legal name, the change is a bad event.
	Topic string

	// Key is the dotted path of the field that keys the records in place of the _id. When its value changes, the old key
	// gets a delete. A document without that field is a bad event.
	Key string
	// Sequence, with Key, says that the collection is an event log, whose copy is in the order of this field.
	// See pipeline.EventLog.
	Sequence string
	// CollectionInKey says whether each key also holds its collection. If it is nil, keys do so when they are _ids and
	// several collections may get the same Topic.
	CollectionInKey *bool
	// CollectionKeyName names the key's member that holds the collection. Empty stands for the format's default.
	CollectionKeyName string

	// Operations lists what is published, of pipeline.OpCopy, OpInsert, OpUpdate, OpReplace and OpDelete. Empty means all.
	Operations []pipeline.Op
	// Where is a MongoDB filter, encoded with bson.Marshal. Only the documents that match it are published, and one that
	// stops matching is published as a delete.
	Where bson.Raw
	// NoImpliedDeletes publishes no delete for a document that stops matching or gets another key. The route then needs
	// before-images only to find the Key of a deleted document.
	NoImpliedDeletes bool
	// NoCopy publishes only changes, and not the documents that exist.
	NoCopy bool

	// IncludeFields lists the only dotted paths that are published besides the _id. ExcludeFields lists paths that are not
	// published. A route may have one of the two.
	IncludeFields, ExcludeFields []string
	// Headers are added to each record. Their values have the placeholders of Topic, and {op}.
	Headers map[string]string

	// Outbox, if set, publishes each inserted document as an event. It has its own topic and key, so it cannot be
	// combined with Topic, Key or Operations. With Sequence, its key names the aggregates.
	Outbox *Outbox
}
