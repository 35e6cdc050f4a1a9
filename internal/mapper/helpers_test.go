package mapper_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func dec(s string) bson.Decimal128 { return must(bson.ParseDecimal128(s)) }

func doc(namesAndValues ...any) bson.Raw {
	d := bson.D{}
	for pair := range slices.Chunk(namesAndValues, 2) {
		d = append(d, bson.E{Key: pair[0].(string), Value: pair[1]})
	}
	return must(bson.Marshal(d))
}

func parse(text string) (raw bson.Raw) {
	if err := bson.UnmarshalExtJSON([]byte(text), false, &raw); err != nil {
		panic(err)
	}
	return raw
}

// columns builds columns from texts of the form "NAME TYPE [PATH [MASK]]".
func columns(texts ...string) (list []mapping.Column) {
	for _, text := range texts {
		words := append(strings.Fields(text), "", "")
		list = append(list, mapping.Column{Name: words[0], Type: mapping.Type(words[1]), Path: words[2], Mask: mapping.Mask(words[3])})
	}
	return list
}

func child(path string, texts ...string) []mapping.Child {
	return []mapping.Child{{Table: "kids", Path: path, Columns: columns(texts...)}}
}

// rowsOf converts a document. If it has no _id, the rows get the id 1.
func rowsOf(m *mapper.Mapping, document bson.Raw) (rows []mapper.Rows, replaced int, err error) {
	id := document.Lookup("_id")
	if id.Type == 0 {
		id = doc("_id", 1).Lookup("_id")
	}
	field, err := m.AppendID(nil, id, string(must(bsonjson.AppendKey(nil, id))))
	if err != nil {
		return nil, 0, err
	}
	rows = make([]mapper.Rows, len(m.Tables()))
	substituted, err := m.AppendRows(rows, field, document, nil)
	return rows, substituted.Characters, err
}

// typeAccepts reports whether a column of the type can hold the value.
func typeAccepts(typ mapping.Type, v bson.RawValue) bool {
	_, _, err := rowsOf(must(mapper.Compile(mapping.Spec{Columns: columns("v " + string(typ))})), doc("v", v))
	return err == nil
}

// idAccepts reports whether a table with this kind of id can hold the _id.
func idAccepts(kind mapping.IDKind, id bson.RawValue) bool {
	_, _, err := rowsOf(must(mapper.Compile(mapping.Spec{ID: kind})), doc("_id", id))
	return err == nil
}

// reader copies binary rows into a real Postgres, and reads them back as text.
type reader struct {
	conn   *pgx.Conn
	tables map[string]string // the names of the temporary tables, by their definition
}

// read copies rows into a temporary table, and returns each as Postgres prints it, with | between the fields.
func (r *reader) read(t *testing.T, table mapper.Table, rows mapper.Rows) (lines []string) {
	t.Helper()
	var definition []string
	for _, c := range table.Columns {
		definition = append(definition, pgx.Identifier{c.Name}.Sanitize()+" "+c.SQLType+map[bool]string{true: " not null"}[c.NotNull])
	}
	key := map[bool]string{true: "id", false: "parent_id, position"}[table.Name == ""]
	body := fmt.Sprintf("(%s, primary key (%s))", strings.Join(definition, ", "), key)
	if r.tables[body] == "" {
		r.tables[body] = fmt.Sprint("t", len(r.tables))
		must(r.conn.Exec(t.Context(), "create temporary table "+r.tables[body]+body))
	}
	name, conn := r.tables[body], r.conn.PgConn()
	stream := slices.Concat([]byte("PGCOPY\n\xff\r\n\x00"), make([]byte, 8), rows.Data, []byte{0xff, 0xff})
	tag, err := conn.CopyFrom(t.Context(), bytes.NewReader(stream), "copy "+name+" from stdin (format binary)")
	if err != nil || int(tag.RowsAffected()) != rows.Count {
		t.Fatalf("copied %d of %d rows into %s: %v\n%.200x", tag.RowsAffected(), rows.Count, body, err, rows.Data)
	}
	result := must(conn.Exec(t.Context(), "with gone as (delete from "+name+" returning *) select * from gone order by "+key).ReadAll())[0]
	for i, field := range result.FieldDescriptions {
		if field.DataTypeOID != table.Columns[i].OID {
			t.Errorf("%+v has the OID %d", table.Columns[i], field.DataTypeOID)
		}
	}
	for _, row := range result.Rows {
		for i := range row {
			if row[i] == nil {
				row[i] = []byte("NULL")
			}
		}
		lines = append(lines, string(bytes.Join(row, []byte("|"))))
	}
	return lines
}

// show returns a document's rows in all tables, one per line, or "!" followed by the conversion error.
func (r *reader) show(t *testing.T, spec mapping.Spec, document bson.Raw) string {
	t.Helper()
	m := must(mapper.Compile(spec))
	rows, _, err := rowsOf(m, document)
	if err != nil {
		return "!" + err.Error()
	}
	var lines []string
	for i, table := range m.Tables() {
		lines = append(lines, r.read(t, table, rows[i])...)
	}
	return strings.Join(lines, "\n")
}

// want checks the result of show. Rows must match exactly, and an error must contain the text after the "!".
func (r *reader) want(t *testing.T, spec mapping.Spec, document bson.Raw, want string) {
	t.Helper()
	got := r.show(t, spec, document)
	if got != want && (want[0] != '!' || got[0] != '!' || !strings.Contains(got, want[1:])) {
		t.Errorf("%v %v of %.200s\n got %.300s\nwant %.300s", spec.Columns, spec.Children, document, got, want)
	}
}

// cast returns the text as Postgres prints it after a cast to sqlType.
func (r *reader) cast(t *testing.T, text, sqlType string) (out string) {
	t.Helper()
	if err := r.conn.QueryRow(t.Context(), "select $1::text::"+sqlType+"::text", text).Scan(&out); err != nil {
		t.Fatalf("%.100s as %s: %v", text, sqlType, err)
	}
	return out
}
