package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestExistingColumns(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"of any type take text, and compare equal":    anyTypeTakesText,
		"name themselves when they reject a value":    rejectedValuesNameTheirColumn,
		"get NULL for such a value, if that is asked": rejectedValuesBecomeNull,
		"are cast in rows that wait or exchange":      parsedColumnsInOrderedWrites,
		"follow a mapping that changes to text":       filledColumnFollowsItsMapping,
		"of the user's keep values and sequences":     ownColumnsAreKept,
		"are reported if they need a grant or value":  ownColumnsAreChecked,
	})
}

const existingTypes = `
create schema "other types"; create type "other types".state as enum ('new', 'paid'); create extension citext schema "other types";
create domain code as varchar(3) check (value <> 'no'); create domain positive as integer check (value > 0);
create domain mandatory as text not null; create domain bits as bit(3); create domain pair as text[] check (cardinality(value) = 2);
create type span as (low integer, high integer);`

const stateType = `"other types".state`

// typedColumn is a column with its type in the table and in the mapping, a document's value, and the text that it then has.
type typedColumn struct {
	stored string
	mapped mapping.Type
	value  any
	want   string
}

// createTyped creates orders and its child items, each with the columns c0, c1 and so on.
func (r *harness) createTyped(columns []typedColumn, base mapping.Column) mapping.Spec {
	r.Helper()
	spec, definitions := mapping.Spec{ID: mapping.IDBigint}, ""
	for i, c := range columns {
		base.Name, base.Type = fmt.Sprint("c", i), c.mapped
		spec.Columns, definitions = append(spec.Columns, base), definitions+", "+base.Name+" "+c.stored
	}
	spec.Children = []mapping.Child{{Table: "items", Columns: spec.Columns}}
	r.sql(`drop table if exists orders, items; create table orders (id bigint primary key` + definitions + `);
create table items (parent_id bigint, position integer` + definitions + `, primary key (parent_id, position))`)
	return spec
}

func anyTypeTakesText(r *harness) {
	r.sql(existingTypes)
	columns := []typedColumn{
		{stateType, "text", "paid", "paid"}, {stateType + "[]", "text[]", bson.A{"new", nil}, "{new,NULL}"},
		{"inet", "text", "10.0.0.1/32", "10.0.0.1"}, {"cidr[]", "text[]", bson.A{}, "{}"}, {"macaddr", "text", "08-00-2B-01-02-03", "08:00:2b:01:02:03"},
		{"interval(0)", "text", "PT24H", "24:00:00"}, {"json", "text", `{"b": 1,  "a": 2}`, `{"b": 1,  "a": 2}`}, {"point", "text", "1, 2", "(1,2)"},
		{"xml", "text", "<a/>", "<a/>"}, {"span", "text", "(1, 2)", "(1,2)"}, {"int4range", "text", "[1,2]", "[1,3)"}, {"bits", "text", "101", "101"},
		{"numeric(5,2)", "text", "1.5", "1.50"}, {"uuid", "text", "00112233445566778899AABBCCDDEEFF", "00112233-4455-6677-8899-aabbccddeeff"},
		{`"other types".citext`, "text", "Ab", "Ab"}, {"char(3)", "text", "a", "a  "}, {"code[]", "text[]", bson.A{"abc"}, "{abc}"},
		{"pair", "text[]", bson.A{"a", "b"}, "{a,b}"}, {"positive", "integer", 1, "1"}, {"positive[]", "integer[]", bson.A{1}, "{1}"},
		{"smallint", "smallint", 7, "7"}, {"integer", "smallint", 7, "7"}, {"real", "real", 19.9, "19.9"},
		{"timestamp(0)", "timestamp", "2026-01-02T03:04:05Z", "2026-01-02 03:04:05"},
	}
	// The first set is written with upserts, the second with COPY, and the third in order.
	for set, chosen := range [][]typedColumn{columns, {columns[0], columns[18]}, columns} {
		spec := r.createTyped(chosen, mapping.Column{})
		if set == 2 {
			r.sql(`alter table orders add own text; alter table items add own text`)
		}
		r.start(halting, mirror(spec))
		var fields []any
		var element bson.D
		var names, want []string
		for i, c := range chosen {
			name := fmt.Sprint("c", i)
			fields, element = append(fields, name, c.value), append(element, bson.E{Key: name, Value: c.value})
			names, want = append(names, name), append(want, c.want)
		}
		documents := many(100, func(i int) pipeline.Event { return insert(i, append(fields, "items", bson.A{element})...) })
		r.span(documents...)
		r.span(replace(0), replace(1, append(fields, "items", bson.A{element})...))
		values := "concat_ws('|', " + strings.Join(names, ", ") + ")"
		r.want(`select `+values+` from orders where id > 0 union select `+values+` from items`, strings.Join(want, "|"))
		r.sql(`update items set c0 = 'new' where parent_id = 2`)
		if set != 1 {
			r.sql(`update orders set c5 = '1 day' where id = 3; update orders set c7 = '(2,1)' where id = 4`)
		} else {
			r.sql(`update orders set c1 = 2 where id in (3, 4)`)
		}
		r.wantFindings(r.compare(pipeline.WalkRepair, documents...), "different 0 2 3 4")
		r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")
	}
}

// rejected has values that an insert rejects, or that a cast would truncate or round.
var rejected = []typedColumn{
	{stateType, "text", "lost", ""}, {stateType + "[]", "text[]", bson.A{"new", "lost"}, ""}, {"inet", "text", "10.0.0.256", ""},
	{"tsquery", "text", "a &", ""}, {"json", "text", "{", ""}, {"bit(3)", "text", "1010", ""}, {"bits[]", "text[]", bson.A{"1010"}, ""},
	{"code", "text", "no", ""}, {"code", "text", "abcd", ""}, {"char(3)", "text", "abcd", ""}, {"pair", "text[]", bson.A{"a"}, ""},
	{"positive", "integer", 0, ""}, {"interval(0)", "text", "1.5 seconds", ""}, {"numeric(5,2)[]", "text[]", bson.A{"1.005"}, ""},
	{"money", "text", "1.005", ""}, {"real[]", "text[]", bson.A{"16777217"}, ""}, {"date", "text", "2026-01-02 03:04", ""},
	{"time", "text", "03:04:05.1234567", ""}, {"timestamp(0)", "timestamp", "2026-01-02T03:04:05.5Z", ""},
}

func eachRejected(i int) pipeline.Event {
	if name := fmt.Sprint("c", i/2); i%2 == 0 {
		return insert(i, name, rejected[i/2].value)
	}
	return insert(i, "items", bson.A{bson.M{"c0": "new"}, bson.M{fmt.Sprint("c", i/2): rejected[i/2].value}, bson.M{"c0": "paid"}})
}

func rejectedValuesNameTheirColumn(r *harness) {
	r.sql(existingTypes)
	spec := r.createTyped(rejected, mapping.Column{})
	documents := append(many(2*len(rejected), eachRejected), insert(100, "c0", "new"))
	r.start(halting, mirror(spec))
	r.wantFault(r.trySpan(documents...), recovery.BadEvent, `column "c0" (`+stateType+`) of "orders"`, `"lost"`)
	r.start(parking, mirror(spec))
	r.span(documents...)
	entries := r.parked()
	for _, entry := range entries {
		if column := fmt.Sprintf(`column "c%d"`, entry.Event.ID.AsInt64()/2); !strings.Contains(entry.Reason, column) {
			r.Errorf("%s is missing from: %s", column, entry.Reason)
		}
	}
	r.want(`select id from orders union all select parent_id from items`, "100")
	if found := r.compare(pipeline.WalkVerify, documents...); len(entries) != 2*len(rejected) || found.Unfit.Count != int64(len(entries)) {
		r.Fatalf("%d documents are parked, and the findings are %+v", len(entries), found)
	}

	r.sql(`alter type ` + stateType + ` add value 'lost'`)
	entries[0].Event = documents[entries[0].Event.ID.AsInt64()]
	r.retry(entries[0])
	r.want(`select c0 from orders order by id`, "lost new")

	r.start(halting, mirror(r.createTyped([]typedColumn{{stored: "interval(0)", mapped: "text"}}, mapping.Column{Round: true})))
	r.span(insert(1, "c0", "1.5 seconds"))
	r.want(`select c0 from orders`, "00:00:02")
	r.wantFindings(r.compare(pipeline.WalkVerify, insert(1, "c0", "1.5 seconds")), "")
}

func rejectedValuesBecomeNull(r *harness) {
	r.sql(existingTypes)
	nulling := mapping.Column{OnInvalid: mapping.OnInvalidNull}
	documents := many(2*len(rejected), eachRejected)
	for _, change := range []string{`select`, `alter table orders add own text`} {
		spec := r.createTyped(rejected, nulling)
		r.sql(change)
		r.start(halting, mirror(spec))
		r.span(documents...)
		r.want(`select count(*) from orders o where jsonb_strip_nulls(to_jsonb(o)) - 'id' = '{}'`, fmt.Sprint(len(documents)))
		r.want(`select distinct position || (jsonb_strip_nulls(to_jsonb(i)) - 'parent_id' - 'position')::text from items i order by 1`,
			`0{"c0": "new"} 1{} 2{"c0": "paid"}`)
		r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")
		if nulled := r.sink.Counters()["nulled_values"]; nulled != int64(len(documents)) {
			r.Fatalf("%d values are counted, want %d", nulled, len(documents))
		}
	}

	r.start(halting, mirror(r.createTyped([]typedColumn{{stored: "mandatory", mapped: "text"}, {stored: "numeric(2)", mapped: "numeric"}}, nulling)))
	r.wantFault(r.trySpan(insert(1)), recovery.BadEvent, `column "c0" (mandatory)`)
	r.attemptLarge(insert(1, "c0", "a", "c1", 100), insert(2, "c0", "b", "c1", 99))
	r.want(`select o from orders o order by id`, "(1,a,) (2,b,99)")

	// A type that is gone must not be taken for a reason to reject every value.
	r.start(halting, mirror(r.createTyped(rejected[:1], nulling)))
	r.sql(`alter type ` + stateType + ` rename to status`)
	r.wantFault(r.trySpan(insert(1, "c0", "new")), recovery.SinkFailed, "42704")
	r.span(insert(1, "c0", "new"))
	r.want(`select c0 from orders`, "new")
}

// attemptLarge applies each event as a part of one large transaction.
func (r *harness) attemptLarge(events ...pipeline.Event) {
	r.Helper()
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error {
		for i := range events {
			if err := a.(pipeline.PartialProjector).ProjectPartial(ctx, events[i:i+1]); err != nil {
				return err
			}
		}
		return a.Project(ctx, nil)
	}))
}

func parsedColumnsInOrderedWrites(r *harness) {
	r.sql(`create table orders (id bigint primary key, n bigint references orders, host inet not null unique, spare inet, own serial)`)
	r.start(halting, mirror(mapping.Spec{ID: mapping.IDBigint, Columns: []mapping.Column{
		{Name: "n", Type: "bigint"}, {Name: "host", Type: "text"}, {Name: "spare", Type: "text", OnInvalid: mapping.OnInvalidNull},
	}}))
	r.span(mayWait(insert(1, "n", 2, "host", "::1", "spare", "none"), insert(3, "n", 2, "host", "::3"))...)
	r.span(mayWait(insert(2, "n", 1, "host", "::2"))...)
	r.settle(allFinal)
	own := r.value(`select own from orders order by id`)
	r.span(replace(1, "host", "::2"), replace(2, "host", "::1"))
	r.want(`select concat(host, spare) from orders order by id`, "::2 ::1 ::3")
	r.want(`select own from orders order by id`, own)
}

func filledColumnFollowsItsMapping(r *harness) {
	r.sql(`create table orders (id text primary key, n integer, email integer)`)
	spec := mapping.Spec{Columns: []mapping.Column{{Name: "n", Type: "integer"}, {Name: "email", Type: "text"}}}
	for range 2 {
		r.start(halting, mirror(spec))
	}
	spec.Columns[0].Type = "text"
	fault := r.fitFault("orders", spec)
	r.runRemedy(r.fault(fault, recovery.Misconfigured, `"n" of "orders" is integer, and the mapping needs text`))
	r.want(allColumns, "id:text n:text email:integer")
}

func ownColumnsAreKept(r *harness) {
	r.sql(`create table orders (pk bigserial primary key, order_id bigint unique, n integer, email text, note text default 'none');
create table items (line bigint generated always as identity, parent_id bigint, position integer, sku text, unique (parent_id, position))`)
	spec := orders
	spec.IDColumn = "order_id"
	r.start(halting, mirror(spec))
	r.span(insert(1, "n", 1, "items", bson.A{"a", "b"}), insert(2, "n", 2), insert(3))
	r.sql(`update orders set note = 'mine' where order_id = 1`)
	documents := []pipeline.Event{replace(1, "n", 3, "items", bson.A{"a", "c", "d"}), replace(2, "n", 4), insert(4, "n", 5)}
	r.span(append(documents, remove(3))...)
	r.sql(`update orders set n = 0; update items set sku = ''`)
	r.wantFindings(r.compare(pipeline.WalkRepair, documents...), "different 1 2 4")
	r.want(`select o from orders o order by pk`, "(1,1,3,,mine) (2,2,4,,none) (4,4,5,,none)")
	r.want(`select line || sku from items order by line`, "1a 2c 3d")
	r.want(`select last_value from pg_sequences where schemaname = 'public' order by sequencename`, "3 4")

	// A trigger that changes rows before an insert also changes those that turn out to be updates.
	r.sql(`create function lower_email() returns trigger language plpgsql as 'begin new.email = lower(new.email); return new; end';
create trigger lower_email before insert on orders for each row execute function lower_email()`)
	r.span(replace(1, "email", "Updated"), insert(5, "email", "Inserted"))
	r.want(`select email from orders order by order_id`, "updated inserted")
}

func ownColumnsAreChecked(r *harness) {
	r.sql(existingTypes + `create table orders (id text primary key, pk bigserial, state ` + stateType + `, owner text not null)`)
	spec := mapping.Spec{Columns: []mapping.Column{{Name: "state", Type: "text"}}}
	r.start(halting, mirror(spec))
	r.release()
	_, statement, _ := strings.Cut(r.fit("orders", false).Warning, `"owner" of "orders" is NOT NULL`)
	r.runRemedy(&recovery.Fault{Remedy: statement})

	admin, config := r.pool, r.pool.Config()
	config.ConnConfig.User = config.ConnConfig.Database
	r.sql(fmt.Sprintf(`create user %s password '%s'; grant usage on schema tidemark to %[1]s; grant all on all tables in schema tidemark, public to %[1]s`,
		config.ConnConfig.User, config.ConnConfig.Password))
	pool, err := pgxpool.NewWithConfig(r.Context(), config)
	r.must(err)
	defer pool.Close()
	defer r.release()
	r.pool = pool
	r.must(r.prepare(mirror(spec)))
	if remarks := r.checkRemarks(); !strings.Contains(remarks, `grant usage on schema "other types"`) || !strings.Contains(remarks, "public.orders_pk_seq") {
		r.Fatal(remarks)
	}
	_, err = admin.Exec(r.Context(), r.sink.Script())
	r.must(err)
	r.start(halting, mirror(spec))
	r.span(insert(1, "state", "new"))
	r.want(`select o from orders o`, "(1,1,new,)")
}
