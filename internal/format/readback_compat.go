package format

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// This file reads back the records that Options.Compat has changed. It respells their keys and values as the format has
// them by default, which the rest of the Reader understands.

const structOpening = "Struct{"

// readConverters returns the converters whose output a Reader is given. Avro reaches it as text.
func (o Options) readConverters() converters {
	c := o.converters(o.plainConverter())
	if c.value == compat.Avro {
		c.value = o.plainConverter()
	}
	if c.key == compat.Avro {
		c.key = o.plainConverter()
		if o.Compat.BareKey && o.Unwrap == "" {
			c.key = compat.String
		}
	}
	return c
}

// respellsKeys reports whether the options change the members or the syntax of Debezium's key.
func (r *Reader) respellsKeys() bool {
	c := r.options.Compat
	return r.style.format == Debezium && (c.BareKey || r.converters.key == compat.String || (c.KeyName != "" && c.KeyName != defaultKeyName))
}

// plainKey takes a key without its schema. If the options cannot have written that key, it returns it as it is, and false.
func (r *Reader) plainKey(c Collection, key []byte) (plain []byte, current bool) {
	switch {
	case r.respellsKeys():
		plain = r.plainDebeziumKey(r.encoder.routingOf(c).keyMember.name, key)
	case r.style.format == MongoKafka:
		plain = r.plainMongoKafkaKey(key)
	default:
		return key, true
	}
	if plain == nil {
		return key, false
	}
	return plain, true
}

// plainMongoKafkaKey returns nil for a key that the options cannot have written.
func (r *Reader) plainMongoKafkaKey(key []byte) []byte {
	if r.converters.key == compat.JSON {
		key = unquoted(key)
	}
	if !r.options.Canonical && !r.options.Compat.SimplifiedJSON {
		return key
	}
	again, err := newMongoKafka(r.options).style.Append(nil, parseValue(key))
	if err != nil || !bytes.Equal(again, key) {
		return nil
	}
	return key
}

// plainDebeziumKey returns nil for a key that the options cannot have written. An id that was text becomes a string.
func (r *Reader) plainDebeziumKey(memberName string, key []byte) []byte {
	name, isText := r.options.keyName(), r.converters.key == compat.String
	var id, member []byte
	switch {
	case name == "" && r.converters.key == compat.JSON:
		id = key
	case name == "": // The removal of a schema has also removed a string's quotes.
		id = appendConnectString(nil, string(key))
	case isText:
		id, member = cutStructKey(key, name, memberName)
	default:
		id, member = memberText(key, name), memberText(key, memberName)
	}
	if id == nil {
		return nil
	}
	plain := append([]byte(`{"id":`), id...)
	if member != nil {
		plain = append(append(appendConnectString(append(plain, ','), memberName), ':'), member...)
	}
	return append(plain, '}')
}

// cutStructKey returns the members of a key such as Struct{id=7,table=orders} as JSON strings, or nil for those it lacks.
func cutStructKey(key []byte, idName, memberName string) (id, member []byte) {
	text, opens := bytes.CutPrefix(key, []byte(structOpening+idName+"="))
	text, closes := bytes.CutSuffix(text, []byte("}"))
	if !opens || !closes {
		return nil, nil
	}
	separator := []byte("," + memberName + "=")
	if at := bytes.LastIndex(text, separator); at >= 0 && memberName != "" {
		text, member = text[:at], appendConnectString(nil, string(text[at+len(separator):]))
	}
	return appendConnectString(nil, string(text)), member
}

// plainValue returns a value without its schema, its quotes, and the fields that were added to it. Those differ between a
// change and a copy, so they cannot be compared.
func (r *Reader) plainValue(value []byte, keyHadSchema bool) []byte {
	if keyHadSchema || r.converters.value == compat.JSONWithSchemas {
		value, _ = withoutSchema(value)
	}
	if r.style.format == MongoKafka && r.converters.value == compat.JSON && isJSONString(value) {
		return unquoted(value)
	}
	layout, isDebezium := r.encoder.layout.(*debezium)
	if !isDebezium || len(layout.addedFields) == 0 {
		return value
	}
	kept := []byte("{")
	isObject := eachMember(value, func(name, text []byte) {
		if !slices.ContainsFunc(layout.addedFields, func(m addedMember) bool { return m.name == string(name) }) {
			kept = append(append(append(append(appendComma(kept), '"'), name...), `":`...), text...)
		}
	})
	if !isObject {
		return value
	}
	return append(kept, '}')
}

// writesStructText reports whether Debezium's values are text such as Struct{n=7}, which cannot be parsed.
func (r *Reader) writesStructText() bool {
	return r.style.format == Debezium && r.converters.value == compat.String
}

// spellsIDsDifferently reports whether a record's key and its value may spell one _id in ways that cannot be compared.
func (r *Reader) spellsIDsDifferently() bool {
	c := r.options.Compat
	return c.InferSchema || r.writesStructText() || (r.style.unwrapped && (r.respellsKeys() || c.Unwrap.Flatten || c.Unwrap.ArraysAsDocuments))
}

// splitTrustingKey splits a record whose key is taken to be its document's. It takes a plain key and value.
func (r *Reader) splitTrustingKey(c Collection, key, value []byte) recordParts {
	idName := defaultKeyName
	if r.style.format == MongoKafka {
		idName = "_id"
	}
	id := memberText(key, idName)
	isToken := r.style.format == MongoKafka && memberText(id, "_data") != nil
	if (id == nil || isToken) && r.encoder.routingOf(c).Key == "" {
		return splitEnvelope(key, value, false) // It is a drop, or is not in this format.
	}
	found := recordParts{state: Whole, document: value, style: r.style, namespace: c.Namespace}
	var deleted bool
	switch {
	case r.writesStructText():
		found.state, found.document, deleted = Partial, nil, r.isStructTextOfDelete(value)
	case !r.style.unwrapped:
		found = splitEnvelope(key, value, true)
	default:
		deleted = r.options.Unwrap == DeletesRewrite && string(memberText(value, deletedField)) == "true"
	}
	if deleted {
		found.state = Removed
	}
	found.otherKey, found.trustsKey = false, true
	return found
}

// isStructTextOfDelete looks for the last member of its name, since a document's own text comes before it.
func (r *Reader) isStructTextOfDelete(value []byte) bool {
	name, deleted := ",op=", "d,"
	if r.style.unwrapped {
		name, deleted = deletedField+"=", "true"
	}
	at := bytes.LastIndex(value, []byte(name))
	return at >= 0 && bytes.HasPrefix(value[at+len(name):], []byte(deleted)) && (!r.style.unwrapped || r.options.Unwrap == DeletesRewrite)
}

// trustedID returns the ID for a delete of a record in Debezium's format. An unwrapped value spells it better than its key.
func (r *Reader) trustedID(found recordParts) bson.RawValue {
	if id := found.documentID(); !id.IsZero() && !r.options.DocumentKey {
		return id
	}
	return found.keyValue()
}
