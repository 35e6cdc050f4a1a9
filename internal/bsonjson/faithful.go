package bsonjson

import "go.mongodb.org/mongo-driver/v2/bson"

// AppendExtended is AppendValue for readers other than Postgres: a NUL is kept, as \u0000.
// The mode is Canonical if canonical is set, and otherwise Relaxed.
//
// A field that is named like a wrapper, such as $date, has its $ written as \u0024. That is the same JSON,
// and lets package extjson tell the subdocument from the wrapper.
func AppendExtended(dst []byte, v bson.RawValue, canonical bool) ([]byte, error) {
	e := encoder{mode: Relaxed, keepNUL: true, readBack: true}
	if canonical {
		e.mode = Canonical
	}
	out, _, err := appendWith(e, dst, v)
	return out, err
}

// namesWrapper reports whether a wrapper of Extended JSON, in any spelling, can start with the name.
func namesWrapper(name []byte) bool {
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
