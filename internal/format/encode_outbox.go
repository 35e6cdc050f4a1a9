package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

const (
	// Debezium names an event's schemas after that of the envelope's member after, which is io.debezium.data.Json.
	outboxSchemaPackage = "io.debezium.data."
	outboxSchemaName    = outboxSchemaPackage + "Json"

	outboxTimeSchema = `{"type":"int64","optional":false,"name":"io.debezium.time.Timestamp","version":1`
)

var outboxPayloadJSON = bsonjson.Java{Mode: bsonjson.JavaCanonical}

// outboxLayout writes the records of Debezium's MongoEventRouter. Unlike that router, it takes dotted paths, and a date
// or any whole number where that needs an int64 or an int32.
type outboxLayout struct {
	// headers begin each record's headers.
	headers []Header
}

// outboxConverters are JsonConverter by default, whatever the format of the sink's other collections.
func (o Options) outboxConverters() converters { return o.converters(compat.JSON) }

func (*outboxLayout) publishes(*change) bool { return true }

// encode ignores the collection's topic.
func (l *outboxLayout) encode(c *change, _ string, out *output) {
	x := c.routing.outbox
	e := outboxEvent{outboxRule: x, change: c, out: out}
	routedBy := e.routedBy()
	record := Record{Headers: e.headers(l.headers), Time: e.time(), Partition: e.partition()}
	key, payload := e.member(x.Key), e.payload()
	value := payload
	if len(x.Envelope) > 0 {
		value = e.envelope(payload, routedBy)
	}
	if out.err != nil {
		return
	}
	topic, err := c.routing.router.topicOf(c.routing.collection, routedBy)
	out.fail(err)
	out.key = out.check(convert(out.key, x.converters.key, key))
	record.Topic, record.Key = topic, out.key
	if !x.TombstoneOnEmptyPayload || !isEmptyPayload(payload.value) {
		out.value = out.check(convert(out.value, x.converters.value, value))
		record.Value = out.value
	}
	out.add(record)
}

// outboxEvent reads the parts of one document. Its methods report their errors to out.
type outboxEvent struct {
	*outboxRule
	change *change
	out    *output
}

// lookup returns the value at a dotted path, or the zero value. It does not look into arrays.
func lookup(doc bson.Raw, path string) bson.RawValue {
	if dot := strings.LastIndexByte(path, '.'); dot >= 0 {
		parent, _ := fieldpath.New(path[:dot]).Lookup(doc)
		doc, path = asDocument(parent), path[dot+1:]
	}
	return field(doc, path)
}

// read returns a field that the document must have.
func (e outboxEvent) read(path string) bson.RawValue {
	value := lookup(e.change.document, path)
	switch {
	case !value.IsZero():
		return value
	case lookup(e.change.event.Document, path).IsZero():
		e.out.fail(fmt.Errorf("it lacks the outbox's field %s", path))
	default: // Every event would be a bad one, and would be parked without the field.
		e.out.fail(&recovery.Fault{
			Cause:  recovery.Misconfigured,
			Err:    fmt.Errorf("exclude_fields covers %s of %s, which its outbox needs", path, e.change.event.Namespace),
			Remedy: "Remove that field from exclude_fields",
		})
	}
	return nullValue
}

// member returns a field with the schema that Debezium gives it.
func (e outboxEvent) member(path string) connectValue {
	v := connectValue{value: e.read(path), path: outboxSchemaName + "." + path}
	if path == e.Timestamp && v.value.Type == bson.TypeInt64 {
		v.schema = outboxTimeSchema
	}
	return v
}

func (e outboxEvent) has(extra route.OutboxField) bool {
	return !extra.Optional || !lookup(e.change.document, extra.Field).IsZero()
}

// routedBy returns the text of the field RouteBy, which an outbox with a fixed topic does not need.
func (e outboxEvent) routedBy() []byte {
	if !e.routesByValue() {
		text, _ := textOf(lookup(e.change.document, e.RouteBy))
		return text
	}
	text, isText := textOf(e.read(e.RouteBy))
	if !isText {
		e.out.fail(fmt.Errorf("its field %s is not a string, so it names no topic", e.RouteBy))
	}
	return text
}

// payload returns a document as indented text, unless it is to be expanded. Debezium's router for MongoDB never parses a
// string, although its router for SQL does.
func (e outboxEvent) payload() connectValue {
	v := e.member(e.Payload)
	if v.value.Type != bson.TypeEmbeddedDocument || e.ExpandPayload {
		return v
	}
	var indented bytes.Buffer
	e.out.text = e.out.check(outboxPayloadJSON.Append(e.out.text[:0], v.value))
	if indentedSize(e.out.text) > bsonjson.MaxTextSize {
		e.out.fail(bsonjson.ErrTooLong)
	}
	if e.out.err == nil {
		e.out.fail(json.Indent(&indented, e.out.text, "", "  "))
	}
	v.value = stringValue(indented.Bytes())
	return v
}

// indentedSize returns an upper bound of the size of JSON once it is indented, which grows with its depth.
func indentedSize(text []byte) int {
	size, depth, quoted := len(text), 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{', c == '[':
			depth++
			size += 1 + 2*depth
		case c == '}', c == ']':
			depth--
			size += 1 + 2*depth
		case c == ',':
			size += 1 + 2*depth
		}
	}
	return size
}

// isEmptyPayload trims as Java does, which removes every control character.
func isEmptyPayload(payload bson.RawValue) bool {
	text, isText := textOf(payload)
	return isNull(payload) || (isText && !slices.ContainsFunc(text, func(b byte) bool { return b > ' ' }))
}

func (e outboxEvent) envelope(payload connectValue, routedBy []byte) connectValue {
	v := connectValue{name: outboxSchemaPackage + string(routedBy) + ".Json", required: true}
	if len(routedBy) == 0 {
		v.name = outboxSchemaName
	}
	if e.SchemaVersion != "" {
		v.version, _ = e.number(e.SchemaVersion, math.MaxInt32)
	}
	start, doc := bsoncore.AppendDocumentStart(e.out.doc[:0])
	add := func(name string, member connectValue) {
		doc = appendElement(doc, []byte(name), member.value)
		v.members = append(v.members, memberSchema{name: name, schema: member.schema, path: member.path})
	}
	add(envelopePayload, payload)
	for _, extra := range e.Envelope {
		if e.has(extra) {
			add(extra.Name, e.member(extra.Field))
		}
	}
	e.out.doc = endDocument(doc, start)
	v.value = documentValue(e.out.doc)
	return v
}

func (e outboxEvent) headers(first []Header) []Header {
	headers := append(make([]Header, 0, len(first)+1+len(e.Headers)), first...)
	add := func(name string, value bson.RawValue) {
		header, err := headerOf(name, value)
		e.out.fail(err)
		headers = append(headers, header)
	}
	add(outboxIDHeader, e.read(e.ID))
	for _, extra := range e.Headers {
		if e.has(extra) {
			add(extra.Name, e.read(extra.Field))
		}
	}
	return headers
}

// number returns a field that must be null or a whole number, and reports false if it is not a number.
func (e outboxEvent) number(path string, most int64) (int64, bool) {
	if isNull(e.read(path)) {
		return 0, false
	}
	n, isWhole := fieldpath.New(path).WholeNumber(e.change.document)
	if !isWhole || n < 0 || n > most {
		e.out.fail(fmt.Errorf("its field %s is not a whole number from 0 to %d", path, most))
	}
	return n, true
}

// time returns the zero time if the record has no timestamp of its own.
func (e outboxEvent) time() time.Time {
	if e.Timestamp == "" {
		return time.Time{}
	}
	if value := e.read(e.Timestamp); kinds[value.Type] == kindTimestamp {
		if millisecondsOf(value) < 0 {
			e.out.fail(fmt.Errorf("its field %s is before 1970, which no record's timestamp can be", e.Timestamp))
		}
		return time.UnixMilli(millisecondsOf(value))
	}
	if milliseconds, isSet := e.number(e.Timestamp, math.MaxInt64); isSet {
		return time.UnixMilli(milliseconds)
	}
	return time.Time{}
}

func (e outboxEvent) partition() *int32 {
	if e.Partition == "" {
		return nil
	}
	if n, isSet := e.number(e.Partition, math.MaxInt32); isSet {
		return new(int32(n))
	}
	return nil
}
