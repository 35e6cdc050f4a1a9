package bsonjson

import "go.mongodb.org/mongo-driver/v2/bson"

// AppendExtended appends a value as canonical or relaxed Extended JSON, for readers other than Postgres. Unlike
// AppendDocument it keeps a NUL, as \u0000.
//
// If a field is named like a wrapper, such as $date, its $ is written as \u0024. That is equivalent JSON, and it lets
// package extjson tell the subdocument from the wrapper.
func AppendExtended(dst []byte, v bson.RawValue, canonical bool) ([]byte, error) {
	e := encoder{mode: Relaxed, keepNUL: true, escapeWrapperNames: true}
	if canonical {
		e.mode = Canonical
	}
	out, _, err := appendWith(e, dst, v)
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

// AppendString appends s as a JSON string, with U+FFFD for each byte of invalid UTF-8.
func AppendString(dst, s []byte) []byte {
	e := encoder{mode: Relaxed, keepNUL: true}
	return e.quote(dst, s)
}
