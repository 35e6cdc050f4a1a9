package format

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// unknownID names a key in messages when its _id cannot be read.
const unknownID = "(unreadable)"

// Removal returns the records that take a live record's key out of its topic, and a name for its document in
// messages. They are what the format publishes for a delete. A key that the format does not give to any document,
// such as one of an earlier format, gets a tombstone, since no delete could have that key.
//
// The occasion supplies the delete's collection, walk and times. The records have no Topic.
func (r *Reader) Removal(occasion pipeline.Event, key, value []byte) (records []Record, name string) {
	found := r.split(key, value)
	present := r.hasPresentKey(Collection{occasion.Namespace, occasion.Match}, found)
	keyValue := found.keyValue()

	e := occasion
	e.Op, e.ID = pipeline.OpDelete, keyValue
	var documentKey bson.Raw
	if found.keyedByDocumentKey(r.options.DocumentKey) {
		documentKey = asDocument(keyValue)
		if !present || !r.options.DocumentKey { // an earlier key may hold an excluded part of the shard key
			e.ID = field(documentKey, "_id")
		}
	}
	text, err := bsonjson.AppendKey(nil, e.ID)
	if err != nil {
		return []Record{{Key: key}}, unknownID
	}
	e.Key = string(text)
	if present {
		if records, ok := r.deleteUnder(key, documentKey, &e); ok {
			return records, e.Key
		}
	}
	return []Record{{Key: key}}, e.Key
}

// deleteUnder encodes a delete, and reports whether its records have the key. The document key may be nil.
func (r *Reader) deleteUnder(key []byte, documentKey bson.Raw, e *pipeline.Event) (records []Record, ok bool) {
	enc := r.encoder
	defer enc.release()
	c := &enc.change
	if c.read(e) != nil {
		return nil, false
	}
	if documentKey != nil {
		c.key = documentKey
	}
	ns, published := enc.layout.subject(c)
	if !published {
		return nil, true
	}
	if enc.layout.encode(c, r.Topic(ns), &enc.out) != nil {
		return nil, false
	}
	// Debezium's unwrapped key has lost the type of its _id, and its delete holds the _id nowhere else.
	keyAlone := r.style.format == Debezium && r.style.unwrapped
	for _, record := range enc.out.records {
		if !keyAlone && !bytes.Equal(record.Key, key) {
			return nil, false
		}
		records = append(records, Record{Key: key, Value: bytes.Clone(record.Value), Headers: record.Headers})
	}
	return records, true
}
