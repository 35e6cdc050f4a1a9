package format

import (
	"fmt"
	"strconv"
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

func (d *debezium) topicNamespace(c *change) (pipeline.Namespace, bool) {
	e := c.event
	return e.Namespace, e.Op.OnDocument() && (e.Op != pipeline.OpDelete || d.unwrap != DeletesDrop)
}

func (d *debezium) encode(c *change, topic string, out *output) error {
	write, deleted := d.envelope, c.event.Op == pipeline.OpDelete
	if d.unwrap != "" {
		write = d.unwrapped
	}
	if err := write(c, topic, out); err != nil {
		return err
	}
	if len(out.value) > 0 {
		out.add(Record{Topic: topic, Key: out.key, Value: out.value, Headers: d.headers})
	}
	if deleted && d.tombstones {
		out.add(Record{Topic: topic, Key: out.key, Headers: d.headers})
	}
	return nil
}

// envelope writes out.key and out.value.
func (d *debezium) envelope(c *change, topic string, out *output) (err error) {
	if d.schemas {
		out.key = append(append(append(out.key, keySchemaStart...), topic...), `.Key"},"payload":`...)
		out.value = append(append(append(out.value, envelopeSchemaStart...), topic...), `.Envelope"},"payload":`...)
	}
	out.key, err = out.appendQuoted(append(out.key, `{"id":`...), debeziumKeyJSON, c.event.ID)
	if err != nil {
		return err
	}
	out.key = append(out.key, '}')
	out.value, err = d.appendEnvelope(out.value, c, out)
	if err != nil {
		return err
	}
	if d.schemas {
		out.key, out.value = append(out.key, '}'), append(out.value, '}')
	}
	return nil
}

func (d *debezium) appendEnvelope(dst []byte, c *change, out *output) (_ []byte, err error) {
	var op byte
	switch c.event.Op {
	case pipeline.OpCopy:
		op = 'r'
	case pipeline.OpInsert:
		op = 'c'
	case pipeline.OpUpdate, pipeline.OpReplace, pipeline.OpMoved:
		op = 'u'
	case pipeline.OpDelete:
		op = 'd'
	default:
		return nil, fmt.Errorf("the debezium format has no op for %q", c.event.Op)
	}
	dst, err = appendDocumentOrNull(append(dst, `{"before":`...), c.before, out)
	if err != nil {
		return nil, err
	}
	dst, err = appendDocumentOrNull(append(dst, `,"after":`...), c.document, out)
	if err != nil {
		return nil, err
	}
	dst, err = appendDelta(append(dst, `,"updateDescription":`...), c, out)
	if err != nil {
		return nil, err
	}
	dst, err = d.appendSource(append(dst, `,"source":`...), c, out)
	if err != nil {
		return nil, err
	}
	dst = append(append(append(dst, `,"op":"`...), op), `","ts_ms":`...)
	return append(strconv.AppendInt(dst, d.now().UnixMilli(), 10), `,"transaction":null}`...), nil
}

func appendDocumentOrNull(dst []byte, doc bson.Raw, out *output) ([]byte, error) {
	if doc == nil {
		return append(dst, "null"...), nil
	}
	return out.appendQuoted(dst, debeziumDocumentJSON, documentValue(doc))
}

func appendDelta(dst []byte, c *change, out *output) ([]byte, error) {
	if c.event.Op != pipeline.OpUpdate {
		return append(dst, "null"...), nil
	}
	dst = append(dst, `{"removedFields":`...)
	if len(c.delta.Removed) == 0 {
		dst = append(dst, "null"...)
	} else {
		dst = appendPaths(dst, c.delta.Removed, appendConnectString)
	}
	dst, err := out.appendQuoted(append(dst, `,"updatedFields":`...), debeziumDeltaJSON, documentValue(c.delta.Updated))
	dst = append(dst, `,"truncatedArrays":`...)
	if len(c.delta.Truncated) == 0 {
		dst = append(dst, "null"...)
	} else {
		dst = appendTruncations(dst, c.delta.Truncated, `{"field":`, appendConnectString)
	}
	return append(dst, '}'), err
}

func (d *debezium) appendSource(dst []byte, c *change, out *output) ([]byte, error) {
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
	dst, err := appendDocumentOrNull(append(dst, `,"lsid":`...), c.session, out)
	dst = append(dst, `,"txnNumber":`...)
	if c.session == nil {
		dst = append(dst, "null"...)
	} else {
		dst = strconv.AppendInt(dst, c.txnNumber, 10)
	}
	if snapshot {
		return append(dst, `,"wallTime":null}`...), err
	}
	return append(strconv.AppendInt(append(dst, `,"wallTime":`...), ms, 10), '}'), err
}
