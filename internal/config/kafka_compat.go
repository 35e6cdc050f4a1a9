package config

import (
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// This file has the keys of a Kafka sink that match a connector's converters and transforms.

func decodeUnwrap(f field, o *format.Options) {
	if !f.enabled() {
		return
	}
	o.Unwrap = format.DefaultUnwrap(o.Format)
	u := &o.Compat.Unwrap
	prefix := func(to **string) func(field) {
		return func(f field) {
			*to = new("")
			if f.node.Tag != "!!str" || f.node.Value != "" {
				**to, _ = f.text(`text, or "" for none`)
			}
		}
	}
	var arrays string
	f.options(
		optional("deletes", oneOf(&o.Unwrap, format.UnwrapModes...)),
		optional("rewrite_with_id", func(f field) { u.RewriteWithID = f.boolean() }),
		optional("add_fields", func(f field) { u.AddFields = decodeAdded(f) }),
		optional("add_fields_prefix", prefix(&u.AddFieldsPrefix)),
		optional("add_headers", func(f field) { u.AddHeaders = decodeAdded(f) }),
		optional("add_headers_prefix", prefix(&u.AddHeadersPrefix)),
		optional("flatten", func(f field) { u.Flatten = f.boolean() }),
		optional("flatten_delimiter", func(f field) { u.FlattenDelimiter, _ = f.text("text such as _") }),
		optional("arrays", oneOf(&arrays, "array", "document")),
	)
	u.ArraysAsDocuments = arrays == "document"
}

func decodeAdded(f field) (entries []string) {
	const want = "a list of the envelope's members, such as op or source.ts_ms"
	for _, item := range f.list(want, 0) {
		if text, ok := item.text(want); ok {
			entries = append(entries, text)
		}
	}
	return entries
}

// decodeKeyName reads the name of the key's member, or false for a key that is only that member's value.
func decodeKeyName(f field, c *compat.Options) {
	const want = "a name, or false"
	switch text, _ := f.text(want); text {
	case "true":
		f.fail("is true", want)
	case "false":
		c.BareKey = true
	default:
		c.KeyName = text
	}
}

// reportSettingError reports an error about a setting at its line, and returns whether the error is one.
func reportSettingError(sink field, err error) bool {
	invalid, ok := errors.AsType[*format.SettingError](err)
	if !ok {
		return false
	}
	setting := sink
	for _, key := range invalid.Keys {
		setting = setting.lookup(key)
	}
	setting.report(invalid.Err)
	return true
}
