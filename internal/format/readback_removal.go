package format

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// unknownID names a key in messages when its _id cannot be read.
const unknownID = "(unreadable)"

// Removal returns the records that remove a live record's key from its topic, and a name for its document in messages.
// They are what the format publishes for a delete. A key that the format cannot produce, such as one from an earlier
// format, gets only a tombstone.
//
// The template supplies the delete's collection, walk and times. The records have no Topic.
func (r *Reader) Removal(template pipeline.Event, key, value []byte) (records []Record, name string) {
	found := r.split(key, value)
	current := r.hasCurrentKey(Collection{template.Namespace, template.Match}, found)
	keyValue := found.keyValue()

	e := template
	e.Op, e.ID = pipeline.OpDelete, keyValue
	var documentKey bson.Raw
	if found.keyedByDocumentKey(r.options.DocumentKey) {
		documentKey = asDocument(keyValue)
		if !current || !r.options.DocumentKey { // An earlier key may hold an excluded part of the shard key.
			e.ID = field(documentKey, "_id")
		}
	}
	text, err := bsonjson.AppendKey(nil, e.ID)
	if err != nil {
		return []Record{{Key: key}}, unknownID
	}
	e.Key = string(text)
	if current {
		if records, ok := r.encodeDeleteWithKey(key, documentKey, &e); ok {
			return records, e.Key
		}
	}
	return []Record{{Key: key}}, e.Key
}

// encodeDeleteWithKey encodes a delete, and reports whether its records have the given key. The document key may be
// nil.
func (r *Reader) encodeDeleteWithKey(key []byte, documentKey bson.Raw, e *pipeline.Event) (records []Record, ok bool) {
	enc := r.encoder
	defer enc.release()
	c := &enc.change
	if c.read(e) != nil {
		return nil, false
	}
	if documentKey != nil {
		c.key = documentKey
	}
	ns, published := enc.layout.topicNamespace(c)
	if !published {
		return nil, true
	}
	if enc.layout.encode(c, r.Topic(ns), &enc.out) != nil {
		return nil, false
	}
	// Debezium's unwrapped key has lost the type of its _id, so encoding it again may give another key. The original
	// key can be used instead, because the delete holds the _id nowhere else.
	keyAlone := r.style.format == Debezium && r.style.unwrapped
	for _, record := range enc.out.records {
		if !keyAlone && !bytes.Equal(record.Key, key) {
			return nil, false
		}
		records = append(records, Record{Key: key, Value: bytes.Clone(record.Value), Headers: record.Headers})
	}
	return records, true
}
