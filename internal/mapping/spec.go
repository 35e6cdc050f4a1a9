// Package mapping turns a raw BSON document into table rows in Postgres's binary form.
//
// Every change passes through here, so nothing is decoded to Go values, and ordinary values need no
// allocation while the destination has room. docs/tables.md has the rules.
package mapping

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Spec says how documents become rows. The zero Spec gives id text and doc jsonb.
type Spec struct {
	ID       IDKind
	JSON     JSONMode
	Where    bson.Raw // a MongoDB filter; without one every document has a row
	Columns  []Column // without any there is one, doc, which holds the whole document
	Children []Child
	MaskKey  []byte // the key of each MaskSHA256
}

// Column is one value of a document, or of an array's element in a Child.
type Column struct {
	Name string
	// Path is dotted. "" is the field called Name, dots and all, and "." the whole document or element.
	Path string
	Type Type
	Mask Mask
	// Round lets a value lose the digits, or the spaces at its end, that the column cannot hold. It only turns
	// refusals into rows, so it is no part of the Fingerprint.
	Round bool
}

// Child is a table with a row for each element of the array at Path.
type Child struct {
	Schema, Table string
	Path          string   // "" is the field called Table
	Columns       []Column // without any there is one, doc, which holds the whole element
}

// IDKind is the type of a table's id. The zero value means IDAny.
type IDKind string

// IDAny takes every _id, and IDDocumentKey every document key, which it spells as IDAny spells a document.
// Each of the others takes one type of _id, and gives its natural column.
const (
	IDDocumentKey IDKind = "document_key"
	IDAny         IDKind = "any"
	IDObjectID    IDKind = "objectid"
	IDString      IDKind = "string"
	IDBigint      IDKind = "bigint"
	IDUUID        IDKind = "uuid"
)

// JSONMode is how jsonb spells BSON values. The zero value means JSONPlain.
type JSONMode string

// The modes are those of package bsonjson.
const (
	JSONPlain     JSONMode = "plain"
	JSONRelaxed   JSONMode = "relaxed"
	JSONCanonical JSONMode = "canonical"
)

// Mask is what a column holds in place of its value. The zero value leaves the value as it is.
type Mask string

// Each mask gives 64 hex digits, of the value's text.
const (
	MaskSHA256        Mask = "sha256"         // its HMAC under Spec.MaskKey
	MaskUnkeyedSHA256 Mask = "unkeyed_sha256" // its plain SHA-256
)

// ErrNoMaskKey is in Compile's refusal of a MaskSHA256 that has no key.
var ErrNoMaskKey = errors.New("sha256 needs a key, because a value can be guessed from its plain digest")

// parseIDKind reads an id kind in any letter case.
func parseIDKind(s string) (IDKind, error) {
	return parseWord(s, "id kind", IDAny, IDObjectID, IDString, IDBigint, IDUUID, IDDocumentKey)
}

// parseJSONMode reads a JSON mode in any letter case.
func parseJSONMode(s string) (JSONMode, error) {
	return parseWord(s, "JSON mode", JSONPlain, JSONRelaxed, JSONCanonical)
}

// parseMask reads a mask in any letter case.
func parseMask(s string) (Mask, error) { return parseWord(s, "mask", MaskSHA256, MaskUnkeyedSHA256) }

func parseWord[W ~string](s, what string, words ...W) (W, error) {
	known := make([]string, len(words))
	for i, word := range words {
		if strings.EqualFold(s, string(word)) {
			return word, nil
		}
		known[i] = string(word)
	}
	return "", fmt.Errorf("%q is no %s; expected %s", s, what, strings.Join(known, ", "))
}

const maxNameBytes = 63 // Postgres cuts a longer name without a word

// CheckName reports why Postgres could not keep a schema's, table's or column's name as it is.
func CheckName(name string) error {
	if name == "" || len(name) > maxNameBytes || strings.ContainsRune(name, 0) || !utf8.ValidString(name) {
		return fmt.Errorf("%q is no Postgres name: one has from 1 to %d bytes of UTF-8, and no NUL", name, maxNameBytes)
	}
	return nil
}

// SpecError is Compile's refusal. It says which part of the Spec is at fault.
type SpecError struct {
	Child  int    // an index in Spec.Children, or -1 for the parent
	Column int    // an index in that table's Columns, or -1
	Key    string // id, json, where, path, type, mask or round; "" for the name, or the entry as a whole
	Err    error  // the reason alone

	place string
}

func (e *SpecError) Error() string { return e.place + ": " + e.Err.Error() }

func (e *SpecError) Unwrap() error { return e.Err }
