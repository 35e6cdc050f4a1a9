// Package compat holds the options that make a sink's records match those of a connector with other converters, formatters
// or transforms than its defaults. The Kafka sink and the Watermill sink take the same ones. docs/kafka-formats.md describes them.
package compat

// Converter says how a key or a value is written, as a converter of Kafka Connect does.
type Converter string

// The converters.
const (
	String          Converter = "string"       // StringConverter
	JSON            Converter = "json"         // JsonConverter without schemas
	JSONWithSchemas Converter = "json-schemas" // JsonConverter with schemas.enable
	Avro            Converter = "avro"         // Confluent's AvroConverter, which needs a schema registry
)

// Options tune the formats debezium and mongo-kafka. The zero value changes nothing.
type Options struct {
	// KeyConverter and ValueConverter override the sink's Schemas and Avro. They also apply to an outbox, in any format.
	KeyConverter, ValueConverter Converter

	// SimplifiedJSON spells mongo-kafka's keys and values as its formatter SimplifiedJson does.
	SimplifiedJSON bool
	// InferSchema makes mongo-kafka's value a struct and not text, as output.schema.infer.value does.
	InferSchema bool

	// KeyName names the member of a debezium key that holds the _id. It is id by default.
	KeyName string
	// BareKey makes that member's value the whole key.
	BareKey bool
	// NoContextHeaders omits Debezium's __debezium.context headers.
	NoContextHeaders bool

	// Unwrap is for the debezium format, if the sink unwraps documents.
	Unwrap Unwrap
}

// Unwrap holds the further options of Debezium's ExtractNewDocumentState.
type Unwrap struct {
	// AddFields and AddHeaders list members of the envelope to add to each value and to its headers, such as op or
	// source.ts_ms. An entry may end in a colon and a new name.
	AddFields, AddHeaders []string
	// AddFieldsPrefix and AddHeadersPrefix begin the names of what is added. Nil stands for two underscores.
	AddFieldsPrefix, AddHeadersPrefix *string
	// Flatten moves the fields of nested documents to the top, and joins their names with FlattenDelimiter, which is an
	// underscore by default.
	Flatten          bool
	FlattenDelimiter string
	// ArraysAsDocuments writes each array as a document with the fields _0, _1 and so on.
	ArraysAsDocuments bool
	// RewriteWithID adds the _id to a rewritten delete that has no pre-image.
	RewriteWithID bool
}
