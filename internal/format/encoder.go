package format

import (
	"bytes"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxKeptBytes bounds each buffer that an Encoder keeps between events, so that one huge document
// does not raise its memory for good.
const maxKeptBytes = 1 << 20

// Encoder turns events into records. It is not safe for concurrent use.
type Encoder struct {
	layout      layout
	topics      topics
	exclusions  excluder
	documentKey bool

	change   change
	scrubber scrubber
	out      output
}

// layout is one format.
type layout interface {
	// subject names the collection or database whose topic gets the change, if any does.
	subject(c *change) (pipeline.Namespace, bool)
	// encode adds the change's records to out.
	encode(c *change, topic string, out *output) error
}

// output holds one event's records, and the buffers that they point into.
type output struct {
	records    []Record
	key, value []byte
	// text and doc hold JSON and BSON on their way to a key or a value.
	text, doc []byte
}

func (o *output) add(r Record) { o.records = append(o.records, r) }

// appendQuoted appends a value as Kafka Connect carries one: the Java driver's JSON, inside a JSON string.
func (o *output) appendQuoted(dst []byte, style bsonjson.Java, value bson.RawValue) (_ []byte, err error) {
	o.text, err = style.Append(o.text[:0], value)
	return bsonjson.AppendJacksonString(dst, o.text), err
}

func (o *output) reset() {
	clear(o.records)
	*o = output{records: o.records[:0], key: emptied(o.key), value: emptied(o.value), text: emptied(o.text), doc: emptied(o.doc)}
}

func emptied(buffer []byte) []byte {
	if cap(buffer) > maxKeptBytes {
		return nil
	}
	return buffer[:0]
}

// New returns an Encoder, or says why the options make no sense together.
func New(opts Options) (*Encoder, error) {
	layout, err := newLayout(opts)
	if err != nil {
		return nil, err
	}
	topics, err := newTopics(opts.TopicPrefix)
	if err != nil {
		return nil, err
	}
	topics.shared = opts.ShareTopics
	exclusions, err := opts.exclusions()
	if err != nil {
		return nil, err
	}
	return &Encoder{layout: layout, topics: topics, exclusions: excluder{entries: exclusions}, documentKey: opts.DocumentKey}, nil
}

// Topic returns the topic of a collection, or of a database if ns has no collection. If Kafka could
// not tell it from a topic that was given to another name, the error is a *recovery.Fault.
func (enc *Encoder) Topic(ns pipeline.Namespace) (string, error) {
	topic, fault := enc.topics.of(ns)
	if fault != nil {
		return "", fault
	}
	return topic, nil
}

// Encode calls emit for each of the event's records, of which there may be none. A record's bytes
// are valid only during that call, and emit's error is returned as it is. Any other error is a
// *recovery.Fault, and then nothing was emitted. Its cause is BadEvent, or Misconfigured if the options
// are at fault. The event is left unchanged.
func (enc *Encoder) Encode(e *pipeline.Event, emit func(Record) error) error {
	defer enc.release()
	if err := enc.build(e); err != nil {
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
	}
	return nil
}

func (enc *Encoder) build(e *pipeline.Event) error {
	c := &enc.change
	if err := c.read(e); err != nil {
		return err
	}
	if enc.documentKey && e.Op.OnDocument() {
		c.key = asDocument(e.ID)
		if c.key == nil {
			return &recovery.Fault{Cause: recovery.Misconfigured, Err: errNoDocumentKey}
		}
	}
	ns, ok := enc.layout.subject(c)
	excluded := enc.exclusions.of(ns, e.Match)
	if !ok || excluded.whole {
		return nil
	}
	topic, err := enc.Topic(ns)
	if err != nil {
		return err
	}
	if excluded.fields != nil && e.Op.OnDocument() {
		if err := enc.scrubber.scrub(c, excluded.fields); err != nil {
			return err
		}
		if enc.documentKey && !bytes.Equal(c.key, e.ID.Value) {
			return excludedKeyFault(ns)
		}
	}
	return enc.layout.encode(c, topic, &enc.out)
}

var errNoDocumentKey = errors.New("id: document_key needs each change's whole document key, and the source gave only its _id")

// excludedKeyFault does not name the event, whose key holds the excluded value. It is no bad event, because
// parking it would store that value.
func excludedKeyFault(ns pipeline.Namespace) error {
	return &recovery.Fault{
		Cause:  recovery.Misconfigured,
		Err:    fmt.Errorf("exclude_fields covers a part of the shard key of %s, which id: document_key puts into every record's key", ns),
		Remedy: "Take that field out of exclude_fields, or leave id: document_key out",
	}
}

// release lets go of the event, whose slices keep a whole reply of the server alive.
func (enc *Encoder) release() {
	enc.change = change{spare: emptied(enc.change.spare)}
	enc.scrubber.reset()
	enc.out.reset()
}
