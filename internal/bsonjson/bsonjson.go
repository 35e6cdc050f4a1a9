// Package bsonjson transcodes raw BSON straight to JSON that Postgres's jsonb
// accepts, and spells an _id as a text key.
//
// Every change passes through here, so nothing is decoded to Go values and
// nothing is allocated while the destination has room.
package bsonjson

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Mode selects how JSON spells the BSON types that it lacks.
type Mode uint8

const (
	// Plain is what SQL reads most easily: ObjectIds, dates and binary data
	// are strings, and every finite number is a JSON number with all of its
	// digits. The remaining types are spelt as in Relaxed.
	Plain Mode = iota
	// Relaxed is relaxed Extended JSON v2.
	Relaxed
	// Canonical is canonical Extended JSON v2, which keeps every BSON type.
	Canonical

	// keyMode is Relaxed, changed so that values which MongoDB holds equal
	// have one spelling and no others share it. See AppendKey.
	keyMode
)

// MaxDepth is how deeply documents and arrays may nest. MongoDB stores 180
// levels by default and cannot be configured for more than 1,000.
const MaxDepth = 1024

// AppendDocument appends doc to dst as a JSON object.
//
// Postgres stores neither NUL nor invalid UTF-8, so each such byte of a string
// or a field name becomes U+FFFD, and replaced counts them. Malformed BSON and
// nesting past MaxDepth are errors, after which out holds just what dst held.
func AppendDocument(dst []byte, doc bson.Raw, mode Mode) (out []byte, replaced int, err error) {
	return AppendValue(dst, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, mode)
}

// AppendValue is AppendDocument for a value of any type.
func AppendValue(dst []byte, v bson.RawValue, mode Mode) (out []byte, replaced int, err error) {
	return appendWith(encoder{mode: mode}, dst, v)
}

// AppendJSONB is AppendValue for a value that Postgres will read as jsonb. It writes fields in the order
// in which Postgres keeps them, which makes the same jsonb and spares the server a sort of each object.
func AppendJSONB(dst []byte, v bson.RawValue, mode Mode) (out []byte, replaced int, err error) {
	return appendWith(encoder{mode: mode, jsonb: true}, dst, v)
}

func appendWith(e encoder, dst []byte, v bson.RawValue) (out []byte, replaced int, err error) {
	if e.mode > Canonical {
		return dst, 0, fmt.Errorf("unknown JSON mode %d", e.mode)
	}
	if err := checkValue(v.Type, v.Value); err != nil {
		return dst, 0, err
	}
	out, err = e.value(dst, v.Type, v.Value)
	if err != nil {
		return dst, 0, err
	}
	return out, e.replaced, nil
}
