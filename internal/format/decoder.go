package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var (
	errNoObject  = errors.New("its value is no JSON object")
	errUnwrapped = errors.New("it looks unwrapped by Debezium's ExtractNewDocumentState, which loses the op and the " +
		"types of the _id and the fields; read a topic that has the whole envelope")
)

// Decoder turns one partition's records into events. It is not safe for concurrent use.
type Decoder struct {
	// Format is the only one to accept. If it is empty, each record's is recognised.
	Format string
	// DocumentKey makes an event's ID and Key those of its whole document key. Without it, a record that its
	// producer has keyed by a shard key is an error.
	DocumentKey bool
	Trail       Trail

	outer, inner, text []byte
	last               pipeline.Namespace // so that its strings are made once
	kept               int
	err                error
	// met are the spellings of the wrappers in what was last parsed.
	met extjson.Spellings
	key recordKey
}

// Trail is what a Decoder needs to know of the records before the next. Checkpoints store it.
type Trail struct {
	// Format is that of the last record. A tombstone has none of its own.
	Format string `json:"format,omitempty"`
	// Deleted is the hash of the last record's key, if that record was a delete.
	Deleted uint64 `json:"deleted,omitempty,string"`
	// ByDocumentKey says that the last record was written under `id: document_key`, as far as it showed.
	ByDocumentKey bool `json:"by_document_key,omitempty"`
	// BareIDs says that an unwrapped document has had only its _id in its key. It is kept only for Decoder.DocumentKey.
	BareIDs bool `json:"bare_ids,omitempty"`
}

// Decoded is a record's event, without its Position, Match and Defect. Its Op is empty if the record
// changes nothing. Its Namespace and its times are zero where the record does not give them.
type Decoded struct {
	pipeline.Event
	// Gone says that an update's document was looked up in vain. Most records cannot tell that from no lookup.
	Gone bool
	// Bytes is the memory that the event keeps alive. It shares none with the record.
	Bytes int
}

// Decode reads the next record. Its error shows nothing of the record's contents.
func (d *Decoder) Decode(key, value []byte, out *Decoded) error {
	*out = Decoded{}
	deleted := d.Trail.Deleted
	d.Trail.Deleted, d.kept, d.err, d.key = 0, 0, nil, recordKey{}
	d.outer, d.inner, d.text = emptied(d.outer), emptied(d.inner), emptied(d.text)
	switch {
	case value != nil:
		d.readValue(key, value, out)
	case deleted == 0 || deleted != xxhash.Sum64(key):
		d.readTombstone(key, out) // compaction has taken its delete, or it never had one
	}
	if d.err == nil && out.Op != "" && out.Op.OnDocument() {
		d.finish(key, value == nil, out)
	}
	if d.err != nil {
		*out = Decoded{}
		return d.err
	}
	if out.Op == pipeline.OpDelete && value != nil {
		d.Trail.Deleted = xxhash.Sum64(key)
	}
	out.Bytes = d.kept
	return nil
}

func (d *Decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *Decoder) readValue(key, value []byte, out *Decoded) {
	doc, err := d.open(value, extjson.Either)
	if err != nil {
		d.fail(err)
		return
	}
	met, found := d.met, recognise(doc)
	if found == MongoKafka && d.isBareDocument(key, doc) {
		found = ""
	}
	switch {
	case found == "":
		d.readBare(key, value, doc, out)
		return
	case d.Format != "" && found != d.Format:
		d.fail(fmt.Errorf("it is in the format %s, and the source is set to %s", found, d.Format))
		return
	case found == Tidemark:
		if met&extjson.Legacy != 0 {
			doc = d.reopen(value, extjson.Modern)
		}
		d.readTidemark(d.keep(doc), out)
	case found == Debezium:
		d.readDebezium(key, doc, out)
	default:
		if met == extjson.Either {
			doc = d.inFormattersSpelling(value, doc)
		}
		d.readMongoKafka(key, d.keep(doc), out)
	}
	if d.err == nil {
		d.Trail.Format = found
	}
}

// open returns the object in a key or a value, out of whatever Kafka Connect's converter has put around it.
// It is valid until the next record.
func (d *Decoder) open(text []byte, written extjson.Spellings) (bson.Raw, error) {
	if payload, ok := extjson.Payload(text); ok {
		text = payload
	}
	v, err := d.parse(&d.outer, text, written)
	if doc := asDocument(v); doc != nil {
		if first := firstName(doc); (string(first) == "schema" || string(first) == "payload") && field(doc, "_id").Type == 0 {
			v = field(doc, "payload")
		}
	}
	if v.Type == bson.TypeString && bytes.HasPrefix(bsonjson.StringBytes(v), []byte("{")) {
		v, err = d.parse(&d.outer, bsonjson.StringBytes(v), written)
	}
	if doc := asDocument(v); doc != nil {
		return doc, nil
	}
	return nil, cmp.Or(err, errNoObject)
}

func firstName(doc bson.Raw) []byte {
	name, _, _ := bytes.Cut(doc[5:], []byte{0})
	return name
}

func (d *Decoder) parse(buffer *[]byte, text []byte, written extjson.Spellings) (v bson.RawValue, err error) {
	start := len(*buffer)
	*buffer, v.Type, d.met, err = extjson.AppendSpelt(*buffer, text, written)
	v.Value = (*buffer)[start:]
	return v, err
}

// recognise returns "" for an object that is no format's envelope.
func recognise(doc bson.Raw) string {
	var op, collection, source, operationType, ns, id bool
	_ = bsonjson.Walk(doc, func(name []byte, v bson.RawValue) error { // the parser has made it
		switch string(name) {
		case "op":
			op = v.Type == bson.TypeString
		case "collection":
			collection = true
		case "source":
			source = true
		case "operationType":
			operationType = v.Type == bson.TypeString
		case "ns":
			ns = true
		case "_id":
			id = true
		}
		return nil
	})
	switch {
	case operationType && ns:
		return MongoKafka
	case id || !op: // only a document has an _id
		return ""
	case source:
		return Debezium
	case collection:
		return Tidemark
	}
	return ""
}

// finish gives a change to a document its key, and refuses one that lacks what its op must have.
func (d *Decoder) finish(key []byte, tombstone bool, out *Decoded) {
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
	d.spell(out.ID)
	if !tombstone {
		d.noteKeying(key)
	}
	if d.DocumentKey || d.key.whole {
		d.chooseID(tombstone, out)
	}
	out.Key = string(d.text)
	d.kept += len(out.Key)
}

// spell puts an id's key into d.text.
func (d *Decoder) spell(id bson.RawValue) {
	var err error
	d.text, err = bsonjson.AppendKey(d.text[:0], id)
	if err != nil {
		d.fail(errors.New("its _id is nested too deeply"))
	}
}

func (d *Decoder) keep(data []byte) []byte {
	d.kept += len(data)
	return bytes.Clone(data)
}

func (d *Decoder) keepValue(v bson.RawValue) bson.RawValue {
	return bson.RawValue{Type: v.Type, Value: d.keep(v.Value)}
}
