package format

import (
	"bytes"
	"encoding/json"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// style holds the options that affect a record's structure.
type style struct {
	format             string
	schemas, unwrapped bool
}

// sameKeys reports whether two styles give a document the same key.
func (s style) sameKeys(other style) bool {
	return s.format == other.format && s.schemas == other.schemas && (s.unwrapped == other.unwrapped || s.format == MongoKafka)
}

// recordParts holds the parts of a record in any format. Its slices are JSON text.
type recordParts struct {
	state     State
	style     style
	namespace pipeline.Namespace
	// key is the record's key without its schema, and without the member that names its collection.
	key    []byte
	member keyMember
	// otherKey says that an envelope's key is not its document's.
	otherKey bool
	// oldSpelling says that the current options do not spell keys so. trustsKey says that the key could not be compared
	// with the value.
	oldSpelling, trustsKey bool
	document, before       []byte
	// documentKey is set for an envelope of the tidemark or the mongo-kafka format.
	documentKey []byte
}

func (r *Reader) split(c Collection, record Record) recordParts {
	key, value := record.Key, record.Value
	bareKey, schemas := withoutSchema(key)
	bareKey, current := r.plainKey(c, bareKey)
	value = r.plainValue(value, schemas)
	// A document can look like an envelope, so the current format is tried first.
	keyedByField := r.encoder.routingOf(c).Key != ""
	envelope := func(key, value []byte) recordParts { return splitEnvelope(key, value, keyedByField) }
	first, second := envelope, r.splitUnwrapped
	switch {
	case current && r.spellsIDsDifferently():
		first = func(key, value []byte) recordParts { return r.splitTrustingKey(c, key, value) }
	case documentNameIn(record) != nil:
		first = r.splitNamed
	case r.style.unwrapped:
		first, second = second, first
	}
	found := first(bareKey, value)
	if found.state == Foreign {
		if other := second(bareKey, value); other.state != Foreign || !found.otherKey {
			found = other
		}
	}
	found.key, found.style.schemas, found.oldSpelling = bareKey, schemas, !current
	if found.style.format == Tidemark { // This format has no schemas, but an _id can look like a schema wrapper.
		found.key, found.style.schemas = key, false
	}
	if found.style.format != Tidemark || !found.isKeyedByIDAlone() {
		found.member, found.key = r.cutKeyMember(c, found.style.format, found.key)
	}
	return found
}

// isKeyedByIDAlone reports whether an envelope of the tidemark format has an _id that is a document as its key.
func (p recordParts) isKeyedByIDAlone() bool {
	if !bytes.HasPrefix(p.key, []byte("{")) {
		return false
	}
	key, err := bsonjson.AppendKey(nil, p.documentID())
	return err == nil && bytes.Equal(key, p.key)
}

// splitNamed splits a record that has documentHeader, and so is an unwrapped one of a route with a key.
func (r *Reader) splitNamed(_, value []byte) recordParts {
	found := recordParts{state: Whole, document: value, style: style{format: r.style.format, unwrapped: true}}
	if r.options.Unwrap == DeletesRewrite && string(memberText(value, deletedField)) == "true" {
		found.state = Removed
	}
	return found
}

// documentText returns the JSON of one of the record's documents, which Debezium's envelope has inside a string.
func (p recordParts) documentText(document []byte) []byte {
	if p.style.format == Debezium && !p.style.unwrapped {
		return unquoted(document)
	}
	return document
}

// documentID returns the _id that the record's value shows, or the zero value.
func (p recordParts) documentID() bson.RawValue {
	for _, text := range [][]byte{p.documentKey, p.document, p.before} {
		if id := memberText(p.documentText(text), "_id"); id != nil {
			return parseValue(id)
		}
	}
	return bson.RawValue{}
}

// splitEnvelope finds a live record Foreign if its key is not its document's, unless anyKey is set.
func splitEnvelope(key, value []byte, anyKey bool) (found recordParts) {
	var op, operationType, id, source, ns, database, collection []byte
	isObject := eachMember(value, func(name, text []byte) {
		switch string(name) {
		case "op":
			op = text
		case "operationType":
			operationType = text
		case "_id":
			id = text
		case "source":
			source = text
		case "ns":
			ns = text
		case "database":
			database = text
		case "collection":
			collection = text
		case "key", "documentKey":
			found.documentKey = text
		case "document", "after", "fullDocument":
			found.document = text
		case "before":
			found.before = text
		}
	})
	switch {
	case isObject && operationType != nil && ns != nil:
		found.style.format, op, database, collection = MongoKafka, operationType, memberText(ns, "db"), memberText(ns, "coll")
	case !isObject || id != nil: // In the other formats, only an unwrapped document has an _id.
		return recordParts{state: Foreign}
	case source != nil:
		found.style.format, database, collection = Debezium, memberText(source, "db"), memberText(source, "collection")
	default:
		found.style.format = Tidemark
	}
	found.namespace = pipeline.Namespace{Database: string(unquoted(database)), Collection: string(unquoted(collection))}
	switch string(unquoted(op)) {
	case "delete", "d":
		found.state = Removed
	case "drop", "rename", "dropDatabase":
		found.state = NoDocument
	case "copy", "insert", "update", "replace", "moved", "r", "c", "u":
		found.state = Whole
		if found.document == nil || string(found.document) == "null" {
			found.state, found.document = Partial, nil
		}
	default:
		found.state = Foreign
	}
	found.otherKey = found.state.Live() && !found.isKeyedByDocument(key)
	if found.otherKey && !anyKey {
		found.state = Foreign
	}
	return found
}

// isKeyedByDocument reports whether an envelope's key identifies its document, as a bridge's key does. A connector can
// be set to write other keys, such as resume tokens. Such a key matches no document, but that does not mean that a
// document was deleted.
func (p recordParts) isKeyedByDocument(key []byte) bool {
	switch p.style.format {
	case MongoKafka:
		keyed, own := memberText(key, "_id"), memberText(p.documentKey, "_id")
		return keyed != nil && (bytes.Equal(keyed, own) || sameKey(parseValue(keyed), parseValue(own)))
	case Debezium:
		return isJSONString(memberText(key, "id"))
	}
	return true
}

// splitUnwrapped recognises an unwrapped record by its key, which repeats the value's _id.
func (r *Reader) splitUnwrapped(key, value []byte) recordParts {
	var id []byte
	var deleted, hasOperation bool
	eachMember(value, func(name, text []byte) {
		switch string(name) {
		case "_id":
			id = text
		case deletedField:
			deleted = string(text) == "true"
		case "operationType":
			hasOperation = true
		}
	})
	debeziumID := memberText(key, "id")
	// Unless deletes are rewritten, __deleted is a field of the document like any other.
	ownField := id != nil && r.style.format == Debezium && r.style.unwrapped && r.options.Unwrap != DeletesRewrite
	found := recordParts{state: Whole, document: value, style: style{format: Debezium, unwrapped: true}}
	switch {
	case debeziumID != nil && deleted && !ownField:
		found.state = Removed
	case id == nil:
		found.state = Foreign
	case hasOperation && (memberText(id, "_data") != nil || memberText(id, "copyingData") != nil):
		found.state = Foreign // It is a change event of MongoDB's connector, keyed by its resume token.
	case bytes.Equal(memberText(key, "_id"), id):
		found.style.format = MongoKafka
	case !bytes.Equal(debeziumID, id) && !bytes.Equal(memberText(debeziumID, "_id"), id):
		found.state = Foreign
	}
	return found
}

// keyValue returns the _id or the document key that the record is keyed by. A number may have been of another type.
func (p recordParts) keyValue() bson.RawValue {
	switch {
	case p.style.format == MongoKafka:
		return parseValue(p.key)
	case p.style.format == Debezium && p.style.unwrapped:
		return parseValue(memberText(p.key, "id"))
	case p.style.format == Debezium:
		return parseValue(unquoted(memberText(p.key, "id")))
	case p.keyedByDocumentKey(false):
		return parseValue(p.documentKey)
	}
	return parseValue(memberText(p.documentKey, "_id"))
}

// keyedByDocumentKey reports whether a live record's key holds a document key instead of an _id. An _id can itself be a
// document with an _id. If the record does not show which it is, the result is ifAmbiguous.
func (p recordParts) keyedByDocumentKey(ifAmbiguous bool) bool {
	switch p.style.format {
	case MongoKafka:
		return true
	case Tidemark:
		if !bytes.HasPrefix(p.key, []byte("{")) {
			return false
		}
		key, err := bsonjson.AppendKey(nil, parseValue(p.documentKey))
		if err != nil {
			return ifAmbiguous
		}
		return bytes.Equal(key, p.key)
	}
	id := memberText(p.key, "id")
	if p.style.unwrapped {
		return !bytes.Equal(id, memberText(p.document, "_id"))
	}
	id = unquoted(id)
	if memberText(id, "_id") == nil {
		return false
	}
	own := parseValue(memberText(unquoted(p.document), "_id"))
	if own.Type == 0 {
		return ifAmbiguous
	}
	return !own.Equal(parseValue(id))
}

// The functions below split JSON text without interpreting its values, so that documents are compared exactly as they
// were written. That also works for mongo-kafka's bare NaN, and for fields that only look like Extended JSON.

// eachMember calls visit with the name and the text of each member of an object. It reports whether the text is an
// object.
func eachMember(text []byte, visit func(name, value []byte)) bool {
	text = bytes.TrimSpace(text)
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return false
	}
	for rest := bytes.TrimSpace(text[1 : len(text)-1]); len(rest) > 0; {
		var name, value []byte
		name, rest = cutOutside(rest, ':')
		value, rest = cutOutside(rest, ',')
		if len(name) < 2 || name[0] != '"' || len(value) == 0 {
			return false
		}
		visit(name[1:len(name)-1], value)
	}
	return true
}

// cutOutside cuts text at the first separator that is outside all strings, objects and arrays.
func cutOutside(text []byte, separator byte) (before, after []byte) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == separator && depth == 0:
			return bytes.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return bytes.TrimSpace(text), nil
}

// memberText returns the text of an object's member, or nil if there is no such object or member.
func memberText(object []byte, name string) (text []byte) {
	eachMember(object, func(candidate, value []byte) {
		if string(candidate) == name {
			text = value
		}
	})
	return text
}

func isJSONString(text []byte) bool { return len(text) >= 2 && text[0] == '"' }

// unquoted returns the contents of a JSON string, or nil if the text is not a string.
func unquoted(text []byte) []byte {
	if !isJSONString(text) {
		return nil
	}
	if bytes.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1]
	}
	var s string
	if json.Unmarshal(text, &s) != nil {
		return nil
	}
	return []byte(s)
}

// withoutSchema removes JsonConverter's schema wrapper from a key or a value, and reports whether there was one.
func withoutSchema(text []byte) (_ []byte, hadSchema bool) {
	payload, ok := extjson.Payload(text)
	switch {
	case !ok:
		return text, false
	case isJSONString(payload):
		return unquoted(payload), true
	}
	return payload, true
}
