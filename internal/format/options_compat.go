package format

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// This file checks Options.Compat, and gives its part of the fingerprint.

const defaultKeyName = "id"

// SettingError says what is wrong with one of the sink's settings.
type SettingError struct {
	// Keys lead to the setting in the configuration file, from the sink's own mapping.
	Keys []string
	Err  error
}

func (e *SettingError) Error() string { return strings.Join(e.Keys, ".") + " " + e.Err.Error() }
func (e *SettingError) Unwrap() error { return e.Err }

func (o Options) hasOutbox() bool {
	return slices.ContainsFunc(o.Routes, func(r route.Route) bool { return r.Outbox != nil })
}

// checkCompat returns a *SettingError.
func (o Options) checkCompat() error {
	c, unwrap := o.Compat, o.Compat.Unwrap
	only := func(isSet bool, name string) error {
		return errorIf(isSet && o.Format != name, "is only for the format "+name+"; expected that format, or no such setting")
	}
	_, fieldsErr := parseAdded(unwrap.AddFields, unwrap.AddFieldsPrefix)
	_, headersErr := parseAdded(unwrap.AddHeaders, unwrap.AddHeadersPrefix)
	tunesUnwrap := !reflect.ValueOf(unwrap).IsZero()
	for _, setting := range []SettingError{
		{[]string{"schemas"}, errorIf(o.Schemas && o.Avro, "is for JSON, and Avro has its schemas in the registry; expected schemas or encoding: avro")},
		{[]string{"key_converter"}, o.checkConverter(c.KeyConverter)},
		{[]string{"value_converter"}, o.checkConverter(c.ValueConverter)},
		{[]string{"json"}, only(c.SimplifiedJSON, MongoKafka)},
		{[]string{"json"}, errorIf(c.SimplifiedJSON && o.Canonical, "is both simplified and canonical; expected one of the two")},
		{[]string{"infer_schema"}, only(c.InferSchema, MongoKafka)},
		{[]string{"infer_schema"}, errorIf(c.InferSchema && o.converters(compat.String).value == compat.String,
			"makes the value a struct, which StringConverter writes as text that cannot be parsed; expected value_converter: json")},
		{[]string{"context_headers"}, only(c.NoContextHeaders, Debezium)},
		{[]string{"key_name"}, cmp.Or(only(c.KeyName != "" || c.BareKey, Debezium), o.checkKeyName())},
		{[]string{"unwrap"}, errorIf(tunesUnwrap && (o.Format != Debezium || o.Unwrap == ""),
			"has options that only the debezium format has, and only if it unwraps documents; expected only deletes")},
		{[]string{"unwrap", "add_fields"}, fieldsErr},
		{[]string{"unwrap", "add_headers"}, headersErr},
		{[]string{"unwrap", "flatten_delimiter"}, errorIf(unwrap.FlattenDelimiter != "" && !unwrap.Flatten, "is given without flatten; expected flatten: true")},
		{[]string{"unwrap", "flatten_delimiter"}, errorIf(strings.ContainsRune(unwrap.FlattenDelimiter, 0), "has a NUL; expected text")},
		{[]string{"unwrap", "rewrite_with_id"}, errorIf(unwrap.RewriteWithID && o.Unwrap != DeletesRewrite, "is for rewritten deletes; expected deletes: rewrite")},
	} {
		if setting.Err != nil {
			return &setting
		}
	}
	return nil
}

func errorIf(isWrong bool, problem string) error {
	if isWrong {
		return errors.New(problem)
	}
	return nil
}

func (o Options) checkConverter(c compat.Converter) error {
	if c != "" && !slices.Contains(Converters, c) {
		return fmt.Errorf("is %q; expected one of %s", c, Converters)
	}
	return errorIf(c != "" && o.Format != Debezium && o.Format != MongoKafka && !o.hasOutbox(),
		"has no effect in the tidemark format; expected the format debezium or mongo-kafka, or a route with an outbox")
}

func (o Options) checkKeyName() error {
	c := o.Compat
	all, _ := o.rules() // Validate reports the error.
	holdsCollection := func(r *rule) bool { return r.Outbox == nil && r.keysHoldCollection(r.sharedInDatabase) }
	takesName := func(r *rule) bool { return c.KeyName == cmp.Or(r.CollectionKeyName, debeziumCollectionKeyName) }
	return cmp.Or(
		errorIf(c.BareKey && c.KeyName != "", "is given for a bare key; expected a name or false"),
		errorIf(strings.ContainsRune(c.KeyName, 0) || slices.ContainsFunc(all, takesName), "is a name that the key cannot take; expected one such as _id"),
		errorIf(c.BareKey && slices.ContainsFunc(all, holdsCollection),
			"is false, so no key can hold its collection, as those of a route do; expected collection_in_key: false on that route"),
	)
}

// keyName returns the name of the member of Debezium's key, or "" if the key is bare.
func (o Options) keyName() string {
	if o.Compat.BareKey {
		return ""
	}
	return cmp.Or(o.Compat.KeyName, defaultKeyName)
}

// plainConverter returns the converter that the format has if none is set, and it has no schemas.
func (o Options) plainConverter() compat.Converter {
	if o.Format == MongoKafka {
		return compat.String
	}
	return compat.JSON
}

// readsDeltas reports whether an unwrapped record has an update's changed fields added to it.
func (o Options) readsDeltas() bool {
	unwrap := o.Compat.Unwrap
	fields, _ := parseAdded(unwrap.AddFields, unwrap.AddFieldsPrefix)
	headers, _ := parseAdded(unwrap.AddHeaders, unwrap.AddHeadersPrefix)
	return slices.ContainsFunc(slices.Concat(fields, headers), func(m addedMember) bool { return m.path == updatedFieldsMember })
}

// converterWords returns the converters' words for Fingerprint. Converters that Schemas could have chosen give the same.
func (o Options) converterWords() []string {
	plain := o.plainConverter()
	switch c := o.converters(plain); {
	case o.Format != Debezium && o.Format != MongoKafka && o.Avro:
		return []string{"avro"}
	case o.Format != Debezium && o.Format != MongoKafka, c == converters{plain, plain}:
		return nil
	case c == converters{compat.JSONWithSchemas, compat.JSONWithSchemas}:
		return []string{"schemas"}
	default:
		return []string{fmt.Sprintf("converters=%s,%s", c.key, c.value)}
	}
}

// compatWords returns a word for Fingerprint about each of the other options that is not at its default.
func (o Options) compatWords() (words []string) {
	c, unwrap := o.Compat, o.Compat.Unwrap
	add := func(isSet bool, name string, values ...string) {
		if isSet {
			words = append(words, fmt.Sprintf("%s=%x", name, values))
		}
	}
	add(c.SimplifiedJSON, "simplified")
	add(c.InferSchema, "infer_schema")
	add(c.BareKey, "bare_key")
	add(c.KeyName != "" && c.KeyName != defaultKeyName, "key_name", c.KeyName)
	add(c.NoContextHeaders, "no_context_headers")
	add(unwrap.Flatten, "flatten", cmp.Or(unwrap.FlattenDelimiter, defaultFlattenDelimiter))
	add(unwrap.ArraysAsDocuments, "arrays_as_documents")
	add(unwrap.RewriteWithID, "rewrite_with_id")
	fields, _ := parseAdded(unwrap.AddFields, unwrap.AddFieldsPrefix)
	for _, member := range fields {
		add(true, "add_field", member.path, member.name)
	}
	headers, _ := parseAdded(unwrap.AddHeaders, unwrap.AddHeadersPrefix)
	for _, member := range headers {
		add(true, "add_header", member.path, member.name)
	}
	return words
}
