package viewcompile_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewcompile"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
)

// These tests run plans without the sink. The package viewtest has drawn queries, and runs them through the sink.

const schema = `
create schema tidemark;
create table customers (id integer primary key, name text, country varchar(9), doc jsonb);
create table orders (id integer primary key, customer integer, total numeric, status text, weight double precision, tags text[]);
create table items (parent_id integer, position integer, sku text, qty smallint, primary key (parent_id, position));
create table notes (customer bigint, "Text's" text);
create function lookup(integer) returns text stable language sql as 'select name from customers where id = $1'`

// values holds what each column can be.
var values = map[string][][]string{
	"customers": {{"1", "2", "3", "4"}, {"'a'", "'B'", "'b'", "null"}, {"'fr'", "'de'", "null"}, {`'{"n": 1}'`, `'{"n": 2}'`, "null"}},
	"orders": {
		{"1", "2", "3", "4", "5", "6", "7"}, {"1", "2", "3", "5", "null"}, {"1", "2.5", "-3.125", "40", "0", "2.5", "'NaN'", "null"},
		{"'a'", "'b'", "null"}, {"0.1", "1e17", "0.7", "null"}, {"'{a,b}'", "'{}'", "'{a,a}'", "null"},
	},
	"items": {{"1", "2", "3", "4"}, {"0", "1", "2"}, {"'a'", "'b'", "null"}, {"1", "2", "3", "null"}},
	"notes": {{"1", "2", "null"}, {"'a'", `'\'`, "null"}},
}

type database struct {
	*testing.T
	conn *pgx.Conn
}

// begin returns a transaction that has the tables, and that is rolled back when the test ends.
func begin(t *testing.T, pg *integration.Postgres) database {
	tx, err := pg.Pool().Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tx.Rollback(context.WithoutCancel(t.Context())) })
	db := database{t, tx.Conn()}
	db.exec(schema)
	return db
}

func (db database) exec(sql string) {
	db.Helper()
	if _, err := db.conn.Exec(db.Context(), sql); err != nil {
		db.Fatalf("%v\n%s", err, sql)
	}
}

func (db database) rows(query string) []string {
	db.Helper()
	rows, _ := db.conn.Query(db.Context(), "select whole::text from ("+query+"\n) whole order by 1", pgx.QueryExecModeExec)
	found, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		db.Fatalf("%v\n%s", err, query)
	}
	return found
}

func (db database) compile(sql string, full bool) (*viewplan.Plan, error) {
	return viewcompile.Compile(db.Context(), db.conn, viewplan.Definition{Name: pgx.Identifier{"public", "result"}, SQL: sql, Full: full, ID: "a"})
}

func (db database) create(name string, columns []viewplan.Column, query string, indexes []viewplan.Index) {
	var definitions []string
	for _, column := range columns {
		definitions = append(definitions, pgx.Identifier{column.Name}.Sanitize()+" "+column.Type)
	}
	db.exec(fmt.Sprintf("create table %s (%s)", name, strings.Join(definitions, ", ")))
	if query != "" {
		db.exec("insert into " + name + " " + query)
	}
	db.index(name, indexes)
}

func (db database) index(table string, indexes []viewplan.Index) {
	for _, index := range indexes {
		if index.Expression == "" {
			index.Expression = `"` + strings.Join(index.Columns, `"), ("`) + `"`
		}
		db.exec(fmt.Sprintf("create index on %s using %s ((%s))", table, cmp.Or(index.Method, "btree"), index.Expression))
	}
}

// install does what the sink does with a plan.
func (db database) install(plan *viewplan.Plan) {
	db.exec("set local search_path = " + plan.Settings["search_path"])
	for _, t := range plan.Hidden {
		db.create("tidemark."+t.Name, t.Columns, t.Query, t.Indexes)
	}
	db.create("result", plan.Columns, plan.Fill, plan.Indexes)
	for _, t := range plan.Scratch {
		db.create("pg_temp."+t.Name, t.Columns, "", nil)
	}
	for _, input := range plan.Inputs {
		db.create("pg_temp."+input.Changes.Name, input.Changes.Columns, "", nil)
		db.index(input.Table.Sanitize(), input.Indexes)
		var row string
		for _, column := range input.Changes.Columns[:len(input.Changes.Columns)-1] {
			row += "ROW." + pgx.Identifier{column.Name}.Sanitize() + ", "
		}
		db.exec(fmt.Sprintf(`
create function %[1]s() returns trigger language plpgsql as $$ begin
  if tg_op <> 'INSERT' then insert into pg_temp.%[1]s values (%[3]s -1); end if;
  if tg_op <> 'DELETE' then insert into pg_temp.%[1]s values (%[4]s 1); end if;
  return null;
end $$;
create trigger capture after insert or update or delete on %[2]s for each row execute function %[1]s()`,
			input.Changes.Name, input.Table.Sanitize(), strings.ReplaceAll(row, "ROW.", "old."), strings.ReplaceAll(row, "ROW.", "new.")))
	}
	db.exec("create function upkeep() returns void language plpgsql set enable_seqscan = off set jit = off as $body$" + plan.Upkeep + "$body$")
}

// change returns a statement that adds, replaces or removes some rows of a table.
func change(random *rand.Rand, table string) string {
	var row []string
	for _, choices := range values[table] {
		row = append(row, choices[random.IntN(len(choices))])
	}
	key := map[string]string{"customers": "id", "orders": "id", "items": "parent_id", "notes": "customer"}[table]
	remove := fmt.Sprintf("delete from %s where %s is not distinct from %s;", table, key, row[0])
	insert := fmt.Sprintf("insert into %s values (%s) on conflict do nothing;", table, strings.Join(row, ", "))
	return []string{remove, remove + insert, remove + insert, insert, insert, insert}[random.IntN(6)]
}

// kept lists queries, each with the tables whose changes can cost a whole pass.
var kept = []struct{ sql, wholePass string }{
	{`select id, total * 2 as twice from orders where status = 'a' order by 1; `, ""},
	{`select status from orders -- not 'today'`, ""},
	{`select * from notes`, ""},
	{`select n."Text's", c.name from notes n join customers c on c.id = n.customer where "Text's" <> '\'`, ""},
	{`select o.id, c.name from orders o join customers c on c.id = o.customer`, ""},
	{`select o.id, c.name from orders o left join customers c on c.id = o.customer where c.name is null`, ""},
	{`select o.id, c.id as c from orders o right join customers c on c.id = o.customer and o.status = 'a'`, ""},
	{`select o.id, c.name from orders o full join customers c on c.id = o.customer`, ""},
	{`select id, name, status from orders full join customers using (id) full join (select parent_id as id, sku from items) i using (id)`, ""},
	{`select customer, count(*) from orders natural join notes group by 1`, ""},
	{`select j.name, j.sku from (customers c join items i on i.parent_id = c.id) j`, ""},
	{`select a.id, b.id as other from orders a join orders b on a.customer = b.customer and a.id < b.id`, ""},
	{`select a.id, b.id as other from customers a join customers b on lower(a.name) = lower(b.name)`, ""},
	{`select i.sku, o.id from items i join (orders o left join customers c on c.id = o.customer) on coalesce(c.id, 1) = i.qty`, "items"},
	{`select o.id, c.id as c from orders o join customers c on c.id < o.customer`, "customers"},
	{`select c.country, count(*), sum(o.total), avg(o.total), min(o.total), max(c.name) from orders o left join customers c on c.id = o.customer group by 1`, ""},
	{`select c.id, c.name, count(o.id), sum(i.qty), avg(i.qty) from customers c left join orders o on o.customer = c.id left join items i on i.parent_id = o.id group by c.id`, ""},
	{`select c.country, count(*), sum(o.total) from orders o left join customers c on c.id = o.customer where c.name is distinct from 'a' group by 1`, ""},
	{`select c.name, p.status, avg(i.qty) from items i join orders o on o.id = i.parent_id left join customers c on c.id = o.customer left join orders p on p.id = i.qty group by 1, 2`, ""},
	{`select o.status, sum(n.n) from orders o join (select customer, count(*) as n from notes group by 1) n using (customer) group by 1`, ""},
	{`select count(*), sum(total), bool_and(total > 1), bool_or(status = 'a') from orders`, ""},
	{`select max(total) from orders having count(*) > 2`, "orders"},
	{`select sum(6 / total) filter (where total <> 0), count(*) filter (where status = 'a') from orders group by customer having count(*) > 1`, ""},
	{`select id % 2 as odd, max(total) from orders group by 1`, ""},
	{`select count(*) from orders group by 'a'::text`, ""},
	{`select status, count(distinct customer), sum(weight) from orders group by status`, ""},
	{`select upper(c.name), array_agg(o.id order by o.id desc) from orders o left join customers c on c.id = o.customer group by 1`, ""},
	{`select o.id, o.status, jsonb_agg(i) as items, string_agg(i.sku, ',') from orders o left join items i on i.parent_id = o.id group by o.id`, ""},
	{`select c.name, count(*), count(distinct o.status) as n from orders o full join customers c on c.id = o.customer group by 1`, ""},
	{`select (select name from customers c where c.id = o.customer), count(*) from orders o group by 1`, ""},
	{`select distinct status, customer from orders`, ""},
	{`select distinct on (customer) customer, id from orders order by customer, total desc, id`, ""},
	{`select distinct on (id % 2) id, count(*) from orders group by id order by id % 2, id desc`, ""},
	{`select id, rank() over w, sum(total) over (w rows 1 preceding) from orders window w as (partition by customer order by id)`, ""},
	{`select id, count(*) over (partition by status), max(id) over (partition by customer) from orders`, ""},
	{`select status, customer, sum(count(*)) over (partition by status) from orders group by 1, 2 having count(*) < 3`, ""},
	{`select id from customers c where exists (select from orders o where o.customer = c.id and not exists (select from items where parent_id = o.id))`, ""},
	{`select id from customers where id in (select customer from orders group by 1 having count(*) > 1)`, ""},
	{`select id from orders where (customer, status) in (select id, name from customers)`, ""},
	{`select id, status in (select name from customers) as known from orders where customer not in (select qty from items where position = 0)`, "customers items"},
	{`select id from orders where total > (select avg(qty) from items) and exists (select from notes)`, "items notes"},
	{`select id from orders where id > all (select qty from items)`, "items"},
	{`select (select count(*) from orders) as a, (select count(*) from items) as b`, ""},
	{`select customer, sum(id) from orders group by 1 having sum(id) > (select count(*) from items where parent_id = customer)`, ""},
	{`select c.id, to_jsonb(l) as last from customers c left join lateral (select id, total from orders where customer = c.id order by id desc limit 1) l on true`, ""},
	{`select c.id, (select json_agg(x) from (select id from orders where customer = c.id order by id desc) x) from customers c`, ""},
	{`select o.id, t, n from orders o, unnest(tags) with ordinality u(t, n)`, ""},
	{`select unnest(tags) as tag, id from orders`, ""},
	{`select c.id, r.n from customers c, jsonb_to_record(c.doc) r(n integer)`, ""},
	{`select g, count(o.id) from generate_series(1, 3) g left join orders o on o.customer = g group by g`, ""},
	{`select v.label, o.id from (values ('a', 'new'), ('b', 'old')) v(status, label) left join orders o using (status)`, ""},
	{`with spent(who, n) as (select customer, count(*) from orders group by 1) select a.who, b.who as other from spent a join spent b on a.n = b.n`, ""},
	{`select status, id from orders union all select name, 1.5 from customers union all select 'x', count(*) from items union all select 'y', 0`, ""},
	{`with shares as (select o.id, c.name, total, 6 / total as share from orders o, customers c where c.id = o.customer) select name, max(share) from shares where total <> 0 group by 1`, ""},
	{`select * from (select id, 6 / total as share from orders where total <> 0 offset 0) s where share > 1`, ""},
	{`select distinct status from orders union all select name from customers c where not exists (select from items where sku = c.name)`, ""},
	{`select status from orders union select name from customers`, ""},
	{`select status from orders intersect select name from customers except select distinct sku from items where position = 0`, ""},
	{`select id, status collate "C" as status, row_to_json(o) from orders o`, ""},
}

func TestPlansKeepTheirViews(t *testing.T) {
	pg := integration.StartPostgres(t)
	for i, test := range kept {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Log(test.sql)
			db, random := begin(t, pg), rand.New(rand.NewPCG(19, uint64(i)))
			plan, err := db.compile(test.sql, false)
			if err != nil {
				t.Fatal(err)
			}
			var tables, wholePass []string
			for _, input := range plan.Inputs {
				tables = append(tables, input.Table[1])
				db.exec(change(random, input.Table[1]) + change(random, input.Table[1]))
				if input.WholePass {
					wholePass = append(wholePass, input.Table[1])
				}
			}
			if got := strings.Join(wholePass, " "); got != test.wholePass {
				t.Errorf("a whole pass for %q, want %q", got, test.wholePass)
			}
			db.install(plan)
			// The plan's query differs from the user's only where that leaves an order open.
			query := strings.TrimRight(test.sql, "; ")
			if strings.Contains(query, "jsonb_agg(i)") || strings.Contains(query, "sum(weight)") {
				query = plan.Query
			}
			var history string
			for range 25 {
				var changes string
				for range 1 + random.IntN(4) {
					changes += change(random, tables[random.IntN(len(tables))])
				}
				history += changes + "\n"
				db.exec(changes + "select upkeep()")
				if got, want := db.rows("table result"), db.rows(query); !slices.Equal(got, want) {
					t.Fatalf("the view has %q, want %q, after\n%s\n%s", got, want, history, plan.Upkeep)
				}
			}
			for _, hidden := range plan.Hidden {
				if got, want := db.rows("table "+hidden.Name), db.rows(hidden.Query); !slices.Equal(got, want) {
					t.Errorf("%s has %q, want %q", hidden.Name, got, want)
				}
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	db := begin(t, integration.StartPostgres(t))
	for _, test := range []struct {
		sql, reason string
		worksInFull bool
	}{
		{`select id from orders order by total limit 3`, "limit", true},
		{`select id, rank() over (order by total) from orders`, "window without partition by", true},
		{`select status, count(*) from orders group by rollup (status)`, "rollup", true},
		{`with recursive r as (select id from orders union select id + 1 from r where id < 9) select * from r`, "recursive", true},
		{`select id from orders except all select id from customers`, "except all", true},
		{`select array_agg(id) from (select id from orders order by total) o`, "order from a subquery", true},
		{`select id, now() from orders`, "now()", false},
		{`select id, current_date as day from orders`, "current_", false},
		{`select id, 'today'::date as day from orders`, "'today'", false},
		{`select id, age('2020-01-01'::date) from orders`, "age()", false},
		{`select id from orders where random() < 0.5`, "random()", false},
		{`select lookup(customer) from orders`, "lookup()", false},
		{`select id from orders tablesample system (5)`, "tablesample", false},
		{`select xmin::text as version from orders`, "system column", false},
		{`select id from orders for update`, "for update", false},
		{`select nothing from orders`, `"nothing" does not exist`, false},
		{`select id from orders; drop table orders`, "multiple commands", false},
		{`with gone as (delete from orders returning id) select * from gone`, "data-modifying", false},
		{`select 1 as one`, "reads no table", false},
		{"select id from orders --" + strings.Repeat("x", 64<<10), "the limit is 65536", false},
	} {
		var refusal *viewplan.RefusalError
		if _, err := db.compile(test.sql, false); !errors.As(err, &refusal) || !strings.Contains(refusal.Reason, test.reason) {
			t.Errorf("%.80s: got %v, want a refusal for %s", test.sql, err, test.reason)
			continue
		}
		_, err := db.compile(test.sql, true)
		if advised := strings.Contains(refusal.Remedy, "refresh: full"); advised != test.worksInFull || (err == nil) != test.worksInFull {
			t.Errorf("%.80s: the remedy is %q, and refresh: full gives %v", test.sql, refusal.Remedy, err)
		}
	}
}
