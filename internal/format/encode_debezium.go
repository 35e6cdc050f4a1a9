package format

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// DebeziumVersion is the release whose records the debezium format matches. Records give it as source.version, which a
// consumer may use to decide how to read them.
const DebeziumVersion = "3.6.1.Final"

// Debezium writes keys, documents and deltas in three different dialects of JSON.
var (
	debeziumKeyJSON      = bsonjson.Java{}
	debeziumDocumentJSON = bsonjson.Java{Mode: bsonjson.JavaStrict}
	debeziumDeltaJSON    = bsonjson.Java{Spaced: true}
)

// debezium is the format of Debezium's MongoDB connector, as JsonConverter writes it.
type debezium struct {
	name       string
	converters converters
	tombstones bool
	unwrap     string
	// keyName names the key's member, and is empty for a bare key.
	keyName string
	headers []Header
	now     func() time.Time

	// These are set only if the format unwraps documents.
	unwrapping                compat.Unwrap
	addedFields, addedHeaders []addedMember
	addedSchemas              []memberSchema
}

func newDebezium(opts Options) *debezium {
	const context = "__debezium.context."
	c := opts.Compat
	d := &debezium{
		name: opts.TopicPrefix, converters: opts.converters(compat.JSON), unwrap: opts.Unwrap, now: time.Now,
		tombstones: opts.writesTombstones(), unwrapping: c.Unwrap, keyName: opts.keyName(),
	}
	if !c.NoContextHeaders {
		d.headers = []Header{
			{context + "connectorLogicalName", []byte(opts.TopicPrefix)},
			{context + "taskId", []byte("0")},
			{context + "connectorName", []byte("mongodb")},
			{context + "runId", []byte(uuid.NewString())},
		}
	}
	d.addedFields, _ = parseAdded(c.Unwrap.AddFields, c.Unwrap.AddFieldsPrefix) // Validate has checked them.
	d.addedHeaders, _ = parseAdded(c.Unwrap.AddHeaders, c.Unwrap.AddHeadersPrefix)
	for _, member := range d.addedFields {
		d.addedSchemas = append(d.addedSchemas, memberSchema{name: member.name, schema: member.schema})
	}
	return d
}

func (d *debezium) publishes(c *change) bool {
	e := c.event
	return e.Op.OnDocument() && (e.Op != pipeline.OpDelete || d.unwrap != DeletesDrop)
}

func (d *debezium) encode(c *change, topic string, out *output) {
	from := envelope{change: c, out: out, server: d.name, now: d.now().UnixMilli()}
	out.key = d.convertKey(out.key, c, out)
	deleted, headers := c.event.Op == pipeline.OpDelete, d.withAddedHeaders(from)
	hasValue := !deleted || d.unwrap == "" || d.unwrap == DeletesRewrite
	if hasValue {
		if d.unwrap == "" {
			out.value = d.convertEnvelope(out.value, from)
		} else {
			out.value = out.check(convert(out.value, d.converters.value, d.unwrapped(from)))
		}
		out.add(Record{Topic: topic, Key: out.key, Value: out.value, Headers: headers})
	}
	if deleted && d.tombstones {
		if hasValue {
			headers = d.tombstoneHeaders(headers)
		}
		out.add(Record{Topic: topic, Key: out.key, Headers: headers})
	}
}

// convertKey appends the key as the converter of keys writes it.
func (d *debezium) convertKey(dst []byte, c *change, out *output) []byte {
	switch {
	case d.unwrap != "":
		return out.check(convert(dst, d.converters.key, d.unwrappedKey(c, out)))
	case d.converters.key == compat.JSONWithSchemas:
		dst = append(d.appendKeySchema(append(dst, `{"schema":`...), c.routing), `},"payload":`...)
		return append(d.appendKey(dst, c, out), '}')
	case d.converters.key == compat.String, d.converters.key == compat.Avro && d.keyName == "":
		return out.check(appendText(dst, parseValue(d.appendKey(nil, c, out)), javaText))
	}
	return d.appendKey(dst, c, out)
}

// appendKey appends an envelope's key as JSON. Its id is a string of JSON.
func (d *debezium) appendKey(dst []byte, c *change, out *output) []byte {
	if d.keyName == "" {
		return out.appendQuoted(dst, debeziumKeyJSON, c.keyValue)
	}
	dst = out.appendQuoted(append(appendConnectString(append(dst, '{'), d.keyName), ':'), debeziumKeyJSON, c.keyValue)
	if member := c.routing.keyMember; member.name != "" {
		dst = appendConnectString(append(appendConnectString(append(dst, ','), member.name), ':'), member.value)
	}
	return append(dst, '}')
}

// appendKeySchema does not close the JSON object.
func (d *debezium) appendKeySchema(dst []byte, r *routing) []byte {
	if d.keyName == "" {
		return append(dst, requiredString...)
	}
	dst = append(dst, `{"type":"struct","fields":[`...)
	for _, name := range [...]string{d.keyName, r.keyMember.name} {
		if name != "" {
			dst = append(appendConnectString(append(appendComma(dst), requiredString+`,"field":`...), name), '}')
		}
	}
	return append(append(append(dst, `],"optional":false,"name":"`...), r.schemaName...), `.Key"`...)
}

// convertEnvelope appends the envelope as the converter of values writes it.
func (d *debezium) convertEnvelope(dst []byte, from envelope) []byte {
	switch d.converters.value {
	case compat.JSONWithSchemas:
		dst = append(append(append(dst, envelopeSchemaStart...), from.routing.schemaName...), `.Envelope"},"payload":`...)
		return append(d.appendEnvelope(dst, from), '}')
	case compat.String:
		return from.out.check(appendText(dst, parseValue(d.appendEnvelope(nil, from)), javaText))
	}
	return d.appendEnvelope(dst, from)
}

var debeziumOpCodes = map[pipeline.Op]byte{
	pipeline.OpCopy: 'r', pipeline.OpInsert: 'c', pipeline.OpDelete: 'd',
	pipeline.OpUpdate: 'u', pipeline.OpReplace: 'u', pipeline.OpMoved: 'u',
}

func (d *debezium) appendEnvelope(dst []byte, from envelope) []byte {
	c, out := from.change, from.out
	op, known := debeziumOpCodes[c.event.Op]
	if !known {
		return out.check(dst, fmt.Errorf("the debezium format has no op for %q", c.event.Op))
	}
	dst = appendDocumentOrNull(append(dst, `{"before":`...), c.before, out)
	dst = appendDocumentOrNull(append(dst, `,"after":`...), c.document, out)
	dst = appendDelta(append(dst, `,"updateDescription":`...), c, out)
	dst = d.appendSource(append(dst, `,"source":`...), c, out)
	dst = append(append(append(dst, `,"op":"`...), op), `","ts_ms":`...)
	return append(strconv.AppendInt(dst, from.now, 10), `,"transaction":null}`...)
}

func appendDocumentOrNull(dst []byte, doc bson.Raw, out *output) []byte {
	if doc == nil {
		return append(dst, "null"...)
	}
	return out.appendQuoted(dst, debeziumDocumentJSON, documentValue(doc))
}

func appendDelta(dst []byte, c *change, out *output) []byte {
	if c.event.Op != pipeline.OpUpdate {
		return append(dst, "null"...)
	}
	dst = append(dst, `{"removedFields":`...)
	if len(c.delta.Removed) == 0 {
		dst = append(dst, "null"...)
	} else {
		dst = appendPaths(dst, c.delta.Removed, appendConnectString)
	}
	dst = out.appendQuoted(append(dst, `,"updatedFields":`...), debeziumDeltaJSON, documentValue(c.delta.Updated))
	dst = append(dst, `,"truncatedArrays":`...)
	if len(c.delta.Truncated) == 0 {
		dst = append(dst, "null"...)
	} else {
		dst = appendTruncations(dst, c.delta.Truncated, `{"field":`, appendConnectString)
	}
	return append(dst, '}')
}

func ordOf(e *pipeline.Event) int32 {
	if e.Op == pipeline.OpCopy {
		return -1
	}
	return int32(e.ClusterTime.Increment())
}

func (d *debezium) appendSource(dst []byte, c *change, out *output) []byte {
	e, ms := c.event, c.event.Time.UnixMilli()
	snapshot := e.Op == pipeline.OpCopy
	dst = appendConnectString(append(dst, `{"version":"`+DebeziumVersion+`","connector":"mongodb","name":`...), d.name)
	dst = strconv.AppendInt(append(dst, `,"ts_ms":`...), ms, 10)
	if snapshot || d.converters.value != compat.String { // "false" is only the schema's default, which StringConverter ignores.
		dst = append(strconv.AppendBool(append(dst, `,"snapshot":"`...), snapshot), '"')
	}
	dst = appendConnectString(append(dst, `,"db":`...), e.Namespace.Database)
	dst = strconv.AppendInt(append(dst, `,"sequence":null,"ts_us":`...), ms*1e3, 10)
	dst = strconv.AppendInt(append(dst, `,"ts_ns":`...), ms*1e6, 10)
	dst = appendConnectString(append(dst, `,"collection":`...), e.Namespace.Collection)
	dst = strconv.AppendInt(append(dst, `,"ord":`...), int64(ordOf(e)), 10)
	dst = appendDocumentOrNull(append(dst, `,"lsid":`...), c.session, out)
	dst = append(dst, `,"txnNumber":`...)
	if c.session == nil {
		dst = append(dst, "null"...)
	} else {
		dst = strconv.AppendInt(dst, c.txnNumber, 10)
	}
	if snapshot {
		return append(dst, `,"wallTime":null}`...)
	}
	return append(strconv.AppendInt(append(dst, `,"wallTime":`...), ms, 10), '}')
}

// envelopeSchemaStart is the envelope's schema up to the schema's name.
var (
	envelopeSchemaStart = `{"schema":{"type":"struct","fields":[` + strings.Join([]string{
		jsonText("before"),
		jsonText("after"),
		structSchema(true, "io.debezium.connector.mongodb.changestream.updatedescription", `,"field":"updateDescription"`,
			`{"type":"array","items":{"type":"string","optional":false},"optional":true,"field":"removedFields"}`,
			jsonText("updatedFields"),
			`{"type":"array","items":`+structSchema(false, "io.debezium.connector.mongodb.changestream.truncatedarray", "",
				required("string", "field"), required("int32", "size"))+`,"optional":true,"field":"truncatedArrays"}`),
		structSchema(false, "io.debezium.connector.mongo.Source", `,"field":"source"`,
			required("string", "version"), required("string", "connector"), required("string", "name"), required("int64", "ts_ms"),
			snapshotEnum+`,"default":"false","field":"snapshot"}`,
			required("string", "db"), optional("string", "sequence"), optional("int64", "ts_us"), optional("int64", "ts_ns"),
			required("string", "collection"), required("int32", "ord"),
			optional("string", "lsid"), optional("int64", "txnNumber"), optional("int64", "wallTime")),
		optional("string", "op"),
		optional("int64", "ts_ms"),
		structSchema(true, "event.block", `,"field":"transaction"`,
			required("string", "id"), required("int64", "total_order"), required("int64", "data_collection_order")),
	}, ",") + `],"optional":false,"name":"`
)

func required(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"optional":false,"field":%q}`, kind, name)
}

func optional(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"optional":true,"field":%q}`, kind, name)
}

func jsonText(name string) string {
	return fmt.Sprintf(`%s,"field":%q}`, optionalJSON, name)
}

func structSchema(isOptional bool, name, lastMember string, fields ...string) string {
	return fmt.Sprintf(`{"type":"struct","fields":[%s],"optional":%t,"name":%q,"version":1%s}`,
		strings.Join(fields, ","), isOptional, name, lastMember)
}
