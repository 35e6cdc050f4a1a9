package format

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// State is what a record says about the document that its key identifies.
type State uint8

// The states.
const (
	// Foreign is a record that was not written by a bridge for this collection.
	Foreign State = iota + 1
	// NoDocument is a drop or a rename.
	NoDocument
	// Removed is a delete or a tombstone.
	Removed
	// Whole says that the document exists, and what it holds.
	Whole
	// Partial says only that the document exists, as an update without its document does.
	Partial
	// OldValue says that the document exists. The record is in an earlier format that has the same keys as the current
	// one.
	OldValue
	// OldKey says that the document exists, under a key that the current options cannot produce.
	OldKey
)

// Live reports whether a consumer would conclude that the document exists.
func (s State) Live() bool { return s >= Whole }

// Reading is what a Reader has found in a record.
type Reading struct {
	State State
	// Content is set if the State is Whole. It is equal for records that show the same document.
	Content []byte
	// OtherKey says that the record is Foreign only because its key is not its document's. A route that has since been
	// changed may have written it.
	OtherKey bool
}

// Reader reads back the records that a bridge has published, with its current options or earlier ones, so that they can
// be compared with the documents. A method's result is valid until its next call. A Reader is not safe for concurrent
// use.
type Reader struct {
	options    Options
	style      style
	converters converters
	encoder    *Encoder
	// record holds the last result of RecordOf.
	record Record
}

// NewReader returns a Reader for a bridge with these options.
func NewReader(opts Options) (*Reader, error) {
	opts.ShareTopics = true // The sink detects collisions of topics itself.
	encoder, err := New(opts)
	if err != nil {
		return nil, err
	}
	own, converters := style{format: cmp.Or(opts.Format, Tidemark), unwrapped: opts.Unwrap != ""}, opts.readConverters()
	own.schemas = own.format != Tidemark && converters.key == compat.JSONWithSchemas
	return &Reader{options: opts, style: own, converters: converters, encoder: encoder}, nil
}

// HasDeletes reports whether the format publishes anything for a deleted document.
func (r *Reader) HasDeletes() bool { return r.options.Unwrap != DeletesDrop }

// NamesCollections reports whether the format's records say which collection they are from.
func (r *Reader) NamesCollections() bool { return !r.style.unwrapped && !r.writesStructText() }

// LosesTypes reports whether the format writes values of different types, such as a date and a number, in the same way.
func (r *Reader) LosesTypes() bool { return r.style.format == Debezium && r.style.unwrapped }

// Shapes returns the shapes that the bridge gives to the keys and the values of collections without an outbox.
func (r *Reader) Shapes() (key, value Shape) { return r.options.shapes(false) }

// Topic returns the name of a collection's topic.
func (r *Reader) Topic(c Collection) string { return r.encoder.TopicName(c) }

// Identity returns bytes that are equal for all the keys of one document. A document can have several keys in
// Debezium's envelopes, and in mongo-kafka, which puts the shard key in the key of a change but not in that of a copy.
// The second result reports whether the key has a shard key.
func (r *Reader) Identity(c Collection, key []byte) (identity []byte, sharded bool) {
	if r.style.format == Tidemark {
		return key, false
	}
	text, schemas := withoutSchema(key)
	text, current := r.plainKey(c, text)
	member, text := r.cutKeyMember(c, r.style.format, text)
	if current && schemas == r.style.schemas {
		identity, sharded = r.identityOfValue(c, text)
	}
	if identity == nil {
		return key, false
	}
	return append(append(append(append(identity, 0), member.name...), 0), member.value...), sharded
}

// identityOfValue returns nil if the key's own bytes are its identity. The result starts with a zero byte, which no
// bridge's key does.
func (r *Reader) identityOfValue(c Collection, text []byte) (identity []byte, sharded bool) {
	if r.style.format == Debezium && !r.style.unwrapped {
		return debeziumIdentity(text), false
	}
	if r.style.format != MongoKafka || r.options.DocumentKey || r.encoder.routingOf(c).Key != "" {
		return nil, false
	}
	var id []byte
	eachMember(text, func(name, value []byte) {
		if string(name) == "_id" {
			id = value
		} else {
			sharded = true
		}
	})
	// The tidemark format's key for a document key has the same members, and no space after the colon.
	if id == nil || !bytes.Contains(text, []byte(`"_id": `)) {
		return nil, false
	}
	identity, err := bsonjson.AppendKey([]byte{0}, parseValue(id))
	if err != nil {
		return append([]byte{0}, id...), sharded
	}
	return identity, sharded
}

// debeziumIdentity uses the key's value instead of its text. MongoDB treats 1 and 1.0 as the same _id, and a connector
// that wrote the topic earlier may have spaced its JSON differently.
func debeziumIdentity(text []byte) []byte {
	identity, err := bsonjson.AppendKey([]byte{0}, parseValue(unquoted(memberText(text, "id"))))
	if err != nil {
		return nil
	}
	return identity
}

// BareKeyOf returns the key that a copy of the event's document had before id: document_key was set, if that could be
// mistaken for another document's current key. Otherwise it returns nil. The mistake is possible only in mongo-kafka,
// whose copies then lacked the shard key. It invalidates the results of RecordOf.
func (r *Reader) BareKeyOf(e *pipeline.Event) []byte {
	documentKey := asDocument(e.ID)
	if r.style.format != MongoKafka || !r.options.DocumentKey || !hasShardKey(documentKey) {
		return nil
	}
	idAlone := appendDocumentOf(nil, "_id", field(documentKey, "_id"))
	bare := pipeline.Event{Match: e.Match, Namespace: e.Namespace, ID: documentValue(idAlone), Key: e.Key}
	record, err := r.stubRecord(&bare, bare.ID)
	if err != nil {
		return nil
	}
	return record.Key
}

// RecordOf returns the record of a copied document.
func (r *Reader) RecordOf(e *pipeline.Event) (Record, error) {
	r.record = Record{Key: resetBuffer(r.record.Key), Value: resetBuffer(r.record.Value)}
	err := r.encoder.Encode(e, r.keepRecord)
	return r.record, err
}

// keepRecord copies an encoder's record into r.record, as it would be read back. Of the headers it keeps only documentHeader.
func (r *Reader) keepRecord(record Record) error {
	name := documentNameIn(record)
	var keyErr, valueErr error
	record.Key, keyErr = record.KeyShape.appendAsRead(r.record.Key, record.Key)
	record.Value, valueErr = record.ValueShape.appendAsRead(r.record.Value, record.Value)
	record.Headers = nil
	if name != nil {
		record.Headers = []Header{{documentHeader, bytes.Clone(name)}}
	}
	r.record = record
	return cmp.Or(keyErr, valueErr)
}

// Read says what a record in a collection's topic means.
func (r *Reader) Read(c Collection, record Record) Reading {
	if record.Value == nil {
		return Reading{State: Removed}
	}
	found := r.split(c, record)
	switch {
	case found.state != NoDocument && !found.style.unwrapped && found.namespace != c.Namespace:
		return Reading{State: Foreign}
	case found.state != NoDocument && found.member.name != "" && !slices.Contains(r.Labels(c), found.member.value):
		return Reading{State: Foreign}
	case !found.state.Live():
		return Reading{State: found.state, OtherKey: found.otherKey}
	case !r.hasCurrentKey(c, record, found):
		return Reading{State: OldKey}
	case found.style != r.style:
		return Reading{State: OldValue}
	case r.encoder.routingOf(c).valueShape == ShapeValue && found.document != nil:
		return Reading{State: found.state, Content: sortedMembers(found.document)}
	case r.style.format == Tidemark && bytes.Contains(found.document, escapedDollar):
		// Releases differ in whether they escape the $ of a field that is named like an Extended JSON wrapper.
		return Reading{State: found.state, Content: bytes.ReplaceAll(found.document, escapedDollar, []byte(`"$`))}
	}
	return Reading{State: found.state, Content: found.document}
}

var escapedDollar = []byte(`"\u0024`)

// hasCurrentKey reports whether the current options could have produced a live record's key.
func (r *Reader) hasCurrentKey(c Collection, record Record, found recordParts) bool {
	switch routing := r.encoder.routingOf(c); {
	case found.oldSpelling, !found.style.sameKeys(r.style), found.member != routing.keyMember:
		return false
	case routing.Key != "":
		return r.hasRoutesKey(c, record, found)
	case found.otherKey, documentNameIn(record) != nil:
		return false
	case r.style.format == MongoKafka:
		return !r.showsExcludedField(c, found.key)
	case found.trustsKey:
		return true
	}
	return found.keyedByDocumentKey(r.options.DocumentKey) == r.options.DocumentKey
}

// showsExcludedField reports whether a key of mongo-kafka has a part of the shard key that is excluded.
func (r *Reader) showsExcludedField(c Collection, keyText []byte) bool {
	enc := r.encoder
	routing := enc.routingOf(c)
	if routing.excluded == nil && routing.included == nil {
		return false
	}
	key := asDocument(parseValue(keyText))
	scrubbed := change{event: &pipeline.Event{ID: documentValue(key)}, key: key}
	defer enc.release()
	err := enc.removeFields(&scrubbed, routing.excluded, routing.included)
	_, excludesDocumentKey := errors.AsType[*recovery.Fault](err)
	return (err == nil || excludesDocumentKey) && !bytes.Equal(scrubbed.key, key)
}

// parseValue returns the zero value for text that is not Extended JSON.
func parseValue(text []byte) bson.RawValue {
	data, t, err := extjson.Append(nil, text)
	if err != nil {
		return bson.RawValue{}
	}
	return bson.RawValue{Type: t, Value: data}
}

// Removal returns the records that remove a live record's key from its topic, and a name for its document in messages.
// They are what the format publishes for a delete. A key that the format cannot produce, such as one from an earlier
// format, gets only a tombstone.
//
// The template supplies the delete's collection, walk and times. The records have no Topic.
func (r *Reader) Removal(template pipeline.Event, record Record) (records []Record, name string) {
	e, key := template, record.Key
	e.Op = pipeline.OpDelete
	c := CollectionOf(&e)
	found := r.split(c, record)
	current := r.hasCurrentKey(c, record, found)
	if current && r.encoder.routingOf(c).Key != "" {
		return r.keyedRemoval(e, record, found)
	}
	keyValue := found.keyValue()
	e.ID = keyValue
	var documentKey bson.Raw
	if found.trustsKey && r.style.format == Debezium {
		e.ID = r.trustedID(found)
	} else if found.keyedByDocumentKey(r.options.DocumentKey) {
		documentKey = asDocument(keyValue)
		if !current || !r.options.DocumentKey { // An earlier key may hold an excluded part of the shard key.
			e.ID = field(documentKey, "_id")
		}
	}
	text, err := bsonjson.AppendKey(nil, e.ID)
	if err != nil {
		return []Record{{Key: key}}, "(unreadable)"
	}
	e.Key = string(text)
	if current {
		if records, ok := r.encodeDeleteWithKey(key, documentKey, &e); ok {
			return records, e.Key
		}
	}
	return []Record{{Key: key}}, e.Key
}

// encodeDeleteWithKey encodes a delete, and reports whether its records have the given key. The document key may be
// nil.
func (r *Reader) encodeDeleteWithKey(key []byte, documentKey bson.Raw, e *pipeline.Event) (records []Record, ok bool) {
	enc := r.encoder
	defer enc.release()
	c := &enc.change
	if c.read(e) != nil {
		return nil, false
	}
	if documentKey != nil {
		c.key = documentKey
	}
	c.routing, c.keyValue = enc.routingOf(CollectionOf(e)), e.ID
	if !enc.layout.publishes(c) {
		return nil, true
	}
	enc.layout.encode(c, c.routing.topicName, &enc.out)
	if enc.out.err != nil {
		return nil, false
	}
	enc.completeRecords(0)
	// Debezium's unwrapped key has lost the type of its _id, so encoding it again may give another key. The original
	// key can be used instead, because the delete holds the _id nowhere else.
	for _, record := range enc.out.records {
		if !r.LosesTypes() && !bytes.Equal(record.Key, key) {
			return nil, false
		}
		records = append(records, withKey(record, key))
	}
	return records, true
}
