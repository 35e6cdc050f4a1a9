package mapper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/where"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

var encoderModes = map[mapping.JSONMode]bsonjson.Mode{
	mapping.JSONPlain: bsonjson.Plain, mapping.JSONRelaxed: bsonjson.Relaxed, mapping.JSONCanonical: bsonjson.Canonical,
}

// Compile validates a Spec and prepares it for converting documents. Every error is a *SpecError.
func Compile(spec mapping.Spec) (*Mapping, error) {
	m := new(Mapping)
	var err error
	m.id, err = parseWord(cmp.Or(spec.ID, mapping.IDAny), "id kind", IDKinds)
	if err != nil {
		return nil, specError(spec, -1, -1, "id", err)
	}
	mode, err := parseWord(cmp.Or(spec.JSON, mapping.JSONPlain), "JSON mode", JSONModes)
	if err != nil {
		return nil, specError(spec, -1, -1, "json", err)
	}
	m.legacyUUID, err = parseLegacyUUID(spec.LegacyUUID)
	if err != nil {
		return nil, specError(spec, -1, -1, "legacy_uuid", err)
	}
	m.filter, err = where.Compile(spec.Where)
	if err != nil {
		return nil, specError(spec, -1, -1, "where", err)
	}
	if err := m.nameIDColumns(spec); err != nil {
		return nil, err
	}
	m.tables = []Table{{Columns: m.idColumns(m.idColumn)}}
	if err := m.addColumns(spec, -1, &m.parent, spec.Columns); err != nil {
		return nil, err
	}
	if err := cmp.Or(m.addDeletedAt(spec), m.checkHistory(spec)); err != nil {
		return nil, err
	}
	if err := m.addChildren(spec, spec.Children, 0); err != nil {
		return nil, err
	}
	if err := m.addMasks(spec); err != nil {
		return nil, err
	}
	if err := m.addDefaults(spec, m.newWriter(encoderModes[mode], spec.MaskKey)); err != nil {
		return nil, err
	}
	if err := m.addIndexes(spec); err != nil {
		return nil, err
	}
	m.fingerprint = m.computeFingerprint(spec, mode)
	key := slices.Clone(spec.MaskKey)
	m.writers.New = func() any { return m.newWriter(encoderModes[mode], key) }
	m.settings = m.describeSettings(spec, mode)
	return m, nil
}

func specError(s mapping.Spec, child, column int, key string, err error) error {
	columns, location := s.Columns, key
	if child >= 0 {
		given := depthFirst(s.Children)[child]
		columns, location = given.Columns, fmt.Sprintf("child %q", given.Table)
	}
	switch {
	case column < 0 || len(columns) == 0:
		column = -1
	case child >= 0:
		location = fmt.Sprintf("column %q of %s", columns[column].Name, location)
	default:
		location = fmt.Sprintf("column %q", columns[column].Name)
	}
	return &SpecError{Child: child, Column: column, Key: key, Err: err, location: location}
}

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
	Child  int    // an index among all the children, each counted before its own children, or -1 for the parent
	Column int    // an index in that table's Columns, or -1
	Key    string // the setting as the configuration file spells it, or "" for the name, or the entry as a whole
	Err    error  // the reason, without the location

	location string
}

func (e *SpecError) Error() string { return e.location + ": " + e.Err.Error() }

func (e *SpecError) Unwrap() error { return e.Err }
