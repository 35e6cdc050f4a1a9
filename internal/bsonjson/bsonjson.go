// Package bsonjson converts raw BSON directly to JSON, and an _id to a text key. AppendJSONB writes JSON for Postgres,
// AppendExtended writes Extended JSON for Kafka, and Java writes the JSON of MongoDB's Java driver. Cursor and Walk
// iterate over raw BSON.
//
// Every change passes through this package, so it decodes nothing to Go values, and allocates nothing while the
// destination has room.
package bsonjson

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Mode selects how to represent the BSON types that JSON lacks.
type Mode uint8

const (
	// Plain is the easiest to query in SQL. ObjectIds, dates and binary data are strings, and every finite number is a
	// JSON number with all of its digits. The remaining types are written as in Relaxed.
	Plain Mode = iota
	// Relaxed is relaxed Extended JSON v2.
	Relaxed
	// Canonical is canonical Extended JSON v2, which keeps every BSON type.
	Canonical

	// keyMode is a variant of Relaxed in which two values have the same text exactly when MongoDB considers them equal.
	// See AppendKey.
	keyMode
)

// MaxDepth is how deeply documents and arrays may nest. MongoDB stores 180
// levels by default and cannot be configured for more than 1,000.
const MaxDepth = 1024

// AppendDocument appends doc to dst as a JSON object.
//
// Postgres stores neither NUL nor invalid UTF-8, so each such byte in a string or a field name becomes U+FFFD, and
// replaced counts them. Malformed BSON and nesting beyond MaxDepth are errors, and dst is then returned unchanged.
func AppendDocument(dst []byte, doc bson.Raw, mode Mode) (out []byte, replaced int, err error) {
	return appendWith(&encoder{mode: mode}, dst, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc})
}

// AppendJSONB is like AppendDocument, for a value of any type that Postgres will read as jsonb. It writes fields in the
// order in which Postgres stores them. The resulting jsonb is the same, and the server need not sort each object.
// In Plain, binary subtype 3 is written as a UUID if legacyUUID gives its byte order.
//
// The output is incomplete if overflow has dropped any of it, and it is an error if overflow is exceeded.
func AppendJSONB(dst []byte, v bson.RawValue, mode Mode, legacyUUID UUIDOrder, overflow *Overflow) (out []byte, replaced int, err error) {
	e := encoder{mode: mode, legacyUUID: legacyUUID, jsonb: true, overflow: *overflow}
	out, replaced, err = appendWith(&e, dst, v)
	*overflow = e.overflow
	return out, replaced, err
}

func appendWith(e *encoder, dst []byte, v bson.RawValue) (out []byte, replaced int, err error) {
	if e.mode > Canonical {
		return dst, 0, fmt.Errorf("unknown JSON mode %d", e.mode)
	}
	if err := Check(v); err != nil {
		return dst, 0, err
	}
	e.start = len(dst)
	out, err = e.value(dst, v.Type, v.Value)
	if e.overflow.Exceeded() {
		err = errOverflow
	}
	if err != nil {
		return dst, 0, err
	}
	return out, e.replaced, nil
}

// AppendExtended appends a value as canonical or relaxed Extended JSON, for readers other than Postgres. Unlike
// AppendDocument it keeps a NUL, as \u0000.
//
// If a field is named like a wrapper, such as $date, its $ is written as \u0024. That is equivalent JSON, and it lets
// package extjson tell the subdocument from the wrapper. It returns ErrTooLong if dst would grow beyond MaxTextSize.
func AppendExtended(dst []byte, v bson.RawValue, canonical bool) ([]byte, error) {
	e := encoder{mode: Relaxed, keepNUL: true, escapeWrapperNames: true, overflow: Overflow{Room: MaxTextSize}}
	if canonical {
		e.mode = Canonical
	}
	out, _, err := appendWith(&e, dst, v)
	if e.overflow.Exceeded() || len(out) > MaxTextSize {
		return dst, ErrTooLong
	}
	return out, err
}

// isWrapperName reports whether a wrapper of modern or legacy Extended JSON can start with the name.
func isWrapperName(name []byte) bool {
	switch string(name) {
	case "$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal", "$binary", "$type", "$timestamp",
		"$regularExpression", "$regex", "$options", "$symbol", "$code", "$scope", "$dbPointer", "$undefined", "$minKey", "$maxKey":
		return true
	}
	return false
}
