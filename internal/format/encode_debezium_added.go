package format

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file has unwrap's add_fields and add_headers, which publish members of the envelope that unwrapping removes.

const (
	defaultAddedPrefix  = "__"
	updatedFieldsMember = "updateDescription.updatedFields"

	optionalInt32 = `{"type":"int32","optional":true`
	optionalInt64 = `{"type":"int64","optional":true`
	optionalJSON  = optionalString + `,"name":"io.debezium.data.Json","version":1`
	snapshotEnum  = optionalString + `,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":` +
		`"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"}`
)

// envelope is what the members of one change's envelope are read from.
type envelope struct {
	*change
	out *output
	// server is the connector's name, and now its clock in milliseconds.
	server string
	now    int64
}

// envelopeMember is a member that can be added.
type envelopeMember struct {
	schema string
	read   func(envelope) bson.RawValue
}

var envelopeMembers = map[string]envelopeMember{
	"op":     {optionalString, func(e envelope) bson.RawValue { return stringValue([]byte{debeziumOpCodes[e.event.Op]}) }},
	"ts_ms":  {optionalInt64, func(e envelope) bson.RawValue { return int64Value(e.now) }},
	"before": {optionalJSON, func(e envelope) bson.RawValue { return e.jsonOf(debeziumDocumentJSON, e.before) }},
	"after":  {optionalJSON, func(e envelope) bson.RawValue { return e.jsonOf(debeziumDocumentJSON, e.document) }},
	updatedFieldsMember: {optionalJSON, func(e envelope) bson.RawValue {
		return nullUnless(e.event.Op == pipeline.OpUpdate, e.jsonOf(debeziumDeltaJSON, e.delta.Updated))
	}},

	"source.version":    {optionalString, func(envelope) bson.RawValue { return stringValue(DebeziumVersion) }},
	"source.connector":  {optionalString, func(envelope) bson.RawValue { return stringValue("mongodb") }},
	"source.name":       {optionalString, func(e envelope) bson.RawValue { return stringValue(e.server) }},
	"source.db":         {optionalString, func(e envelope) bson.RawValue { return stringValue(e.event.Namespace.Database) }},
	"source.collection": {optionalString, func(e envelope) bson.RawValue { return stringValue(e.event.Namespace.Collection) }},
	"source.ts_ms":      {optionalInt64, func(e envelope) bson.RawValue { return e.timeIn(1) }},
	"source.ts_us":      {optionalInt64, func(e envelope) bson.RawValue { return e.timeIn(1e3) }},
	"source.ts_ns":      {optionalInt64, func(e envelope) bson.RawValue { return e.timeIn(1e6) }},
	"source.wallTime":   {optionalInt64, func(e envelope) bson.RawValue { return nullUnless(!e.isCopy(), e.timeIn(1)) }},
	// The envelope's "false" is only its schema's default, which an added field loses.
	"source.snapshot": {snapshotEnum, func(e envelope) bson.RawValue { return nullUnless(e.isCopy(), stringValue("true")) }},
	"source.ord": {optionalInt32, func(e envelope) bson.RawValue {
		return bson.RawValue{Type: bson.TypeInt32, Value: bsoncore.AppendInt32(nil, ordOf(e.event))}
	}},
	"source.lsid":      {optionalString, func(e envelope) bson.RawValue { return e.jsonOf(debeziumDocumentJSON, e.session) }},
	"source.txnNumber": {optionalInt64, func(e envelope) bson.RawValue { return nullUnless(e.session != nil, int64Value(e.txnNumber)) }},
	"source.sequence":  {optionalString, alwaysNull},

	"transaction.id":                    {optionalString, alwaysNull},
	"transaction.total_order":           {optionalInt64, alwaysNull},
	"transaction.data_collection_order": {optionalInt64, alwaysNull},
}

func alwaysNull(envelope) bson.RawValue { return nullValue }

func nullUnless(isSet bool, value bson.RawValue) bson.RawValue {
	if !isSet {
		return nullValue
	}
	return value
}

func (e envelope) isCopy() bool { return e.event.Op == pipeline.OpCopy }

// timeIn returns the change's time, in units of which a millisecond has the given number.
func (e envelope) timeIn(perMillisecond int64) bson.RawValue {
	return int64Value(e.event.Time.UnixMilli() * perMillisecond)
}

func (e envelope) jsonOf(style bsonjson.Java, doc bson.Raw) bson.RawValue {
	if doc == nil {
		return nullValue
	}
	return stringValue(e.out.check(style.Append(nil, documentValue(doc))))
}

// addedMember is an entry of add_fields or add_headers.
type addedMember struct {
	envelopeMember
	// path is its key in envelopeMembers, and name is what it is published as.
	path, name string
}

// parseAdded reads the entries of add_fields or add_headers as Debezium does. The prefix may be nil.
func parseAdded(entries []string, prefix *string) (added []addedMember, _ error) {
	if prefix == nil {
		prefix = new(defaultAddedPrefix)
	}
	for _, entry := range entries {
		given, rename, renames := strings.Cut(strings.TrimSpace(entry), ":")
		paths := []string{given, "source." + given, "transaction." + given}
		i := slices.IndexFunc(paths, func(path string) bool { return envelopeMembers[path].read != nil })
		if i < 0 || given == "ts_us" || given == "ts_ns" || (renames && rename == "") { // Debezium takes those two for the envelope's own, which it lacks.
			return nil, fmt.Errorf("has %q; expected one of %s, each perhaps with a colon and a new name", entry,
				strings.Join(slices.Sorted(maps.Keys(envelopeMembers)), ", "))
		}
		name := *prefix + cmp.Or(rename, strings.ReplaceAll(given, ".", "_"))
		if strings.ContainsRune(name, 0) || name == deletedField || name == "_id" || slices.ContainsFunc(added, func(m addedMember) bool { return m.name == name }) {
			return nil, fmt.Errorf("gives the name %q, which is taken or invalid; expected a colon and another name after %s", name, given)
		}
		added = append(added, addedMember{envelopeMember: envelopeMembers[paths[i]], path: paths[i], name: name})
	}
	return added, nil
}

// withAddedFields returns a copy of a document that ends in the added fields.
func (d *debezium) withAddedFields(doc bson.Raw, from envelope) bson.Raw {
	extended := slices.Clone(doc[:len(doc)-1])
	for _, member := range d.addedFields {
		if !field(doc, member.name).IsZero() {
			from.out.fail(fmt.Errorf("it has a field %s, which add_fields adds too; choose another add_fields_prefix", member.name))
		}
		extended = appendElement(extended, []byte(member.name), member.read(from))
	}
	return endDocument(extended, 0)
}

// withAddedHeaders returns the headers of a change's record.
func (d *debezium) withAddedHeaders(from envelope) []Header {
	headers := slices.Clip(d.headers)
	for _, member := range d.addedHeaders {
		header, err := headerOf(member.name, member.read(from))
		from.out.fail(err)
		headers = append(headers, header)
	}
	return headers
}

// tombstoneHeaders returns the headers of the tombstone that follows a record with the given ones. In Debezium the two
// records share their headers, and the transform adds the operation for each.
func (d *debezium) tombstoneHeaders(headers []Header) []Header {
	for _, member := range d.addedHeaders {
		if member.path == "op" {
			headers = append(slices.Clip(headers), Header{Key: member.name, Value: []byte("d")})
		}
	}
	return headers
}
