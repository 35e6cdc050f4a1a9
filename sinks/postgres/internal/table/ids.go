package table

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file is the one place that knows how a document's rows are identified, in Go and in SQL.
//
// A document's id is in the first Relation.IDColumns columns of each of its rows: the id column alone, or the origin and
// then the id column. In both cases statements and the ledger handle it as one value. With an origin that value is the
// text ORIGIN/ID. In the origin, ~ is written as ~0 and / as ~1, so the first slash always ends it.

const originEnd = "/"

var (
	escapeOrigin   = strings.NewReplacer("~", "~0", "/", "~1")
	unescapeOrigin = strings.NewReplacer("~0", "~", "~1", "/")
)

// joinID returns the SQL for the text of an id, given the SQL for its origin and for its id column.
func joinID(origin, id string) string {
	return fmt.Sprintf("(replace(replace(%s::text, '~', '~0'), '/', '~1') || '/' || %s::text)", origin, id)
}

// HasOrigin reports whether the first column holds the origin.
func (r Relation) HasOrigin() bool { return r.IDColumns > 1 }

// SplitID takes the SQL for an id, and returns the SQL for the value of each of the id's columns.
func (r Relation) SplitID(id string) []string {
	if !r.HasOrigin() {
		return []string{id}
	}
	return []string{
		fmt.Sprintf("replace(replace(split_part(%s, '/', 1), '~1', '/'), '~0', '~')", id),
		fmt.Sprintf("substr(%s, strpos(%[1]s, '/') + 1)::%s", id, r.Columns[1].SQLType),
	}
}

// SourceID returns the SQL for the id of the row r of Source.
func (r Relation) SourceID() string {
	if r.HasOrigin() {
		return joinID("r.c0", "r.c1")
	}
	return "r.c0"
}

// IDNames returns the quoted names of the id's columns.
func (t *Table) IDNames() []string { return slices.Clip(t.QuotedColumns[:t.Relation.IDColumns]) }

// KeyNames returns the quoted names of the key's columns.
func (t *Table) KeyNames() []string { return slices.Clip(t.QuotedColumns[:t.Relation.Keys]) }

// idColumns returns the list of the id's columns in the row with that alias.
func (t *Table) idColumns(row string) string {
	return row + "." + strings.Join(t.IDNames(), ", "+row+".")
}

// asStored casts a value to the stored type of the column with that index, so that the table's index can be used.
func (t *Table) asStored(column int, value string) string {
	return value + "::" + t.stored.columns[t.Relation.ColumnNames[column]].bare
}

// storedID is SplitID with the types that the columns have in the table, as a list.
func (t *Table) storedID(id string) string {
	values := t.Relation.SplitID(id)
	for i, value := range values {
		values[i] = t.asStored(i, value)
	}
	return strings.Join(values, ", ")
}

// IDIs returns the condition that the row with that alias has the id for which id is the SQL.
func (t *Table) IDIs(row, id string) string {
	return fmt.Sprintf("(%s) = (%s)", t.idColumns(row), t.storedID(id))
}

// HasID returns the condition that the row with that alias has one of the ids in an array. The array is IDs.Param, or
// holds the ids as text.
func (t *Table) HasID(row, array string) string {
	if t.Relation.HasOrigin() {
		return fmt.Sprintf("(%s) in (select %s from unnest(%s) given (id))", t.idColumns(row), t.storedID("given.id"), array)
	}
	return fmt.Sprintf("%s = any(%s[])", t.idColumns(row), t.asStored(0, array))
}

// IDValue returns the SQL for the id of the row with that alias, in the form that IDIs takes.
func (t *Table) IDValue(row string) string {
	if t.Relation.HasOrigin() {
		return t.IDText(row)
	}
	return t.idColumns(row)
}

// IDText returns the SQL for what Mirror.IDText gives for the row with that alias.
func (t *Table) IDText(row string) string {
	last := t.Relation.IDColumns - 1
	id := row + "." + t.QuotedColumns[last]
	if t.stored.columns[t.Relation.ColumnNames[last]].oid == pgtype.NumericOID { // otherwise 7.00 would not be the id 7
		id = "trim_scale(" + id + ")"
	}
	if t.Relation.HasOrigin() {
		return joinID(row+"."+t.QuotedColumns[0], id)
	}
	return id + "::text"
}

// IDs builds a parameter that is an array of a mirror's ids.
type IDs struct {
	mirror *Mirror
	array  *wire.Array
}

// NewIDs returns an empty array of ids.
func (m *Mirror) NewIDs() IDs {
	first := m.Relations[0].Columns[0] // an origin is text, as the ids then are
	return IDs{m, wire.NewArray(first.ArrayOID, first.OID, 0)}
}

// Add adds an id that AppendID has encoded.
func (ids IDs) Add(id []byte) {
	if ids.mirror.HasOrigin() {
		ids.array.AddText(ids.mirror.IDText(id))
	} else {
		ids.array.AddField(id)
	}
}

// Len returns the number of ids.
func (ids IDs) Len() int { return ids.array.Len() }

// Param returns the array as a parameter.
func (ids IDs) Param() wire.Param { return ids.array.Param() }

// HasOrigin reports whether the mirror's rows are identified by an origin and an id column.
func (m *Mirror) HasOrigin() bool { return m.Relations[0].HasOrigin() }

// idPrefix returns the text with which the ids of a collection's documents begin.
func (m *Mirror) idPrefix(collection string) string {
	if !m.HasOrigin() {
		return ""
	}
	return escapeOrigin.Replace(m.OriginOf(collection)) + originEnd
}

// AppendID appends the fields with which the rows of an event's document begin. An error means that the document can have
// no row.
func (m *Mirror) AppendID(dst []byte, e *pipeline.Event) ([]byte, error) {
	if m.HasOrigin() {
		var err error
		dst, err = m.Mapping.AppendOrigin(dst, m.OriginOf(e.Match))
		if err != nil {
			return dst, err
		}
	}
	return m.Mapping.AppendID(dst, e.ID, e.Key)
}

func appendField(dst []byte, value string) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

func (m *Mirror) idOID() uint32 { return m.Relations[0].Columns[m.Relations[0].IDColumns-1].OID }

// IDText returns an encoded id as text. The id column is written as Postgres would print it.
func (m *Mirror) IDText(id []byte) string {
	if !m.HasOrigin() {
		return wire.FieldText(m.idOID(), id)
	}
	origin, field := wire.CutField(id)
	return escapeOrigin.Replace(wire.FieldText(pgtype.TextOID, origin)) + originEnd + wire.FieldText(m.idOID(), field)
}

// ParseID is the inverse of IDText. It returns false if no document's row can have this id.
func (m *Mirror) ParseID(text string) (id []byte, ok bool) {
	value := text
	if m.HasOrigin() {
		var origin string
		origin, value, _ = strings.Cut(text, originEnd)
		id = appendField(id, unescapeOrigin.Replace(origin))
	}
	switch m.idOID() {
	case pgtype.Int8OID:
		n, _ := strconv.ParseInt(value, 10, 64) // the comparison below notices a failure
		value = string(binary.BigEndian.AppendUint64(nil, uint64(n)))
	case pgtype.UUIDOID:
		parsed, _ := uuid.Parse(value)
		value = string(parsed[:])
	}
	id = appendField(id, value)
	return id, m.IDText(id) == text
}

// RowID returns the id of the row for an event's document, and false if the document's _id does not fit the id column.
func (m *Mirror) RowID(e *pipeline.Event) (string, bool) {
	var room [64]byte
	id, err := m.AppendID(room[:0], e)
	if err != nil {
		return "", false
	}
	return m.IDText(id), true
}

// WalkKey returns the key under which the record of a walk has the event's document.
func (m *Mirror) WalkKey(e *pipeline.Event) string {
	if id, ok := m.RowID(e); ok {
		return ledger.RowKey(id)
	}
	return ledger.RowlessKey(m.idPrefix(e.Match) + e.Key)
}

// DocumentKey identifies one of a mirror's documents, whether or not it can have a row.
type DocumentKey struct{ collection, key string }

// DocumentKey returns the key of an event's document. Without an origin it leaves out the collection, since a waiting
// change may have been stored under another spelling of its name.
func (m *Mirror) DocumentKey(e *pipeline.Event) DocumentKey {
	if m.HasOrigin() {
		return DocumentKey{e.Match, e.Key}
	}
	return DocumentKey{key: e.Key}
}

// Compare orders keys by collection, and then by _id as text.
func (k DocumentKey) Compare(other DocumentKey) int {
	if k.collection != other.collection {
		return strings.Compare(k.collection, other.collection)
	}
	return strings.Compare(k.key, other.key)
}

// joinsOwnKey reports whether a foreign key's join ties each row r of one relation to the row t of another whose whole
// key it begins with, as a child's key to its own parent does.
func joinsOwnKey(join string, from, to Relation) bool {
	if from.Keys <= to.Keys {
		return false
	}
	var pairs []string
	for i, name := range to.ColumnNames[:to.Keys] {
		pairs = append(pairs, "r."+from.ColumnNames[i]+" = t."+name)
	}
	sorted := func(join string) []string { // Postgres quotes only the names that need it
		return slices.Sorted(strings.SplitSeq(strings.ReplaceAll(join, `"`, ""), " and "))
	}
	return slices.Equal(sorted(join), sorted(strings.Join(pairs, " and ")))
}
