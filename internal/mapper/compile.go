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

const maxColumns = 1600 // Postgres's limit for a table

var (
	defaultColumns = []mapping.Column{{Name: "doc", Path: ".", Type: mapping.TypeJSONB}}
	encoderModes   = map[mapping.JSONMode]bsonjson.Mode{
		mapping.JSONPlain: bsonjson.Plain, mapping.JSONRelaxed: bsonjson.Relaxed, mapping.JSONCanonical: bsonjson.Canonical,
	}
)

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
	m.filter, err = where.Compile(spec.Where)
	if err != nil {
		return nil, specError(spec, -1, -1, "where", err)
	}
	m.tables = []Table{{Columns: []SQLColumn{sqlColumn(idColumnType(m.id), "id", true)}}}
	if err := m.addColumns(spec, -1, &m.parent, spec.Columns); err != nil {
		return nil, err
	}
	for i := range spec.Children {
		if err := m.addChild(spec, i); err != nil {
			return nil, err
		}
	}
	if err := m.addMasks(spec); err != nil {
		return nil, err
	}
	m.fingerprint = m.computeFingerprint(spec, mode)
	key := slices.Clone(spec.MaskKey)
	m.writers.New = func() any { return m.newWriter(encoderModes[mode], key) }
	return m, nil
}

func (m *Mapping) addChild(spec mapping.Spec, i int) error {
	child := spec.Children[i]
	err := CheckName(child.Table)
	if err == nil && child.Schema != "" {
		err = CheckName(child.Schema)
	}
	if err == nil && slices.ContainsFunc(m.tables, func(t Table) bool { return t.Schema == child.Schema && t.Name == child.Table }) {
		err = errors.New("another child has that name")
	}
	if err != nil {
		return specError(spec, i, -1, "", err)
	}
	t := compiledTable{name: child.Table}
	t.array, err = parsePath(child.Path, child.Table)
	if err == nil && len(t.array) == 0 {
		err = errors.New("a child needs the path of an array, and . is the whole document")
	}
	if err != nil {
		return specError(spec, i, -1, "path", err)
	}
	t.arraySlot = m.parent.fields.add(t.array)
	keys := []SQLColumn{sqlColumn(idColumnType(m.id), "parent_id", true), sqlColumn(mapping.TypeInteger, "position", true)}
	m.tables = append(m.tables, Table{Schema: child.Schema, Name: child.Table, Columns: keys})
	if err := m.addColumns(spec, i, &t, child.Columns); err != nil {
		return err
	}
	m.children = append(m.children, t)
	return nil
}

// addColumns compiles the columns of one table. child is its index in spec.Children, or -1 for the parent.
func (m *Mapping) addColumns(spec mapping.Spec, child int, t *compiledTable, columns []mapping.Column) error {
	if len(columns) == 0 {
		columns = defaultColumns
	}
	sqlTable := &m.tables[child+1]
	keys := len(sqlTable.Columns)
	for i, given := range columns {
		if err := checkColumnName(given.Name, sqlTable.Columns, keys); err != nil {
			return specError(spec, child, i, "", err)
		}
		c, key, err := compileColumn(given)
		if err != nil {
			return specError(spec, child, i, key, err)
		}
		isDocument := child < 0 && len(c.path) == 0
		if isDocument && c.typ != mapping.TypeJSONB {
			return specError(spec, child, i, "type", errors.New("the path . is the whole document, which only jsonb can hold"))
		}
		c.slot, c.number = t.fields.add(c.path), m.columnCount
		m.columnCount++
		t.columns, t.hasWholeValue = append(t.columns, c), t.hasWholeValue || len(c.path) == 0
		sqlTable.Columns = append(sqlTable.Columns, sqlColumn(c.typ, c.name, isDocument))
	}
	return nil
}

// checkColumnName validates a new column's name, given the table's earlier columns, of which earlier[:keys] are its
// key.
func checkColumnName(name string, earlier []SQLColumn, keys int) error {
	switch at := slices.IndexFunc(earlier, func(c SQLColumn) bool { return c.Name == name }); {
	case at >= keys:
		return errors.New("another column has that name")
	case at >= 0:
		return fmt.Errorf("that name is taken by the table's key; expected another name, with path: %s", name)
	case slices.Contains(SystemColumns, name):
		return fmt.Errorf("that name is taken by a system column of Postgres; expected another name, with path: %s", name)
	case len(earlier) == maxColumns:
		return fmt.Errorf("a Postgres table has at most %d columns", maxColumns)
	}
	return CheckName(name)
}

// compileColumn validates one column. With an error, key names the setting that is wrong.
func compileColumn(given mapping.Column) (c column, key string, err error) {
	c = column{name: given.Name, masked: given.Mask != "", round: given.Round}
	c.typ, err = ParseType(string(given.Type))
	if err != nil {
		return c, "type", err
	}
	c.element, c.array = splitType(c.typ)
	c.path, err = parsePath(given.Path, given.Name)
	if err != nil {
		return c, "path", err
	}
	if c.round && !c.element.canRound {
		return c, "round", fmt.Errorf("the type %s cannot be rounded; expected round only on a number, a timestamptz or text", c.typ)
	}
	if !c.masked {
		return c, "", nil
	}
	mask, err := parseWord(given.Mask, "mask", Masks)
	if err == nil && c.element.name != mapping.TypeText {
		err = fmt.Errorf("a mask gives 64 hex digits, so the type must be text or text[], not %s", c.typ)
	}
	c.keyed = mask == mapping.MaskSHA256
	return c, "mask", err
}

func specError(s mapping.Spec, child, column int, key string, err error) error {
	columns, location := s.Columns, key
	if child >= 0 {
		columns, location = s.Children[child].Columns, fmt.Sprintf("child %q", s.Children[child].Table)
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
	Child  int    // an index in Spec.Children, or -1 for the parent
	Column int    // an index in that table's Columns, or -1
	Key    string // id, json, where, path, type, mask or round; "" for the name, or the entry as a whole
	Err    error  // the reason, without the location

	location string
}

func (e *SpecError) Error() string { return e.location + ": " + e.Err.Error() }

func (e *SpecError) Unwrap() error { return e.Err }
