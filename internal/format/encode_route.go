package format

import (
	"bytes"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file decides what a route publishes for a change to a document.

// documentHeader says which document a record is about, if a route's key has replaced the _id and the value does not say.
// Its value is {"collection":"DATABASE.COLLECTION","id":"ID"}, with the _id as pipeline.Event.Key spells it.
const documentHeader = "tidemark.document"

// ImpliedDeleteSuffix ends the id of the delete that an update or a replacement implies.
const ImpliedDeleteSuffix = "-delete"

// effect is what a change does to a route's topic. Either part may be absent, and then its key is zero.
type effect struct {
	// deleteKey gets a delete, because the document is gone, has another key, or no longer matches.
	deleteKey bson.RawValue
	// writeKey gets the change itself, as the operation writeOp.
	writeKey bson.RawValue
	writeOp  pipeline.Op
	// hidesBefore says that the document did not match before the change, so that state must not be published.
	hidesBefore bool
}

// effectOf reads the documents as the source gave them, so a filter may test an excluded field. It returns an error if
// the document lacks its key, and still says which key gets a delete.
func (r *routing) effectOf(e *pipeline.Event) (effect effect, err error) {
	after := e.After()
	var oldKey, newKey bson.RawValue
	switch {
	case e.Op == pipeline.OpInsert, e.Op == pipeline.OpCopy:
	case e.Before == nil: // Without an image, a delete under the _id is always safe.
		if r.Key == "" {
			oldKey = e.ID
		}
	case r.matches(e.Before):
		oldKey, _ = r.keyOf(e, e.Before) // A document without a key was never published.
	default:
		effect.hidesBefore = true
	}

	op := r.publishedOp(e)
	deletes := r.impliesDeletes(op)
	switch {
	case op == pipeline.OpDelete:
		deletes = r.publishes(op)
	case after == nil && r.readsDocuments(): // The lookup found nothing, so the document's delete follows.
		deletes = false
	case r.matches(after):
		newKey, err = r.keyOf(e, after)
	}
	if deletes && !oldKey.IsZero() && !r.sameRecordKey(oldKey, newKey) {
		effect.deleteKey = oldKey
	}
	if !r.publishes(op) {
		return effect, nil
	}
	effect.writeKey, effect.writeOp = newKey, op
	return effect, err
}

// publishedOp returns the event's own operation, unless it is the retry of a parked event. That is always a replacement,
// and must not be lost because the route publishes only inserts, say.
func (r *routing) publishedOp(e *pipeline.Event) pipeline.Op {
	if e.Reread && e.Op == pipeline.OpReplace {
		for _, op := range []pipeline.Op{pipeline.OpReplace, pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpCopy} {
			if r.publishes(op) {
				return op
			}
		}
	}
	return e.Op
}

func (r *rule) matches(document bson.Raw) bool { return r.where == nil || r.where.Match(document) }

// keyOf returns the value that keys a document's records.
func (r *routing) keyOf(e *pipeline.Event, document bson.Raw) (bson.RawValue, error) {
	if r.Key == "" {
		return e.ID, nil
	}
	key, hasArray := r.key.Lookup(document)
	switch {
	case hasArray:
		return bson.RawValue{}, fmt.Errorf("its route's key %s is an array or is inside one", r.Key)
	case key.IsZero(), key.Type == bson.TypeNull, key.Type == bson.TypeUndefined:
		return bson.RawValue{}, fmt.Errorf("its route's key %s is missing or null", r.Key)
	}
	return key, nil
}

// sameRecordKey reports whether two values give the same key. Values that MongoDB counts as equal, such as 1 and 1.0, do
// so only in the tidemark format. If a format writes different values alike, the key gets a delete and then the document.
func (r *routing) sameRecordKey(a, b bson.RawValue) bool {
	if a.Type == b.Type && bytes.Equal(a.Value, b.Value) {
		return true
	}
	_, byValue := r.layout.(*tidemark)
	return byValue && !b.IsZero() && sameKey(a, b)
}

// encodeDocument adds the records of a change to a document: first those of a delete, and then those of the change.
func (enc *Encoder) encodeDocument(e *pipeline.Event, r *routing) error {
	effect, err := r.effectOf(e)
	if err != nil {
		return err
	}
	if !effect.deleteKey.IsZero() {
		if err := enc.encodeChange(enc.asDelete(e, e.Before), r, effect.deleteKey); err != nil {
			return err
		}
	}
	if effect.writeKey.IsZero() {
		return nil
	}
	enc.out.detach()
	if effect.hidesBefore || effect.writeOp != e.Op {
		enc.derived = *e
		e = &enc.derived
		e.Op, e.Before = effect.writeOp, nil
	}
	return enc.encodeChange(e, r, effect.writeKey)
}

// asDelete returns a delete with the given before-image, which shows nothing of the document's new state. It is valid
// until the Encoder derives another event.
func (enc *Encoder) asDelete(e *pipeline.Event, before bson.Raw) *pipeline.Event {
	enc.derived = *e
	d := &enc.derived
	d.Op, d.Document, d.Survivor, d.Delta, d.Before = pipeline.OpDelete, nil, nil, nil, before
	if e.Op == pipeline.OpDelete {
		return d
	}
	// The change may be published too, and consumers drop a record whose id they have seen. Ids come from the
	// token, or else from the positions.
	d.Position, d.LogPosition = e.Position.At([]byte(e.Position.String()+ImpliedDeleteSuffix)), e.LogPosition+ImpliedDeleteSuffix
	if e.Raw == nil {
		return d
	}
	start, raw := bsoncore.AppendDocumentStart(nil)
	for c := bsonjson.Open(e.Raw); c.Next(); {
		switch string(c.Name) {
		case "_id":
			raw = appendToken(appendHeader(raw, bson.TypeEmbeddedDocument, c.Name), string(idInToken(asDocument(c.Value), e))+ImpliedDeleteSuffix)
		case "operationType":
			raw = bsoncore.AppendStringElement(raw, "operationType", string(pipeline.OpDelete))
		case "fullDocument", "updateDescription":
		default:
			raw = appendElement(raw, c.Name, c.Value)
		}
	}
	d.Raw = endDocument(raw, start)
	return d
}

// EncodeOldKey is for a bad event that is parked without its documents, whose retry cannot know the key that the
// document had. If the change takes the document away from a route's key, it emits that key's delete now. The delete's
// before-image has only the _id, since the whole one may be what makes the event bad. Otherwise it works like Encode.
func (enc *Encoder) EncodeOldKey(e *pipeline.Event, emit func(Record) error) error {
	defer enc.release()
	r := enc.routingOf(CollectionOf(e))
	if r.Key == "" || r.skipped || r.keyExcluded || !e.Op.OnDocument() {
		return nil
	}
	effect, _ := r.effectOf(e)
	if effect.deleteKey.IsZero() {
		return nil
	}
	return enc.emitAll(e, enc.encodeChange(enc.asDelete(e, appendDocumentOf(nil, "_id", e.ID)), r, effect.deleteKey), emit)
}

// Skips reports whether the event's route leaves it out, so that it does not make up for a parked event of its document.
// The parked one may be the delete of a document that has stopped matching, unless EncodeOldKey has emitted that.
// A retry is never skipped, since it is the parked event itself.
func (enc *Encoder) Skips(e *pipeline.Event) bool {
	r := enc.routingOf(CollectionOf(e))
	switch {
	case e.Reread:
		return false
	case !r.publishes(e.Op):
		return true
	case r.where == nil, r.Key != "", !e.Op.OnDocument():
		return false
	}
	effect, _ := r.effectOf(e) // Only a key can be at fault.
	return effect.deleteKey.IsZero() && effect.writeKey.IsZero()
}

// completeRecords adds what every format's records have, such as the route's headers, to the records of the current change.
// first is the index of the first of those records.
func (enc *Encoder) completeRecords(first int) {
	c, out := &enc.change, &enc.out
	headers := c.routing.headersOf(c.event.Op)
	for i := first; i < len(out.records); i++ {
		record := &out.records[i]
		record.Op, record.EventID = c.event.Op, idInToken(c.token, c.event)
		record.KeyShape, record.ValueShape = c.routing.keyShape, c.routing.valueShape
		namesDocument := c.routing.Key != "" && c.event.Op.OnDocument() && (record.Value == nil || enc.options.Unwrap != "")
		if len(headers) == 0 && !namesDocument {
			continue
		}
		start := len(out.routeHeaders)
		out.routeHeaders = append(append(out.routeHeaders, record.Headers...), headers...)
		if namesDocument {
			out.routeHeaders = append(out.routeHeaders, Header{documentHeader, appendDocumentName(nil, c.event.Namespace, c.event.Key)})
		}
		record.Headers = out.routeHeaders[start:len(out.routeHeaders):len(out.routeHeaders)]
	}
}

// appendDocumentName appends the value of documentHeader.
func appendDocumentName(dst []byte, ns pipeline.Namespace, id string) []byte {
	dst = appendString(append(dst, `{"collection":`...), ns.String())
	return append(appendString(append(dst, `,"id":`...), id), '}')
}
