// Package table knows a mirror's tables: what its mapping wants, what the catalog says they are, how to bring the two
// into line, and the statements that write them. The packages write and compare run those statements.
package table

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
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
	return cmp.Or(mapper.CheckName(n[0]), mapper.CheckName(n.Bare()))
}

// Relation is one of a mirror's tables, as its mapping wants it.
type Relation struct {
	Name        Name
	Columns     []mapper.SQLColumn
	ColumnNames []string
	// Keys is how many of the first columns make up the key: the id, or a child's parent_id and position.
	Keys int
	// historyKey is the key of the table in a columnSet.
	historyKey string
}

// keyList returns the key's columns as SQL. Of id, parent_id and position, only the last is a keyword.
func (r Relation) keyList() string {
	return strings.Replace(strings.Join(r.ColumnNames[:r.Keys], ", "), "position", `"position"`, 1)
}

// statement returns a statement whose first parameter is the table's name.
func (r Relation) statement(query string, params ...wire.Param) wire.Statement {
	return wire.SQL(query, append([]wire.Param{wire.Text(r.Name.String())}, params...)...)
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
	// tableNames holds the quoted names of the relations.
	tableNames []string
	// inherited says that an earlier stream has written the rows. Only a stream that fills the mirror sets it.
	inherited atomic.Bool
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
			r.historyKey = r.Name.String()
		}
		for _, c := range t.Columns {
			r.ColumnNames = append(r.ColumnNames, c.Name)
		}
		m.Relations, m.tableNames = append(m.Relations, r), append(m.tableNames, r.Name.String())
	}
	return m, cmp.Or(into.validate(), err)
}

// Name returns the name of the parent table.
func (m *Mirror) Name() Name { return m.Relations[0].Name }

// WriteError adds the table's name to an error. It returns nil if err is nil.
func (m *Mirror) WriteError(err error) error {
	return wire.Wrap("write the table "+m.tableNames[0], err)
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

// Source returns the column expressions and the FROM list that turn Params back into rows, and the number of parameters.
// Each column is one array of its values. Postgres has no arrays of arrays, so an array column takes three parameters:
// which rows have a value, the row of each element, and the elements.
func (r Relation) Source() (values []string, from string, params int) {
	var columns, joins strings.Builder
	for i, c := range r.Columns {
		params++
		fmt.Fprintf(&columns, "unnest($%d) c%d, ", params, i)
		if c.ArrayOID != 0 {
			values = append(values, fmt.Sprintf("r.c%d", i))
			continue
		}
		values = append(values, fmt.Sprintf("(case when r.c%d then coalesce(a%[1]d.v, '{}') end)", i))
		fmt.Fprintf(&joins, `
left join (select n, array_agg(v order by i) v from unnest($%d, $%d) with ordinality e (n, v, i) group by n) a%d on a%[3]d.n = r.n`,
			params+1, params+2, i)
		params += 2
	}
	if joins.Len() > 0 {
		columns.WriteString("generate_series(1, cardinality($1)) n")
	}
	return values, "(select " + strings.TrimSuffix(columns.String(), ", ") + ") r" + joins.String(), params
}

// Params turns encoded rows into the parameters that Source reads.
func (r Relation) Params(rows mapper.Rows) []wire.Param {
	sizes := make([]int, len(r.Columns))
	r.EachField(rows, func(_, column int, field []byte) { sizes[column] += len(field) })
	arrays := make([][]*wire.Array, len(r.Columns))
	for i, c := range r.Columns {
		if c.ArrayOID != 0 {
			arrays[i] = []*wire.Array{wire.NewArray(c.ArrayOID, c.OID, sizes[i])}
		} else {
			arrays[i] = []*wire.Array{wire.NewArray(pgtype.BoolArrayOID, pgtype.BoolOID, 0), wire.NewBigintArray(), wire.NewArray(c.OID, c.ElementOID, sizes[i])}
		}
	}
	r.EachField(rows, func(row, column int, field []byte) {
		into := arrays[column]
		if len(into) == 1 || wire.IsNull(field) {
			into[0].AddField(field)
			return
		}
		into[0].AddText("\x01")
		if value := field[wire.LengthBytes:]; binary.BigEndian.Uint32(value) > 0 { // an empty array has no dimension
			for rest := value[wire.ArrayHeaderBytes:]; len(rest) > 0; {
				field, rest = wire.CutField(rest)
				into[1].AddBigint(int64(row + 1))
				into[2].AddField(field)
			}
		}
	})
	var params []wire.Param
	for _, a := range slices.Concat(arrays...) {
		params = append(params, a.Param())
	}
	return params
}

// EachField calls visit for every field of the encoded rows.
func (r Relation) EachField(rows mapper.Rows, visit func(row, column int, field []byte)) {
	rest := rows.Data
	for row := range rows.Count {
		rest = rest[wire.CountBytes:]
		for column := range r.Columns {
			var field []byte
			field, rest = wire.CutField(rest)
			visit(row, column, field)
		}
	}
}
