package format

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// change is what the formats may publish of an event. Excluded fields are taken out of it, so a
// format reads documents from here and never from the event.
type change struct {
	event *pipeline.Event

	token bson.Raw
	// key is the documentKey: the _id and any shard key.
	key bson.Raw
	// document is the survivor, for OpMoved.
	document bson.Raw
	before   bson.Raw
	delta    pipeline.Delta
	// description is the server's updateDescription, with nothing taken out.
	description bson.Raw
	// session and txnNumber are set in a transaction.
	session   bson.Raw
	txnNumber int64

	spare []byte
}

var emptyDocument = bson.Raw{5, 0, 0, 0, 0}

func (c *change) read(e *pipeline.Event) error {
	c.event, c.document, c.before = e, e.After(), e.Before
	if e.Delta != nil {
		c.delta = *e.Delta
	}
	if c.delta.Updated == nil {
		c.delta.Updated = emptyDocument
	}
	if e.Raw != nil {
		if err := bsonjson.Walk(e.Raw, c.readField); err != nil {
			return err
		}
	}
	if !e.Op.OnDocument() {
		return nil
	}
	if e.ID.Type == 0 {
		return errors.New("it has no _id")
	}
	if c.key == nil {
		start, key := bsoncore.AppendDocumentStart(c.spare)
		c.spare = endDocument(appendElement(key, []byte("_id"), e.ID), start)
		c.key = c.spare
	}
	if e.Raw == nil {
		c.deriveToken()
	}
	return nil
}

// deriveToken makes a substitute for the resume token of an event that has none.
func (c *change) deriveToken() {
	mark := len(c.spare)
	id := derivedID(c.event)
	start, token := bsoncore.AppendDocumentStart(c.spare)
	c.spare = endDocument(bsoncore.AppendStringElement(token, "_data", string(id[:])), start)
	c.token = c.spare[mark:]
}

func (c *change) readField(name []byte, value bson.RawValue) error {
	switch string(name) {
	case "_id":
		c.token = asDocument(value)
	case "documentKey":
		c.key = asDocument(value)
	case "updateDescription":
		c.description = asDocument(value)
	case "lsid":
		c.session = asDocument(value)
	case "txnNumber":
		c.txnNumber, _ = value.AsInt64OK()
	}
	return nil
}

func asDocument(value bson.RawValue) bson.Raw {
	if value.Type != bson.TypeEmbeddedDocument {
		return nil
	}
	return value.Value
}

func documentValue(doc bson.Raw) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

// field returns the zero value if doc lacks the field, or is malformed before it.
func field(doc bson.Raw, name string) (found bson.RawValue) {
	_ = bsonjson.Walk(doc, func(key []byte, value bson.RawValue) error {
		if string(key) == name {
			found = value
		}
		return nil
	})
	return found
}

func appendHeader(dst []byte, t bson.Type, name []byte) []byte {
	return append(append(append(dst, byte(t)), name...), 0)
}

func appendElement(dst, name []byte, value bson.RawValue) []byte {
	return append(appendHeader(dst, value.Type, name), value.Value...)
}

func endDocument(dst []byte, start int32) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, start, int32(len(dst))-start)
}
