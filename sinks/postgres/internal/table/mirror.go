// Package table knows a mirror's tables: what its mapping wants, what the catalog says they are, how to bring the two
// into line, and the statements that write them. The packages write and compare run those statements.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Name is a table's name: TABLE, or SCHEMA and TABLE.
type Name pgx.Identifier

// String returns the name quoted for SQL.
func (n Name) String() string { return pgx.Identifier(n).Sanitize() }

// Bare returns the name without its schema.
func (n Name) Bare() string { return n[len(n)-1] }

// Schema returns "" if the name has no schema.
func (n Name) Schema() string {
	if len(n) < 2 {
		return ""
	}
	return n[0]
}

func (n Name) validate() error {
	if len(n) < 1 || len(n) > 2 {
		return fmt.Errorf("the table name %q has %d parts; it may have a schema and a table", []string(n), len(n))
	}
	for _, name := range n {
		if err := mapper.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

// Relation is one of a mirror's tables, as its mapping wants it.
type Relation struct {
	Name    Name
	Columns []mapper.SQLColumn
	// Keys is how many of the first columns make up the key: the id, or a child's parent_id and position.
	Keys int
}

// ColumnNames returns the names of the mapped columns.
func (r Relation) ColumnNames() (names []string) {
	for _, c := range r.Columns {
		names = append(names, c.Name)
	}
	return names
}

// QuotedColumns returns the names of the mapped columns, quoted for SQL.
func (r Relation) QuotedColumns() (names []string) {
	for _, c := range r.Columns {
		names = append(names, wire.Quote(c.Name))
	}
	return names
}

func (r Relation) keyList() string {
	names := r.ColumnNames()[:r.Keys]
	for i, name := range names {
		if name == "position" { // no other key column is a keyword
			names[i] = wire.Quote(name)
		}
	}
	return strings.Join(names, ", ")
}

// Mirror is a mapping and the tables that it fills from one collection. All the lanes of a sink share it.
type Mirror struct {
	Target  string
	Mapping *mapper.Mapping
	// Relations holds the parent table and then its children.
	Relations []Relation
	NoCopy    bool

	// Replaced counts the characters that were written as U+FFFD.
	Replaced   atomic.Int64
	Rejections bisect.RecentRejections
	// ReadByTrigger is set once a trigger on another table has been seen to read one of the tables.
	ReadByTrigger atomic.Bool

	set *Set
	// layout is nil until Fit has succeeded.
	layout atomic.Pointer[Layout]
}

// NewMirror returns a mirror even together with an error, so that a sink can list its targets before it refuses to start.
func NewMirror(into Name, spec mapping.Spec) (*Mirror, error) {
	compiled, err := mapper.Compile(spec)
	if errors.Is(err, mapper.ErrNoMaskKey) {
		err = fmt.Errorf("%w; set Spec.MaskKey and rebuild the table, or use MaskUnkeyedSHA256 to keep its plain digests", err)
	}
	if err != nil {
		compiled, _ = mapper.Compile(mapping.Spec{})
	}
	m := &Mirror{Target: strings.Join(into, "."), Mapping: compiled}
	for i, t := range compiled.Tables() {
		r := Relation{Name: into, Columns: t.Columns, Keys: 1}
		if i > 0 {
			r.Name, r.Keys = Name{t.Schema, t.Name}, 2
			if t.Schema == "" {
				r.Name = r.Name[1:]
			}
		}
		m.Relations = append(m.Relations, r)
	}
	return m, cmp.Or(into.validate(), err)
}

// Name returns the name of the parent table.
func (m *Mirror) Name() Name { return m.Relations[0].Name }

func (m *Mirror) tableNames() (names []string) {
	for _, r := range m.Relations {
		names = append(names, r.Name.String())
	}
	return names
}

// WriteError adds the table's name to an error. It returns nil if err is nil.
func (m *Mirror) WriteError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write the table %s: %w", m.Name(), err)
}

// NewIDArray returns an empty array for the ids of rows.
func (m *Mirror) NewIDArray() *wire.Array {
	id := m.Relations[0].Columns[0]
	return wire.NewArray(id.ArrayOID, id.OID, 0)
}

// IDText returns an encoded id as Postgres would print it.
func (m *Mirror) IDText(field []byte) string {
	return wire.FieldText(m.Relations[0].Columns[0].OID, field)
}

// RowID returns the id of the row for an event's document, and false if the document's _id does not fit the id column.
func (m *Mirror) RowID(e *pipeline.Event) (string, bool) {
	var room [64]byte
	field, err := m.Mapping.AppendID(room[:0], e.ID, e.Key)
	if err != nil {
		return "", false
	}
	return m.IDText(field), true
}

// StateAfter returns the document as the event leaves it, or nil if it is gone.
func StateAfter(e *pipeline.Event) bson.Raw {
	if state := e.After(); len(state) > 0 {
		return state
	}
	return nil
}

// queryEach runs a query once for each table, with the table's name as its parameter.
func (m *Mirror) queryEach(ctx context.Context, s *wire.Session, query string) ([]wire.Result, error) {
	var statements []wire.Statement
	for _, name := range m.tableNames() {
		statements = append(statements, wire.SQL(query, wire.Text(name)))
	}
	return s.Run(ctx, statements...)
}
