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
)

// DebeziumVersion is the release whose records the debezium format matches. Records give it as source.version, which a
// consumer may use to decide how to read them.
const DebeziumVersion = "3.6.1.Final"

// Debezium writes keys, documents and deltas in three different dialects of JSON.
var (
	debeziumKeyJSON      = bsonjson.Java{}
	debeziumDocumentJSON = bsonjson.Java{Strict: true}
	debeziumDeltaJSON    = bsonjson.Java{Spaced: true}
)

// debezium is the format of Debezium's MongoDB connector, as JsonConverter writes it.
type debezium struct {
	name                string
	schemas, tombstones bool
	unwrap              string
	headers             []Header
	now                 func() time.Time
}

func newDebezium(opts Options) *debezium {
	const context = "__debezium.context."
	return &debezium{
		name: opts.TopicPrefix, schemas: opts.Schemas, unwrap: opts.Unwrap, now: time.Now,
		tombstones: opts.writesTombstones(),
		headers: []Header{
			{context + "connectorLogicalName", []byte(opts.TopicPrefix)},
			{context + "taskId", []byte("0")},
			{context + "connectorName", []byte("mongodb")},
			{context + "runId", []byte(uuid.NewString())},
		},
	}
}

func (d *debezium) publishes(c *change) bool {
	e := c.event
	return e.Op.OnDocument() && (e.Op != pipeline.OpDelete || d.unwrap != DeletesDrop)
}

func (d *debezium) encode(c *change, topic string, out *output) {
	if d.unwrap != "" {
		d.unwrapped(c, out)
	} else {
		d.envelope(c, out)
	}
	if len(out.value) > 0 {
		out.add(Record{Topic: topic, Key: out.key, Value: out.value, Headers: d.headers})
	}
	if c.event.Op == pipeline.OpDelete && d.tombstones {
		out.add(Record{Topic: topic, Key: out.key, Headers: d.headers})
	}
}

// envelope writes out.key and out.value.
func (d *debezium) envelope(c *change, out *output) {
	name, member := c.routing.schemaName, c.routing.keyMember
	if d.schemas {
		out.key = append(out.key, keySchemaStart...)
		if member.name != "" {
			out.key = append(appendConnectString(append(out.key, `,{"type":"string","optional":false,"field":`...), member.name), '}')
		}
		out.key = append(append(append(out.key, `],"optional":false,"name":"`...), name...), `.Key"},"payload":`...)
		out.value = append(append(append(out.value, envelopeSchemaStart...), name...), `.Envelope"},"payload":`...)
	}
	out.key = out.appendQuoted(append(out.key, `{"id":`...), debeziumKeyJSON, c.keyValue)
	if member.name != "" {
		out.key = appendConnectString(append(appendConnectString(append(out.key, ','), member.name), ':'), member.value)
	}
	out.key = append(out.key, '}')
	out.value = d.appendEnvelope(out.value, c, out)
	if d.schemas {
		out.key, out.value = append(out.key, '}'), append(out.value, '}')
	}
}

var debeziumOpCodes = map[pipeline.Op]byte{
	pipeline.OpCopy: 'r', pipeline.OpInsert: 'c', pipeline.OpDelete: 'd',
	pipeline.OpUpdate: 'u', pipeline.OpReplace: 'u', pipeline.OpMoved: 'u',
}

func (d *debezium) appendEnvelope(dst []byte, c *change, out *output) []byte {
	op, known := debeziumOpCodes[c.event.Op]
	if !known {
		return out.check(dst, fmt.Errorf("the debezium format has no op for %q", c.event.Op))
	}
	dst = appendDocumentOrNull(append(dst, `{"before":`...), c.before, out)
	dst = appendDocumentOrNull(append(dst, `,"after":`...), c.document, out)
	dst = appendDelta(append(dst, `,"updateDescription":`...), c, out)
	dst = d.appendSource(append(dst, `,"source":`...), c, out)
	dst = append(append(append(dst, `,"op":"`...), op), `","ts_ms":`...)
	return append(strconv.AppendInt(dst, d.now().UnixMilli(), 10), `,"transaction":null}`...)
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

func (d *debezium) appendSource(dst []byte, c *change, out *output) []byte {
	e, ms := c.event, c.event.Time.UnixMilli()
	snapshot, ord := e.Op == pipeline.OpCopy, int32(e.ClusterTime.Increment())
	if snapshot {
		ord = -1
	}
	dst = appendConnectString(append(dst, `{"version":"`+DebeziumVersion+`","connector":"mongodb","name":`...), d.name)
	dst = strconv.AppendInt(append(dst, `,"ts_ms":`...), ms, 10)
	dst = strconv.AppendBool(append(dst, `,"snapshot":"`...), snapshot)
	dst = appendConnectString(append(dst, `","db":`...), e.Namespace.Database)
	dst = strconv.AppendInt(append(dst, `,"sequence":null,"ts_us":`...), ms*1e3, 10)
	dst = strconv.AppendInt(append(dst, `,"ts_ns":`...), ms*1e6, 10)
	dst = appendConnectString(append(dst, `,"collection":`...), e.Namespace.Collection)
	dst = strconv.AppendInt(append(dst, `,"ord":`...), int64(ord), 10)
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

// These are Debezium's key schema up to the end of its first field, and its envelope schema up to the schema's name.
var (
	keySchemaStart = `{"schema":{"type":"struct","fields":[` + required("string", "id")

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
			`{"type":"string","optional":true,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":`+
				`"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},"default":"false","field":"snapshot"}`,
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
	return fmt.Sprintf(`{"type":"string","optional":true,"name":"io.debezium.data.Json","version":1,"field":%q}`, name)
}

func structSchema(isOptional bool, name, lastMember string, fields ...string) string {
	return fmt.Sprintf(`{"type":"struct","fields":[%s],"optional":%t,"name":%q,"version":1%s}`,
		strings.Join(fields, ","), isOptional, name, lastMember)
}
