package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/cespare/xxhash/v2"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var (
	errNotObject = errors.New("its value is not a JSON object")
	errUnwrapped = errors.New("it looks unwrapped by Debezium's ExtractNewDocumentState, which loses the op and the " +
		"types of the _id and the fields; read a topic that has the whole envelope")
)

// Decoder turns one partition's records into events. It is not safe for concurrent use.
type Decoder struct {
	// Format is the only format to accept. If it is empty, the format of each record is detected.
	Format string
	// DocumentKey makes an event's ID and Key those of its whole document key. Without it, a record that its
	// producer has keyed by a shard key is an error.
	DocumentKey bool
	// Collection, if it is set, is the one to read from a topic that others may share. A record then changes nothing if its
	// key names another collection.
	Collection pipeline.Namespace
	State      DecoderState

	outer, inner, keyText []byte
	last                  pipeline.Namespace // It is reused, so that its strings are allocated once.
	retainedBytes         int
	err                   error
	// spellingsSeen holds the spellings of the Extended JSON wrappers in the text that was parsed last.
	spellingsSeen extjson.Spellings
	key           recordKey
}

// DecoderState is what a Decoder remembers about earlier records. Checkpoints store it.
type DecoderState struct {
	// Format is the format of the last record. It is needed because a tombstone does not show its format.
	Format string `json:"format,omitempty"`
	// Deleted is the hash of the last record's key, if that record was a delete.
	Deleted uint64 `json:"deleted,omitempty,string"`
	// ByDocumentKey says that the last record appeared to be written with `id: document_key`.
	ByDocumentKey bool `json:"by_document_key,omitempty"`
	// BareIDs says that an earlier unwrapped document had only its _id in its key. It is set only with
	// Decoder.DocumentKey.
	BareIDs bool `json:"bare_ids,omitempty"`
	// Shared says that the key of the last record with a value named its collection. It is set only with Decoder.Collection.
	Shared bool `json:"shared,omitempty"`
	// OtherKey says that the last record that had its _id in its value was keyed by something else.
	OtherKey bool `json:"other_key,omitempty"`
}

// Decoded is a record's event, without its Position, Match and Defect. Its Op is empty if the record
// changes nothing. Its Namespace and its times are zero where the record does not give them.
type Decoded struct {
	pipeline.Event
	// Gone says that the producer looked up an update's document and did not find it. Most records do not distinguish
	// that from no lookup, and then it is false.
	Gone bool
	// Bytes is the memory that the event keeps alive. The event shares no memory with the record.
	Bytes int
}

// Decode reads the next record. Its error never quotes the record's contents.
func (d *Decoder) Decode(key, value []byte, out *Decoded) error {
	*out = Decoded{}
	deleted := d.State.Deleted
	d.State.Deleted, d.retainedBytes, d.err, d.key = 0, 0, nil, recordKey{}
	d.outer, d.inner, d.keyText = resetBuffer(d.outer), resetBuffer(d.inner), resetBuffer(d.keyText)
	if value != nil || deleted == 0 || deleted != xxhash.Sum64(key) { // A tombstone that follows its delete adds nothing.
		d.readRecord(key, value, out)
	}
	if d.err != nil {
		*out = Decoded{}
		return d.err
	}
	if out.Op == pipeline.OpDelete && value != nil {
		d.State.Deleted = xxhash.Sum64(key)
	}
	out.Bytes = d.retainedBytes
	return nil
}

func (d *Decoder) readRecord(key, value []byte, out *Decoded) {
	mayShare, own := d.Collection != (pipeline.Namespace{}), true
	if value != nil {
		d.readValue(key, value, out)
	}
	switch {
	case mayShare && value == nil:
		key, own = d.unshareTombstone(key)
	case mayShare && d.err == nil:
		key, own = d.unshare(key, out)
	}
	if !own {
		*out = Decoded{}
		return
	}
	if value == nil {
		d.readTombstone(key, out) // Its delete was compacted away, or never existed.
	}
	if d.err == nil && out.Op != "" && out.Op.OnDocument() {
		d.completeChange(key, value == nil, out)
	}
}

// fail records the first error of the current record.
func (d *Decoder) fail(err error) { d.err = cmp.Or(d.err, err) }

func (d *Decoder) readValue(key, value []byte, out *Decoded) {
	doc, err := d.parseObject(value, extjson.Either)
	if err != nil {
		d.fail(err)
		return
	}
	seen, found := d.spellingsSeen, detectFormat(doc)
	if found == MongoKafka && d.isUnwrappedDocument(key, doc) {
		found = ""
	}
	switch {
	case found == "":
		d.readUnwrapped(key, value, doc, out)
		return
	case d.Format != "" && found != d.Format:
		d.fail(fmt.Errorf("it is in the format %s, and the source is set to %s", found, d.Format))
		return
	case found == Tidemark:
		if seen&extjson.Legacy != 0 {
			doc = d.reparse(value, extjson.Modern)
		}
		d.readTidemark(d.retain(doc), out)
	case found == Debezium:
		d.readDebezium(key, doc, out)
	default:
		if seen == extjson.Either {
			doc = d.reparseMongoKafka(value, doc)
		}
		d.readMongoKafka(key, d.retain(doc), out)
	}
	if d.err == nil {
		d.State.Format = found
	}
}

// parseObject returns the object in a key or a value, without any wrapper that Kafka Connect's converter has added. The
// result is valid until the next record.
func (d *Decoder) parseObject(text []byte, written extjson.Spellings) (bson.Raw, error) {
	if payload, ok := extjson.Payload(text); ok {
		text = payload
	}
	v, err := d.parse(&d.outer, text, written)
	doc := asDocument(v)
	if first := firstName(doc); (string(first) == "schema" || string(first) == "payload") && field(doc, "_id").Type == 0 {
		v = field(doc, "payload")
	}
	if v.Type == bson.TypeString && bytes.HasPrefix(bsonjson.StringBytes(v), []byte("{")) {
		v, err = d.parse(&d.outer, bsonjson.StringBytes(v), written)
	}
	if doc := asDocument(v); doc != nil {
		return doc, nil
	}
	return nil, cmp.Or(err, errNotObject)
}

func (d *Decoder) parse(buffer *[]byte, text []byte, written extjson.Spellings) (v bson.RawValue, err error) {
	start := len(*buffer)
	*buffer, v.Type, d.spellingsSeen, err = extjson.AppendWithSpellings(*buffer, text, written)
	v.Value = (*buffer)[start:]
	return v, err
}

// detectFormat returns the format of an envelope, or "" if the object is not an envelope.
func detectFormat(doc bson.Raw) string {
	var op, collection, source, operationType, ns, id bool
	for c := bsonjson.Open(doc); c.Next(); {
		switch string(c.Name) {
		case "op":
			op = c.Value.Type == bson.TypeString
		case "collection":
			collection = true
		case "source":
			source = true
		case "operationType":
			operationType = c.Value.Type == bson.TypeString
		case "ns":
			ns = true
		case "_id":
			id = true
		}
	}
	switch {
	case operationType && ns:
		return MongoKafka
	case id || !op: // Only a document has an _id.
		return ""
	case source:
		return Debezium
	case collection:
		return Tidemark
	}
	return ""
}

// completeChange sets the key of a change to a document, and fails the record if it lacks a part that its op requires.
func (d *Decoder) completeChange(key []byte, tombstone bool, out *Decoded) {
	switch out.Op {
	case pipeline.OpUpdate:
		if out.Delta == nil {
			out.Delta = new(pipeline.Delta)
		}
		if out.Delta.Updated == nil {
			out.Delta.Updated = emptyDocument
		}
	case pipeline.OpMoved:
		out.Survivor, out.Document, out.Delta = out.Document, nil, nil
	case pipeline.OpDelete:
		out.Document, out.Delta = nil, nil
	default:
		out.Delta = nil
		if out.Document == nil {
			d.fail(fmt.Errorf("its %s has no document", out.Op))
		}
	}
	if out.ID.Type == 0 {
		d.fail(errors.New("it has no _id"))
		return
	}
	d.formatKey(out.ID)
	if !tombstone {
		d.detectKeying(key)
	}
	d.checkKeyedByID(key, tombstone, out.ID)
	if d.DocumentKey || d.key.whole {
		d.chooseID(tombstone, out)
	}
	out.Key = string(d.keyText)
	d.retainedBytes += len(out.Key)
}

// formatKey writes the text of an id's key to d.keyText.
func (d *Decoder) formatKey(id bson.RawValue) {
	var err error
	d.keyText, err = bsonjson.AppendKey(d.keyText[:0], id)
	if err != nil {
		d.fail(errors.New("its _id is nested too deeply"))
	}
}

func (d *Decoder) retain(data []byte) []byte {
	d.retainedBytes += len(data)
	return bytes.Clone(data)
}

func (d *Decoder) retainValue(v bson.RawValue) bson.RawValue {
	return bson.RawValue{Type: v.Type, Value: d.retain(v.Value)}
}

// Extended JSON has a legacy and a modern spelling for its type wrappers, such as $date. A producer uses only one, so
// an object in the other spelling is a subdocument of the user's. The functions below find out which a record uses.

// reparse parses a value again with the given spellings. It must have been parsed once without an error.
func (d *Decoder) reparse(value []byte, written extjson.Spellings) bson.Raw {
	doc, _ := d.parseObject(value, written)
	return doc
}

// reparseMongoKafka is for an event in which both spellings occur, and parses it in the spelling of its wallTime. A
// copied document has no wallTime, and is returned unchanged.
func (d *Decoder) reparseMongoKafka(value []byte, doc bson.Raw) bson.Raw {
	if field(doc, "wallTime").Type != bson.TypeDateTime {
		return doc
	}
	if legacy := d.reparse(value, extjson.Legacy); field(legacy, "wallTime").Type == bson.TypeDateTime {
		return legacy
	}
	return d.reparse(value, extjson.Modern)
}

// fixedSpellings matches the releases of Debezium that are known to have no setting for their JSON. 3.7 adds one.
var fixedSpellings = regexp.MustCompile(`^3\.[0-6]\.`)

// debeziumText parses a document that an envelope holds as a string. If the release is one of fixedSpellings, only the
// given spelling counts as a wrapper.
func (d *Decoder) debeziumText(envelope bson.Raw, name []byte, text bson.RawValue, written extjson.Spellings) bson.Raw {
	doc := d.quoted(name, text, extjson.Either)
	if d.spellingsSeen&^written == 0 {
		return doc
	}
	version := field(asDocument(field(envelope, "source")), "version")
	if version.Type != bson.TypeString || !fixedSpellings.Match(bsonjson.StringBytes(version)) {
		return doc
	}
	return d.quoted(name, text, written)
}
