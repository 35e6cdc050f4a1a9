// Package table knows a mirror's tables: what its mapping wants, what the catalog says they are, how to bring the two
// into line, and the statements that write them. The packages write and compare run those statements.
package table

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

// Validate returns an error unless Postgres can have a table with this name.
func (n Name) Validate() error {
	if len(n) < 1 || len(n) > 2 {
		return fmt.Errorf("the table name %q has %d parts; it may have a schema and a table", []string(n), len(n))
	}
	return cmp.Or(mapper.CheckName(n[0]), mapper.CheckName(n.Bare()))
}

// Relation is one of a mirror's tables, as its mapping wants it.
type Relation struct {
	Name        Name
	Columns     []mapper.SQLColumn
	ColumnNames []string
	// IDColumns is how many of the first columns identify the document: the origin, if there is one, and the id. Keys
	// is how many make up the table's key, which in a child goes on with the row's place in the document.
	IDColumns, Keys int
	// recordKey is the key of the table in a columnSet.
	recordKey string
	// casts has, by a column's index, the cast that Source gives its values. Only the Relation of a Table has any.
	casts map[int]string
}

// keyList returns the key's columns as SQL. It quotes all but the usual names of the id.
func (r Relation) keyList() string {
	names := slices.Clone(r.ColumnNames[:r.Keys])
	for i, name := range names {
		if name != "id" && name != "parent_id" {
			names[i] = wire.Quote(name)
		}
	}
	return strings.Join(names, ", ")
}

// statement returns a statement whose first parameter is the table's name.
func (r Relation) statement(query string, params ...wire.Param) wire.Statement {
	return wire.SQL(query, append([]wire.Param{wire.Text(r.Name.String())}, params...)...)
}

// Mirror is a mapping and the tables that it fills. All the lanes of a sink share it.
type Mirror struct {
	Target  string
	Mapping *mapper.Mapping
	// Relations holds the parent table and then its children, each followed by its own.
	Relations []Relation
	NoCopy    bool
	// HistoryOf is set if the mirror is a history, and is the target of its table.
	HistoryOf string
	// OriginOf returns the origin of a collection, which is named as in Event.Match. It is called only if the mapping has an
	// origin column.
	OriginOf func(collection string) string

	// Replaced counts the characters that were written as U+FFFD, and Nulled the invalid values that were written as NULL.
	Replaced, Nulled atomic.Int64
	nulledColumns    nulledColumns

	Rejections bisect.RecentRejections
	Refusals   wire.Refusals
	// ReadByTrigger is set once a trigger on another table has been seen to read one of the tables.
	ReadByTrigger atomic.Bool

	set *Set
	// tableNames holds the quoted names of the relations.
	tableNames []string
	// inherited says that an earlier stream has written the rows. Only a stream that fills the mirror sets it.
	inherited atomic.Bool
	// layout is nil until Fit has succeeded.
	layout atomic.Pointer[Layout]
}

// NewMirror returns a mirror even together with an error, so that a sink can list its targets before it refuses to start.
func NewMirror(into Name, spec mapping.Spec) (*Mirror, error) {
	return newMirror(into, spec, mapper.Compile)
}

func newMirror(into Name, spec mapping.Spec, compile func(mapping.Spec) (*mapper.Mapping, error)) (*Mirror, error) {
	compiled, err := compile(spec)
	if errors.Is(err, mapper.ErrNoMaskKey) {
		err = fmt.Errorf("%w; set Spec.MaskKey and rebuild the table, or use MaskUnkeyedSHA256 to keep its plain digests", err)
	}
	if err != nil {
		compiled, _ = mapper.Compile(mapping.Spec{})
	}
	m := &Mirror{Target: strings.Join(into, "."), Mapping: compiled, OriginOf: func(collection string) string { return collection }}
	idColumns := compiled.IDColumns()
	for i, t := range compiled.Tables() {
		r := Relation{Name: into, Columns: t.Columns, IDColumns: idColumns, Keys: idColumns}
		if i > 0 {
			r.Name, r.Keys = Name{t.Schema, t.Name}, idColumns+compiled.Levels(i)
			if t.Schema == "" {
				r.Name = r.Name[1:]
			}
			r.recordKey = r.Name.String()
		}
		for _, c := range t.Columns {
			r.ColumnNames = append(r.ColumnNames, c.Name)
		}
		m.Relations, m.tableNames = append(m.Relations, r), append(m.tableNames, r.Name.String())
	}
	return m, cmp.Or(into.Validate(), err)
}

// Name returns the name of the parent table.
func (m *Mirror) Name() Name { return m.Relations[0].Name }

// WriteError adds the table's name to an error. It returns nil if err is nil.
func (m *Mirror) WriteError(err error) error {
	return wire.Wrap("write the table "+m.tableNames[0], withPartitionAdvice(err))
}

// StateAfter returns the document as the event leaves it, or nil if it is gone.
func StateAfter(e *pipeline.Event) bson.Raw {
	if state := e.After(); len(state) > 0 {
		return state
	}
	return nil
}
