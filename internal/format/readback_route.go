package format

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file reads back what routes have published. There a topic can hold several collections, and a key can hold
// several documents.

// Comparable says which differences between a collection and its topic are faults. A route that leaves out some
// operations causes the others by design.
type Comparable struct {
	// Existence says that every document that passes the filter should have a record, and Content that it should be current.
	Existence, Content bool
	// Deletes says that a document which is gone should have had a delete.
	Deletes bool
	// InOrder says that the collection is an event log, of which no single event may be published again.
	InOrder bool
}

// Comparable returns what can be compared in a collection's topic.
func (r *Reader) Comparable(c Collection) Comparable {
	rule := r.encoder.routingOf(c).rule
	isLog, inserts := rule.Sequence != "", rule.publishes(pipeline.OpInsert)
	changes := isLog || (rule.publishes(pipeline.OpUpdate) && rule.publishes(pipeline.OpReplace))
	leavesKeys := rule.readsDocuments() && rule.NoImpliedDeletes
	return Comparable{
		Existence: inserts && (changes || !rule.readsDocuments()), Content: inserts && changes,
		Deletes: r.HasDeletes() && rule.publishes(pipeline.OpDelete) && !leavesKeys && !isLog, InOrder: isLog,
	}
}

// SharesTopic reports whether a collection's route lets other collections into its topic.
func (r *Reader) SharesTopic(c Collection) bool { return r.encoder.routingOf(c).sharesTopic }

// SharesKeys reports whether several documents can have one of the collection's keys, and their records tell them apart.
func (r *Reader) SharesKeys(c Collection) bool {
	routing := r.encoder.routingOf(c)
	return routing.Key != "" || (routing.sharesTopic && routing.keyMember.name == "" && r.NamesCollections())
}

// LabelsRecords reports whether LabelOf finds the collection in each of its records that is not a tombstone.
func (r *Reader) LabelsRecords(c Collection) bool {
	routing := r.encoder.routingOf(c)
	return r.NamesCollections() || routing.Key != "" || routing.keyMember.name != ""
}

// DeletesAreTombstones reports whether a tombstone is all that the format publishes for a delete.
func (r *Reader) DeletesAreTombstones() bool { return r.options.Unwrap == DeletesTombstone }

// Labels returns the texts by which LabelOf may name a collection.
func (r *Reader) Labels(c Collection) []string {
	return []string{c.String(), TopicOf(r.options.TopicPrefix, c.Namespace)}
}

// LabelOf returns the text by which a record names its collection, or "" if it does not. The record is in the topic of c.
func (r *Reader) LabelOf(c Collection, record Record) string {
	if name := documentNameIn(record); name != nil {
		return string(unquoted(memberText(name, "collection")))
	}
	key, _ := withoutSchema(record.Key)
	key, _ = r.plainKey(c, key)
	if member, _ := r.cutKeyMember(c, r.style.format, key); member.name != "" {
		return member.value
	}
	if record.Value == nil {
		return ""
	}
	if found := r.split(c, record); found.namespace.Collection != "" && r.NamesCollections() {
		return found.namespace.String()
	}
	return ""
}

// StoredRecord returns a record with those of its headers that a Reader needs. header returns nil for one that it lacks.
func StoredRecord(key, value []byte, header func(name string) []byte) Record {
	record := Record{Key: key, Value: value}
	if name := header(documentHeader); name != nil {
		record.Headers = []Header{{documentHeader, name}}
	}
	return record
}

func documentNameIn(record Record) []byte {
	if i := slices.IndexFunc(record.Headers, func(h Header) bool { return h.Key == documentHeader }); i >= 0 {
		return record.Headers[i].Value
	}
	return nil
}

// cutKeyMember returns the member that names a collection in a key without its schema, and the key as it would be
// without that member. The member may have had another name when the key was written.
func (r *Reader) cutKeyMember(c Collection, format string, key []byte) (member keyMember, bare []byte) {
	var names, values [][]byte
	eachMember(key, func(name, value []byte) { names, values = append(names, name), append(values, value) })
	if len(names) < 2 {
		return keyMember{}, key
	}
	at := len(names) - 1
	if format == Tidemark {
		at = 0
	}
	member = keyMember{string(names[at]), string(unquoted(values[at]))}
	// An _id or a shard key can have the same form, so the member must have a known name or value.
	known := member.name == r.encoder.routingOf(c).keyMember.name || member.value == c.String() ||
		(member.name == collectionKeyName && bytes.HasPrefix([]byte(member.value), []byte(c.Database+".")))
	switch {
	case member.value == "":
	case format == Debezium:
		return member, key // Only its id is ever read.
	case format == Tidemark && known && len(names) == 2 && string(names[1]) == "id" && isJSONString(values[1]):
		return member, unquoted(values[1])
	case format == MongoKafka && known && member.name != "_id":
		end := bytes.LastIndex(key[:len(key)-len(values[at])], []byte(`"`+member.name+`"`))
		return member, append(bytes.Clone(bytes.TrimRight(key[:end], ", ")), '}')
	}
	return keyMember{}, key
}

// Place says what a record is about. Equal places are the same document under the same key.
type Place struct {
	// Key is equal for the keys that mean the same. Sharded says that the record's key also has a shard key.
	Key     []byte
	Sharded bool
	// Document tells apart the documents that share a key. It is nil if the collection's documents share none, and for a
	// record that is about the key as a whole, such as a tombstone that another program has written.
	Document []byte
}

// PlaceOf returns the place of a record for which Read has returned the state. It invalidates no other result.
func (r *Reader) PlaceOf(c Collection, record Record, state State) Place {
	var place Place
	place.Key, place.Sharded = r.Identity(c, record.Key)
	place.Key = bytes.Clone(place.Key)
	if !r.SharesKeys(c) || state == Foreign || state == OldKey {
		return place
	}
	if name := documentNameIn(record); name != nil || record.Value == nil {
		place.Document = bytes.Clone(name)
		return place
	}
	var id []byte
	if r.encoder.routingOf(c).Key != "" {
		id, _ = bsonjson.AppendKey(nil, r.split(c, record).documentID()) // An unreadable _id matches no document.
	}
	place.Document = appendDocumentName(nil, c.Namespace, string(id))
	return place
}

// PlacesOf returns where the stream publishes a delete for an event, and where it publishes the document. Either is nil
// if it does not. The error says that the document cannot be published. It invalidates the results of RecordOf.
func (r *Reader) PlacesOf(e *pipeline.Event) (deleted, written *Place, err error) {
	c := CollectionOf(e)
	effect, err := r.encoder.routingOf(c).effectOf(e)
	placeUnder := func(key bson.RawValue) *Place {
		if key.IsZero() {
			return nil
		}
		record, keyErr := r.stubRecord(e, key)
		if keyErr != nil {
			err = keyErr
			return nil
		}
		return new(r.PlaceOf(c, record, Whole))
	}
	deleted, written = placeUnder(effect.deleteKey), placeUnder(effect.writeKey)
	return deleted, written, err
}

// stubRecord returns the record that a copy of the event's document would have under a key, if it had only its _id.
func (r *Reader) stubRecord(e *pipeline.Event, key bson.RawValue) (Record, error) {
	stub := pipeline.Event{Op: pipeline.OpCopy, Match: e.Match, Namespace: e.Namespace, ID: e.ID, Key: e.Key, Document: emptyDocument}
	routing := r.encoder.routingOf(CollectionOf(e))
	if routing.Key != "" {
		stub.Document = appendDocumentOf(nil, "_id", e.ID)
	}
	defer r.encoder.release()
	r.record = Record{Key: resetBuffer(r.record.Key), Value: resetBuffer(r.record.Value)}
	err := r.encoder.emitAll(e, r.encoder.encodeChange(&stub, routing, key), r.keepRecord)
	return r.record, err
}

// hasRoutesKey reports whether a live record of a route with a key is keyed by that field. If the record does not show
// the field, it is taken to be; its key then gets a delete once the document is found under another.
func (r *Reader) hasRoutesKey(c Collection, record Record, found recordParts) bool {
	if found.style.unwrapped {
		return documentNameIn(record) != nil
	}
	if found.trustsKey {
		return true
	}
	text := found.documentText(found.document)
	for _, name := range r.encoder.routingOf(c).key {
		text = memberText(text, name)
	}
	value, id := parseValue(text), found.documentID()
	if value.IsZero() || id.IsZero() {
		return true
	}
	actual, _ := r.Identity(c, record.Key)
	actual = bytes.Clone(actual)
	kept := r.record // The caller may be reading the result of RecordOf.
	r.record = Record{}
	expected, err := r.stubRecord(&pipeline.Event{Match: c.Match, Namespace: c.Namespace, ID: id}, value)
	r.record = kept
	identity, _ := r.Identity(c, expected.Key)
	return err != nil || bytes.Equal(identity, actual)
}

// keyedRemoval is Removal for a current record of a route with a key.
func (r *Reader) keyedRemoval(e pipeline.Event, record Record, found recordParts) (records []Record, name string) {
	e.ID = found.documentID()
	text, err := bsonjson.AppendKey(nil, e.ID)
	if err != nil {
		return []Record{{Key: record.Key}}, "(unreadable)"
	}
	e.Key, e.Before = string(text), appendDocumentOf(nil, "_id", e.ID)
	if header := documentNameIn(record); header != nil { // An unwrapped document has lost the type of its _id.
		e.Key = string(unquoted(memberText(header, "id")))
	}
	enc := r.encoder
	defer enc.release()
	if enc.encodeChange(&e, enc.routingOf(CollectionOf(&e)), e.ID) != nil {
		return []Record{{Key: record.Key}}, e.Key
	}
	for _, encoded := range enc.out.records {
		records = append(records, withKey(encoded, record.Key))
	}
	return records, e.Key
}

// withKey returns a lasting copy of an encoder's record, with another key, and no topic or EventID.
func withKey(record Record, key []byte) Record {
	record.Topic, record.Key, record.EventID = "", key, nil
	record.Value, record.Headers = bytes.Clone(record.Value), slices.Clone(record.Headers)
	for i := range record.Headers {
		record.Headers[i].Value = bytes.Clone(record.Headers[i].Value)
	}
	return record
}
