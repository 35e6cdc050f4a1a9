package format

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file reads the keys that routes write. A key may name its collection beside the _id, so that collections can share
// a topic. Or it may hold another field in place of the _id, and such a topic cannot be read.

// ErrOtherKey is for a record that is keyed by another field than its _id. When that field changes, the delete under the
// old key and the document under the new one are in different partitions, and a reader could apply the delete last.
var ErrOtherKey = errors.New("it is keyed by something other than its _id, so a document's changes may be in several partitions, in no order")

// sharedKey is a key that has the form of one which names its collection.
type sharedKey struct {
	format string
	member keyMember
	// rest is the key without the member: its text in the tidemark format, and its document in mongo-kafka's.
	rest []byte
}

// names reports whether the key's member stands for a collection. Debezium's has the collection's usual topic.
func (k sharedKey) names(ns pipeline.Namespace) bool {
	if k.format == Debezium {
		return strings.HasSuffix("."+k.member.value, "."+TopicOf("", ns))
	}
	return k.member.value == ns.String()
}

// parseSharedKey reports false unless the key has the form that some format gives it in a shared topic.
func (d *Decoder) parseSharedKey(key []byte) (k sharedKey, ok bool) {
	doc := d.keyObject(key)
	if doc == nil {
		return k, false
	}
	members, _ := doc.Elements() // The parser has written it.
	if len(members) < 2 {
		return k, false
	}
	first, last := members[0], members[len(members)-1]
	member := last
	switch {
	case field(doc, "_id").Type != 0 && last.Key() != "_id":
		k.format, k.rest = MongoKafka, bsoncore.BuildDocument(nil, doc[4:len(doc)-1-len(last)])
	case len(members) == 2 && first.Key() == "id":
		k.format = Debezium
	case len(members) == 2 && last.Key() == "id" && last.Value().Type == bson.TypeString:
		k.format, k.rest, member = Tidemark, bsonjson.StringBytes(last.Value()), first
	default:
		return k, false
	}
	value, _ := member.Value().StringValueOK()
	k.member = keyMember{member.Key(), value}
	return k, strings.Contains(value, ".")
}

// unshareTombstone returns a tombstone's key as it would be in a topic of its own, or false if the tombstone belongs to
// another collection. A document's _id or a shard key can have the form of a shared key, so the record before decides.
func (d *Decoder) unshareTombstone(key []byte) (_ []byte, own bool) {
	k, ok := d.parseSharedKey(key)
	switch {
	case !ok:
		return key, true
	case !k.names(d.Collection):
		isFirst := d.State.Format == "" && (k.format != MongoKafka || k.member.name == collectionKeyName)
		return key, !d.State.Shared && !isFirst
	case k.format == Tidemark:
		return k.rest, true
	case k.format == MongoKafka:
		text, _ := mongoKafkaJSON.Append(nil, documentValue(k.rest)) // It was JSON a moment ago.
		return text, true
	}
	return key, true
}

// unshare is unshareTombstone for a record whose value has been read.
func (d *Decoder) unshare(key []byte, out *Decoded) (_ []byte, own bool) {
	k, ok := d.parseSharedKey(key)
	if d.key.unwrapped { // The value names no collection, but it would have a field of the shard key.
		ok = ok && out.Document.Lookup(strings.Split(k.member.name, ".")...).Type == 0
	} else {
		ok = ok && (k.names(out.Namespace) || k.names(out.To))
	}
	d.State.Shared = ok
	switch {
	case !ok:
		return key, true
	case d.key.unwrapped:
		d.key.doc = k.rest
		return key, k.names(d.Collection)
	case k.format == Tidemark:
		key = k.rest
	}
	return key, out.Namespace == d.Collection || out.To == d.Collection
}

// checkKeyedByID fails a change whose record is keyed by another field. A record that has its _id only in its key is taken
// to be keyed like the one before. d.keyText must hold the key of the _id.
func (d *Decoder) checkKeyedByID(key []byte, tombstone bool, id bson.RawValue) {
	if !tombstone && !d.key.onlyID {
		d.State.OtherKey = len(key) > 0 && !d.key.whole && d.isOtherKey(key, id)
	}
	if d.State.OtherKey {
		d.fail(ErrOtherKey)
	}
}

func (d *Decoder) isOtherKey(key []byte, id bson.RawValue) bool {
	switch d.State.Format {
	case Tidemark: // The value has U+FFFD for the invalid UTF-8 in an _id.
		return !bytes.Equal(key, d.keyText) && !bytes.ContainsRune(d.keyText, utf8.RuneError)
	case Debezium:
		return d.key.id.Type != 0 && !sameKey(d.key.id, id)
	}
	if bytes.Contains(key, []byte(`"_id`)) {
		return false
	}
	// The connector's output.schema.key can put the _id under another name.
	first := bsonjson.Open(d.keyObject(key))
	return first.Next() && !bytes.HasPrefix(first.Name, []byte("documentKey")) && !sameKey(first.Value, id)
}
