package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestRemedySQLRuns(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"for every pair of types":         everyTypeCanBeChanged,
		"and keeps values exactly":        conversionsKeepValues,
		"for a key":                       keysAreConverted,
		"and names what is in its way":    dependentsAreNamed,
		"for a table that cannot be used": unusableTablesAreFixed,
		"for a column that was damaged":   damagedColumnIsFilledAgain,
	})
}

// fitFault returns the fault that Fit finds in a table, or nil. It never alters the table.
func (r *harness) fitFault(table string, m mapping.Spec) *recovery.Fault {
	r.Helper()
	r.sink = postgres.New(r.pool, postgres.Mirror("orders", pgx.Identifier{table}, postgres.Mapped(m)))
	_, err := r.sink.Fit(r.Context(), table, false)
	if err == nil {
		return nil
	}
	return r.fault(err, recovery.Misconfigured)
}

// A column of each stored type, with an extreme value, NOT NULL and a default, is changed to each mapped type.
func everyTypeCanBeChanged(r *harness) {
	r.must(r.prepare())
	extremes := [][2]string{
		{"text", "no number"}, {"varchar(9)", "x"}, {"name", "x"}, {"boolean", "true"}, {"smallint", "-32768"}, {"integer", "2147483647"},
		{"bigint", "9223372036854775807"}, {"numeric", "1e1000"}, {"real", "NaN"}, {"double precision", "-1.7976931348623157e308"},
		{"timestamptz", "294276-12-31 00:00Z"}, {"timestamp", "infinity"}, {"date", "5874897-12-31"}, {"bytea", `\\x00`},
		{"uuid", "00112233-4455-6677-8899-aabbccddeeff"}, {"jsonb", "[1]"}, {"json", "[1]"}, {"inet", "::1"},
	}
	var definitions []string
	for _, e := range extremes {
		definitions = append(definitions, fmt.Sprintf("%s not null default E'%s'", e[0], e[1]), fmt.Sprintf("%s[] not null default array[E'%s'::%[1]s]", e[0], e[1]))
	}
	for _, scalar := range mapper.Types() {
		for _, to := range []mapping.Type{scalar, scalar + "[]"} {
			var m mapping.Spec
			create := "drop table if exists t; create table t (id text primary key"
			for i, definition := range definitions {
				create += fmt.Sprintf(", c%d %s", i, definition)
				m.Columns = append(m.Columns, mapping.Column{Name: fmt.Sprint("c", i), Type: to})
			}
			r.sql(create + "); insert into t (id) values (1)")
			fault := r.fitFault("t", m)
			r.runRemedy(fault)
			if fault := r.fitFault("t", m); fault != nil {
				r.Fatalf("after the SQL for %s: %v", to, fault)
			}
			emptied := " " + r.value(`select key from t, json_each_text(to_json(t)) where value is null`) + " "
			for i, definition := range definitions {
				_, said, _ := strings.Cut(fault.Err.Error(), fmt.Sprintf(`"c%d" of`, i))
				said, _, _ = strings.Cut(said, ";")
				if strings.Contains(emptied, fmt.Sprintf(" c%d ", i)) != strings.Contains(said, "empties the column") {
					r.Errorf("from %s to %s, the emptied columns are%s, and of c%d it says%s", definition, to, emptied, i, said)
				}
			}
		}
	}
}

func conversionsKeepValues(r *harness) {
	r.must(r.prepare())
	for _, c := range []struct{ from, value, to, want string }{
		{"double precision", "0.30000000000000004", "numeric", "0.30000000000000004"},
		{"double precision[]", "{19.99,NULL,-Infinity}", "numeric[]", "{19.99,NULL,-Infinity}"},
		{"real", "0.1", "double", "0.1"},
		{"bigint", "42", "double", "42"},
		{"integer", "42", "bigint[]", "{42}"},
		{"text", "a", "jsonb", `"a"`},
		{"text[]", "{a}", "jsonb", `["a"]`},
		{"jsonb", `"a"`, "text", "a"},
		{"timestamptz", "2026-01-02 00:00Z", "date", "2026-01-02"},
	} {
		r.sql(fmt.Sprintf(`drop table if exists t; create table t (id text primary key, c %s); insert into t values (1, '%s'), (2, null)`, c.from, c.value))
		if c.to == "text" { // text takes any column, unless a mapping has filled it as another type
			_ = r.fitFault("t", mapping.Spec{Columns: []mapping.Column{{Name: "c", Type: mapping.Type(c.from)}}})
		}
		fault := r.fitFault("t", mapping.Spec{Columns: []mapping.Column{{Name: "c", Type: mapping.Type(c.to)}}})
		r.runRemedy(r.fault(fault, recovery.Misconfigured, "keeps its values"))
		r.want(`select coalesce(c::text, 'null') from t order by id`, c.want+" null")
	}
}

func keysAreConverted(r *harness) {
	r.must(r.prepare())
	for kind, want := range map[mapping.IDKind]string{
		mapping.IDBigint: "-9223372036854775808=mine 7=mine", mapping.IDUUID: "123e4567-e89b-12d3-a456-426614174000=mine",
	} {
		r.sql(`drop table if exists t; create table t (id text primary key, doc jsonb, own text default 'mine');
insert into t (id) values ('7'), ('07'), ('x'), ('-9223372036854775808'), ('9223372036854775808'),
('{"$binary":{"base64":"Ej5FZ+ibEtOkVkJmFBdAAA==","subType":"04"}}')`)
		r.runRemedy(r.fault(r.fitFault("t", mapping.Spec{ID: kind}), recovery.Misconfigured, `deletes every row whose "id" is not a valid `+string(kind)))
		r.want(`select id || '=' || own from t order by id`, want)
	}
}

func dependentsAreNamed(r *harness) {
	r.must(r.prepare())
	r.sql(`create table t (id text primary key, doc jsonb); insert into t values ('x'); create view report as select id from t`)
	fault := r.fault(r.fitFault("t", mapping.Spec{ID: mapping.IDBigint}), recovery.Misconfigured, "depends on the column: view report")
	if _, err := r.pool.Exec(r.Context(), strings.TrimPrefix(fault.Remedy, "Run: ")); err == nil {
		r.Fatal("Postgres has changed a type under a view")
	}
	r.want(`select id from t`, "x")
	r.sql(`drop view report`)
	r.runRemedy(fault)
}

func unusableTablesAreFixed(r *harness) {
	r.must(r.prepare())
	for create, rows := range map[string]string{
		`create table t (id text, doc jsonb)`:                      "1",
		`create unlogged table t (id text primary key, doc jsonb)`: "1",
		`create table t (name text, doc jsonb)`:                    "0",
		`create table t (id text primary key, doc jsonb) partition by list (id); create unlogged table "a b" partition of t default;
create unlogged table c partition of t for values in ('c')`: "1",
	} {
		r.sql(`drop table if exists t;` + create + `; insert into t values ('1')`)
		fault := r.fitFault("t", mapping.Spec{})
		r.runRemedy(&recovery.Fault{Remedy: strings.TrimSuffix(fault.Remedy, ", or name another table")})
		r.want(`select count(*) from t`, rows)
		if (rows == "0") != strings.Contains(fault.Error(), "deletes all of its rows") {
			r.Fatalf("%s rows are left after: %v", rows, fault)
		}
		if fault := r.fitFault("t", mapping.Spec{}); fault != nil {
			r.Fatal(fault)
		}
	}
}

// A stream that an earlier release started has no stored description to compare its table with. So Fit changes the
// table's incarnation when it finds a damaged column, and that makes the stream fill the table again.
func damagedColumnIsFilledAgain(r *harness) {
	r.start(halting, mirror(orders))
	for _, change := range []string{`alter table orders drop email`, `alter table orders alter n type smallint`} {
		before := r.fit("orders", false).Incarnation
		r.sql(change)
		r.runRemedy(r.fitFault("orders", orders))
		if r.fit("orders", false).Incarnation == before {
			r.Fatalf("after %s, the table is not filled again", change)
		}
	}
}
