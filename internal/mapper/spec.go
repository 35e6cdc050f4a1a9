// Package mapper turns a raw BSON document into table rows in Postgres's binary form.
//
// Every change passes through here, so nothing is decoded to Go values, and ordinary values need no
// allocation while the destination has room. docs/tables.md has the rules.
package mapper

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// ErrNoMaskKey is in Compile's refusal of a MaskSHA256 that has no key.
var ErrNoMaskKey = errors.New("sha256 needs a key, because a value can be guessed from its plain digest")

// parseIDKind reads an id kind in any letter case.
func parseIDKind(s string) (mapping.IDKind, error) {
	return parseWord(s, "id kind", mapping.IDAny, mapping.IDObjectID, mapping.IDString, mapping.IDBigint, mapping.IDUUID, mapping.IDDocumentKey)
}

// parseJSONMode reads a JSON mode in any letter case.
func parseJSONMode(s string) (mapping.JSONMode, error) {
	return parseWord(s, "JSON mode", mapping.JSONPlain, mapping.JSONRelaxed, mapping.JSONCanonical)
}

// parseMask reads a mask in any letter case.
func parseMask(s string) (mapping.Mask, error) {
	return parseWord(s, "mask", mapping.MaskSHA256, mapping.MaskUnkeyedSHA256)
}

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
