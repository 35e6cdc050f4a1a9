package mapper

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// ErrNoMaskKey is wrapped by Compile's error when a column has MaskSHA256 and the Spec has no MaskKey.
var ErrNoMaskKey = errors.New("sha256 needs a key, because a value can be guessed from its plain digest")

// These are the valid values of Spec.ID, Spec.JSON and Column.Mask.
var (
	IDKinds   = []mapping.IDKind{mapping.IDAny, mapping.IDObjectID, mapping.IDString, mapping.IDBigint, mapping.IDUUID, mapping.IDDocumentKey}
	JSONModes = []mapping.JSONMode{mapping.JSONPlain, mapping.JSONRelaxed, mapping.JSONCanonical}
	Masks     = []mapping.Mask{mapping.MaskSHA256, mapping.MaskUnkeyedSHA256}
)

// SystemColumns are the column names that Postgres reserves in every table.
var SystemColumns = []string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}

// parseWord returns the one of words that equals s in any letter case. The error calls s an unknown what.
func parseWord[W ~string](s W, what string, words []W) (W, error) {
	known := make([]string, len(words))
	for i, word := range words {
		if strings.EqualFold(string(s), string(word)) {
			return word, nil
		}
		known[i] = string(word)
	}
	return "", fmt.Errorf("unknown %s %q; expected %s", what, s, strings.Join(known, ", "))
}

// MaxNameBytes is the length of the longest Postgres identifier. Postgres silently truncates a longer one.
const MaxNameBytes = 63

// CheckName returns an error if Postgres cannot store the name of a schema, table or column unchanged.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameBytes || strings.ContainsRune(name, 0) || !utf8.ValidString(name) {
		return fmt.Errorf("%q is not a valid Postgres name; expected 1 to %d bytes of UTF-8 without a NUL", name, MaxNameBytes)
	}
	return nil
}

// SpecError is the error that Compile returns. It says which part of the Spec is wrong.
type SpecError struct {
	Child  int    // an index in Spec.Children, or -1 for the parent
	Column int    // an index in that table's Columns, or -1
	Key    string // id, json, where, path, type, mask or round; "" for the name, or the entry as a whole
	Err    error  // the reason, without the location

	location string
}

func (e *SpecError) Error() string { return e.location + ": " + e.Err.Error() }

func (e *SpecError) Unwrap() error { return e.Err }
