package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxBufferBytes bounds each buffer that is reused between events, so that one huge document does not raise memory use
// permanently.
const maxBufferBytes = 1 << 20

// Encoder turns events into records. It is not safe for concurrent use.
type Encoder struct {
	layout     layout
	options    Options
	exclusions []pipeline.Exclusion
	rules      rules
	// routings caches routingOf, and lastRouting is its last answer, since events come in runs of one collection.
	routings    map[Collection]*routing
	lastRouting *routing
	// owners holds the collections that have topics. See Topic.
	owners map[topicShare]topicOwner
	// outboxes holds the state of each route with an outbox, and outboxLayout writes their records.
	outboxes     map[*rule]*Outbox
	outboxLayout outboxLayout

	change change
	// derived is an event that a route has made from the one that is being encoded.
	derived pipeline.Event
	// excluder removes the excluded fields, and includer those that are not included.
	excluder, includer scrubber
	out                output
}

// layout writes the records of one format.
type layout interface {
	// publishes reports whether the format has any record for the change.
	publishes(c *change) bool
	// encode adds the change's records to out. They are invalid if it sets out.err.
	encode(c *change, topic string, out *output)
}

// output holds one event's records, and the buffers that they point into.
type output struct {
	records    []Record
	key, value []byte
	// text and doc hold JSON and BSON on their way to a key or a value.
	text, doc []byte
	// routeHeaders holds the headers of the records to which a route has added some.
	routeHeaders []Header
	err          error
}

// check records the event's first error, and returns the buffer as it is.
func (o *output) check(buffer []byte, err error) []byte {
	o.fail(err)
	return buffer
}

// fail records the event's first error. It does nothing with nil.
func (o *output) fail(err error) { o.err = cmp.Or(o.err, err) }

func (o *output) add(r Record) { o.records = append(o.records, r) }

// appendQuoted appends a value as Kafka Connect carries one: the Java driver's JSON, inside a JSON string.
func (o *output) appendQuoted(dst []byte, style bsonjson.Java, value bson.RawValue) []byte {
	o.text = o.check(style.Append(o.text[:0], value))
	if len(o.text) > maxBufferBytes { // growing step by step would hold a second copy of a large value
		size := len(o.text) + bytes.Count(o.text, []byte(`\`)) + bytes.Count(o.text, []byte(`"`))
		if len(dst)+size > bsonjson.MaxTextSize {
			return o.check(dst, bsonjson.ErrTooLong)
		}
		dst = slices.Grow(dst, size+maxBufferBytes)
	}
	dst = bsonjson.AppendJacksonString(dst, o.text)
	o.text = resetBuffer(o.text)
	return dst
}

func (o *output) reset() {
	clear(o.records)
	*o = output{
		records: o.records[:0], routeHeaders: o.routeHeaders[:0],
		key: resetBuffer(o.key), value: resetBuffer(o.value), text: resetBuffer(o.text), doc: resetBuffer(o.doc),
	}
}

// detach leaves the buffers to the records so far, so that a layout can write those of another change.
func (o *output) detach() {
	if len(o.records) > 0 {
		*o = output{records: o.records, routeHeaders: o.routeHeaders}
	}
}

func resetBuffer(buffer []byte) []byte {
	if cap(buffer) > maxBufferBytes {
		return nil
	}
	return buffer[:0]
}

// New returns an Encoder, or an error if the options are invalid.
func New(opts Options) (*Encoder, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	enc := &Encoder{options: opts, routings: map[Collection]*routing{}, owners: map[topicShare]topicOwner{}, includer: scrubber{includes: true}}
	enc.exclusions, _ = opts.exclusions() // Validate has checked them, and the routes.
	enc.rules, _ = opts.rules()
	enc.outboxes = map[*rule]*Outbox{}
	switch opts.Format {
	case Debezium:
		layout := newDebezium(opts)
		enc.layout, enc.outboxLayout.headers = layout, layout.headers
	case MongoKafka:
		enc.layout = newMongoKafka(opts)
	default:
		enc.layout = &tidemark{canonical: opts.Canonical, tombstones: opts.writesTombstones()}
	}
	return enc, nil
}

// Encode calls emit for each of the event's records, of which there may be none. A record's bytes
// are valid only during that call, and emit's error is returned as it is. Any other error is a
// *recovery.Fault, and then nothing was emitted. Its cause is BadEvent, or Misconfigured if the options
// are at fault. The event is left unchanged.
func (enc *Encoder) Encode(e *pipeline.Event, emit func(Record) error) error {
	defer enc.release()
	return enc.emitAll(e, enc.build(e), emit)
}

// emitAll emits the records that have been built for an event, unless building them has failed with err.
func (enc *Encoder) emitAll(e *pipeline.Event, err error, emit func(Record) error) error {
	if err != nil {
		fault, ok := errors.AsType[*recovery.Fault](err)
		if !ok {
			fault = &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("%s cannot be encoded: %w", e, err)}
		}
		fault.Event = e.Position
		return fault
	}
	for _, record := range enc.out.records {
		if err := emit(record); err != nil {
			return err
		}
		if outbox := enc.change.routing.router; outbox != nil {
			outbox.CountTopic(record.Topic)
		}
	}
	return nil
}

func (enc *Encoder) build(e *pipeline.Event) error {
	r := enc.routingOf(CollectionOf(e))
	switch {
	case r.skipped:
		return nil
	case r.router != nil:
		return enc.encodeEvent(e, r)
	case e.Op.OnDocument():
		return enc.encodeDocument(e, r)
	case !r.publishes(e.Op), r.hasIllegalTopic(): // An illegal topic has had no record to drop.
		return nil
	}
	return enc.encodeChange(e, r, bson.RawValue{})
}

func (r *routing) hasIllegalTopic() bool { return r.Topic != "" && CheckTopic(r.topicName) != nil }

// encodeChange adds the records that the layout writes for an event, with the given value as their key.
func (enc *Encoder) encodeChange(e *pipeline.Event, r *routing, key bson.RawValue) error {
	c := &enc.change
	if c.event != nil { // This is the event's second change.
		*c = change{}
	}
	c.routing, c.keyValue = r, key
	if err := c.read(e); err != nil {
		return err
	}
	if enc.options.DocumentKey && e.Op.OnDocument() {
		c.key = asDocument(e.ID)
		if c.key == nil {
			return &recovery.Fault{Cause: recovery.Misconfigured, Err: errNoDocumentKey}
		}
	}
	if !r.layout.publishes(c) {
		return nil
	}
	if err := enc.reserveTopic(r); err != nil {
		return err
	}
	if e.Op.OnDocument() {
		if err := enc.removeFields(c, r.excluded, r.included); err != nil {
			return err
		}
	}
	first := len(enc.out.records)
	r.layout.encode(c, r.topicName, &enc.out)
	enc.completeRecords(first)
	if len(enc.out.key) > bsonjson.MaxTextSize || len(enc.out.value) > bsonjson.MaxTextSize {
		return bsonjson.ErrTooLong
	}
	return enc.out.err
}

// removeFields removes the excluded fields from a change, and those that are not included. Either tree may be nil.
func (enc *Encoder) removeFields(c *change, excluded, included *pathNode) error {
	if excluded != nil {
		if err := enc.excluder.scrub(c, excluded); err != nil {
			return err
		}
		if enc.options.DocumentKey && !bytes.Equal(c.key, c.event.ID.Value) {
			return excludedKeyFault(c.event.Namespace)
		}
	}
	if included == nil {
		return nil
	}
	key := c.key
	err := enc.includer.scrub(c, included)
	if enc.options.DocumentKey { // The document key identifies the document, so it stays as the _id does.
		c.key = key
	}
	return err
}

var errNoDocumentKey = errors.New("id: document_key needs each change's whole document key, and the source gave only its _id")

// excludedKeyFault does not name the event, because the event's key holds the excluded value. Its cause is not
// BadEvent, because parking the event would store that value.
func excludedKeyFault(ns pipeline.Namespace) error {
	return &recovery.Fault{
		Cause:  recovery.Misconfigured,
		Err:    fmt.Errorf("exclude_fields covers a part of the shard key of %s, which id: document_key puts into every record's key", ns),
		Remedy: "Remove that field from exclude_fields, or remove id: document_key",
	}
}

// release drops the references to the event, whose slices keep a whole reply of the server in memory.
func (enc *Encoder) release() {
	enc.change = change{scratch: resetBuffer(enc.change.scratch)}
	enc.derived = pipeline.Event{}
	enc.excluder.reset()
	enc.includer.reset()
	enc.out.reset()
}

// change holds the parts of an event that a format may publish. Excluded fields are removed from it, so a format must
// read documents from here and never from the event.
type change struct {
	event   *pipeline.Event
	routing *routing
	// keyValue is what the record's key holds: the event's ID, or the field that the route names.
	keyValue bson.RawValue

	token bson.Raw
	// key is the documentKey: the _id and any shard key.
	key bson.Raw
	// document is the survivor, for OpMoved.
	document bson.Raw
	before   bson.Raw
	delta    pipeline.Delta
	// session and txnNumber are set in a transaction.
	session   bson.Raw
	txnNumber int64

	scratch []byte
}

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
		c.scratch = appendDocumentOf(c.scratch, "_id", e.ID)
		c.key = c.scratch
	}
	if e.Raw == nil { // The event has no resume token, so it gets a substitute.
		start, id := len(c.scratch), derivedID(e)
		c.scratch = appendToken(c.scratch, string(id[:]))
		c.token = c.scratch[start:]
	}
	return nil
}

func (c *change) readField(name []byte, value bson.RawValue) error {
	switch string(name) {
	case "_id":
		c.token = asDocument(value)
	case "documentKey":
		c.key = asDocument(value)
	case "lsid":
		c.session = asDocument(value)
	case "txnNumber":
		c.txnNumber, _ = value.AsInt64OK()
	}
	return nil
}

// quoter appends a JSON string. The formats differ in what they escape.
type quoter func(dst []byte, s string) []byte

func appendString(dst []byte, s string) []byte { return bsonjson.AppendString(dst, []byte(s)) }

func appendConnectString(dst []byte, s string) []byte {
	return bsonjson.AppendJacksonString(dst, []byte(s))
}

// appendComma appends a comma, unless dst has just opened an object or an array.
func appendComma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendPaths(dst []byte, paths []string, quote quoter) []byte {
	dst = append(dst, '[')
	for _, path := range paths {
		dst = quote(appendComma(dst), path)
	}
	return append(dst, ']')
}

// appendTruncations appends a JSON array. Each item starts with opening, which must end in the name of the path's
// member.
func appendTruncations(dst []byte, cuts []pipeline.Truncation, opening string, quote quoter) []byte {
	dst = append(dst, '[')
	for _, cut := range cuts {
		dst = quote(append(appendComma(dst), opening...), cut.Path)
		dst = append(strconv.AppendInt(append(dst, `,"size":`...), int64(cut.Size), 10), '}')
	}
	return append(dst, ']')
}
