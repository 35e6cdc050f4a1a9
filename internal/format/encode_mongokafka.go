package format

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// mongoKafkaJSON is the connector's default.
var mongoKafkaJSON = bsonjson.Java{Mode: bsonjson.JavaStrict, Spaced: true}

// mongoKafka is the format of MongoDB's own connector: the server's change event, as text.
type mongoKafka struct {
	converters  converters
	style       bsonjson.Java
	inferSchema bool
	unwrap      string
}

func newMongoKafka(opts Options) *mongoKafka {
	style := mongoKafkaJSON
	switch {
	case opts.Canonical:
		style.Mode = bsonjson.JavaCanonical
	case opts.Compat.SimplifiedJSON:
		style.Mode = bsonjson.JavaSimplified
	}
	return &mongoKafka{converters: opts.converters(compat.String), style: style, inferSchema: opts.Compat.InferSchema, unwrap: opts.Unwrap}
}

func (m *mongoKafka) publishes(c *change) bool {
	e := c.event
	// An update whose document is gone gives no tombstone: the delete that follows it does.
	tombstone := m.unwrap == DeletesTombstone && (e.Op == pipeline.OpDelete || !e.Op.OnDocument())
	return m.unwrap == "" || c.document != nil || tombstone
}

func (m *mongoKafka) encode(c *change, topic string, out *output) {
	if c.token == nil {
		out.err = errors.New("the mongo-kafka format needs the change event as MongoDB sent it, and the source gave none")
		return
	}
	switch {
	case !c.event.Op.OnDocument():
		out.doc = appendDocumentOf(out.doc[:0], "_id", documentValue(c.token))
	case c.routing.Key != "":
		out.doc = appendDocumentOf(out.doc[:0], c.routing.Key, c.keyValue)
	default:
		out.doc = append(out.doc[:0], c.key...)
	}
	out.doc = c.routing.keyMember.addTo(out.doc)
	out.key = m.appendText(out.key, m.converters.key, out.doc, out)
	value := c.document
	if m.unwrap == "" {
		switch {
		case c.event.Op == pipeline.OpCopy:
			out.doc = appendCopyEvent(out.doc[:0], c)
		case c.event.Raw == nil:
			out.doc = appendRereadEvent(out.doc[:0], c)
		default:
			out.doc = out.check(appendChangeEvent(out.doc[:0], c))
		}
		value = out.doc
	}
	record := Record{Topic: topic, Key: out.key}
	if value != nil {
		out.value = m.appendValue(out.value, value, out)
		record.Value = out.value
	}
	out.add(record)
}

func (m *mongoKafka) appendValue(dst []byte, doc bson.Raw, out *output) []byte {
	if !m.inferSchema {
		return m.appendText(dst, m.converters.value, doc, out)
	}
	if m.converters.value == compat.Avro { // The connector's types would lose a decimal's scale without its schema.
		return appendShapeValue(dst, documentValue(doc))
	}
	value, err := inferValue(doc, m.style, m.converters.value == compat.JSONWithSchemas)
	if err != nil {
		return out.check(dst, err)
	}
	return out.check(convert(dst, m.converters.value, value))
}

// appendText appends a document as one string.
func (m *mongoKafka) appendText(dst []byte, converter compat.Converter, doc bson.Raw, out *output) []byte {
	switch converter {
	case compat.JSON:
		return out.appendQuoted(dst, m.style, documentValue(doc))
	case compat.JSONWithSchemas:
		dst = append(dst, `{"schema":`+requiredString+`},"payload":`...)
		return append(out.appendQuoted(dst, m.style, documentValue(doc)), '}')
	}
	return out.check(m.style.Append(dst, documentValue(doc)))
}

// appendChangeEvent appends the event that the connector's own cursor would have received, with its fields in the
// server's order. Only known fields are copied, so that a field from a newer server cannot leak an excluded value.
func appendChangeEvent(dst []byte, c *change) ([]byte, error) {
	start, dst := bsoncore.AppendDocumentStart(dst)
	moved := c.event.Op == pipeline.OpMoved
	pending := c.document
	err := bsonjson.Walk(c.event.Raw, func(name []byte, value bson.RawValue) error {
		switch string(name) {
		case "_id":
			dst = appendOptional(dst, "_id", c.token)
		case "operationType":
			if moved { // The server calls it a delete, which would make a consumer remove the document.
				dst = bsoncore.AppendStringElement(dst, "operationType", string(pipeline.OpReplace))
			} else {
				dst = appendElement(dst, name, value)
			}
		case "clusterTime", "wallTime", "txnNumber", "lsid", "to":
			dst = appendElement(dst, name, value)
		case "fullDocument":
			dst, pending = appendOptional(dst, "fullDocument", pending), nil
		case "ns": // The server puts a looked-up document just before this field.
			dst, pending = appendElement(appendOptional(dst, "fullDocument", pending), name, value), nil
		case "documentKey":
			dst = appendOptional(dst, "documentKey", c.key)
		case "updateDescription":
			dst = appendUpdateDescription(dst, c.delta)
		case "fullDocumentBeforeChange":
			dst = appendOptional(dst, "fullDocumentBeforeChange", c.before)
		}
		return nil
	})
	return endDocument(appendOptional(dst, "fullDocument", pending), start), err
}

// appendCopyEvent appends what the connector makes of a document under startup.mode=copy_existing.
func appendCopyEvent(dst []byte, c *change) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	id, dst := bsoncore.AppendDocumentElementStart(dst, "_id")
	dst = endDocument(bsoncore.AppendBooleanElement(appendElement(dst, []byte("_id"), c.event.ID), "copyingData", true), id)
	dst = bsoncore.AppendStringElement(dst, "operationType", string(pipeline.OpInsert))
	dst = appendOptional(appendOptional(dst, "documentKey", c.key), "fullDocument", c.document)
	return endDocument(appendNS(dst, c.event.Namespace), start)
}

// appendRereadEvent appends the event of a retried document, which no server sent, in the form that a server would use.
// It is a replacement or a delete, with no before-image and with the times of the retry.
func appendRereadEvent(dst []byte, c *change) []byte {
	e := c.event
	start, dst := bsoncore.AppendDocumentStart(dst)
	dst = bsoncore.AppendStringElement(appendOptional(dst, "_id", c.token), "operationType", string(e.Op))
	dst = bsoncore.AppendTimestampElement(dst, "clusterTime", e.ClusterTime.Seconds(), e.ClusterTime.Increment())
	dst = bsoncore.AppendDateTimeElement(dst, "wallTime", e.Time.UnixMilli())
	dst = appendNS(appendOptional(dst, "fullDocument", c.document), e.Namespace)
	return endDocument(appendOptional(dst, "documentKey", c.key), start)
}

func appendNS(dst []byte, ns pipeline.Namespace) []byte {
	start, dst := bsoncore.AppendDocumentElementStart(dst, "ns")
	dst = bsoncore.AppendStringElement(dst, "db", ns.Database)
	return endDocument(bsoncore.AppendStringElement(dst, "coll", ns.Collection), start)
}

func appendOptional(dst []byte, name string, doc bson.Raw) []byte {
	if doc == nil {
		return dst
	}
	return bsoncore.AppendDocumentElement(dst, name, doc)
}

// appendUpdateDescription leaves the arrays' elements unnamed, since JSON does not show their names.
func appendUpdateDescription(dst []byte, delta pipeline.Delta) []byte {
	description, dst := bsoncore.AppendDocumentElementStart(dst, "updateDescription")
	dst = bsoncore.AppendDocumentElement(dst, "updatedFields", delta.Updated)
	list, dst := bsoncore.AppendArrayElementStart(dst, "removedFields")
	for _, path := range delta.Removed {
		dst = bsoncore.AppendStringElement(dst, "", path)
	}
	list, dst = bsoncore.AppendArrayElementStart(endDocument(dst, list), "truncatedArrays")
	for _, cut := range delta.Truncated {
		var item int32
		item, dst = bsoncore.AppendDocumentElementStart(dst, "")
		dst = bsoncore.AppendStringElement(dst, "field", cut.Path)
		dst = endDocument(bsoncore.AppendInt32Element(dst, "newSize", int32(cut.Size)), item)
	}
	return endDocument(endDocument(dst, list), description)
}
