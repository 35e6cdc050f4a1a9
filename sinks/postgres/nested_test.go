package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestNestedChildren(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"rows follow their documents, whatever is attached": nestedRowsFollowTheirDocuments,
		"damage is found and repaired":                      nestedDamageIsRepaired,
		"statements shrink":                                 nestedStatementsShrink,
		"a delete waits only for the rows that it reaches":  nestedDeleteWaitsForItsReferrers,
		"rows wait for the document that they refer to":     func(r *harness) { r.makeNestedRowsWait(10) },
		"a changed key has a remedy":                        changedChildKeyHasARemedy,
	})
}

var wholeValue = []mapping.Column{{Name: "v", Path: ".", Type: mapping.TypeText}}

// nested maps documents of the form {items: [{lots: [VALUE], tags: {KEY: [VALUE]}}], attributes: {KEY: VALUE}}.
var nested = mapping.Spec{ID: mapping.IDBigint, Children: []mapping.Child{
	{Table: "items", Children: []mapping.Child{
		{Table: "lots", Columns: wholeValue},
		{Table: "tags", Entries: true, Children: []mapping.Child{{Table: "tag_values", Path: ".", Columns: wholeValue}}},
	}},
	{Table: "attributes", Entries: true, Columns: wholeValue},
}}

const (
	// wrongNestedRows compares the children with what Postgres itself finds in the parents' documents.
	wrongNestedRows = `
with i as (select id, n - 1 as at, item from orders, jsonb_array_elements(doc->'items') with ordinality e (item, n)),
t as (select id, at, key, value from i, jsonb_each(item->'tags')),
wanted (r) as (
    select row('item', id, at, item)::text from i
    union all select row('lot', id, at, n - 1, v)::text from i, jsonb_array_elements_text(item->'lots') with ordinality e (v, n)
    union all select row('tag', id, at, key, value)::text from t
    union all select row('value', id, at, key, n - 1, v)::text from t, jsonb_array_elements_text(value) with ordinality e (v, n)
    union all select row('attribute', id, key, value)::text from orders, jsonb_each_text(doc->'attributes')),
stored (r) as (
    select row('item', parent_id, position, doc)::text from items
    union all select row('lot', parent_id, parent_position, position, v)::text from lots
    union all select row('tag', parent_id, parent_position, key, doc)::text from tags
    union all select row('value', parent_id, parent_position, parent_key_2, position, v)::text from tag_values
    union all select row('attribute', parent_id, key, v)::text from attributes)
select coalesce('missing ' || wanted.r, 'extra ' || stored.r) from wanted full join stored using (r) where wanted.r is null or stored.r is null`

	// keysToAncestors takes the action on delete.
	keysToAncestors = `
alter table items add foreign key (parent_id) references orders on delete %[1]s;
alter table lots add foreign key (parent_position, parent_id) references items (position, parent_id) on delete %[1]s;
alter table tags add foreign key (parent_id, parent_position) references items on delete %[1]s;
alter table tag_values add foreign key (parent_id, parent_position, parent_key_2) references tags on delete %[1]s;
alter table tag_values add foreign key (parent_id, parent_position) references items on delete %[1]s;`

	ownColumns = `alter table lots add note text; alter table tag_values add note text; alter table attributes add note text;`
)

// wantNestedRows runs wrongNestedRows without JIT compilation, which would take far longer than the query.
func (r *harness) wantNestedRows() {
	r.Helper()
	r.sql(`create or replace function wrong_rows() returns setof text language sql set jit = off as $$` + wrongNestedRows + `$$`)
	r.want(`select wrong_rows()`, "")
}

func randomNestedOrder(random *rand.Rand, id int) pipeline.Event {
	array := func(element func() any) bson.A {
		elements := bson.A{}
		for range random.IntN(4) {
			elements = append(elements, element())
		}
		return elements
	}
	entries := func(value func() any) bson.D {
		keys, fields := []string{"", "0", "1", `q"\`, "a,b}", "é\n", "NULL"}, bson.D{}
		for _, at := range random.Perm(len(keys))[:random.IntN(4)] {
			fields = append(fields, bson.E{Key: keys[at], Value: value()})
		}
		return fields
	}
	value := func() any { return fmt.Sprint(random.IntN(2)) }
	item := func() any { return bson.M{"lots": array(value), "tags": entries(func() any { return array(value) })} }
	return insert(id, "items", array(item), "attributes", entries(value))
}

func nestedRowsFollowTheirDocuments(r *harness) {
	random := rand.New(rand.NewPCG(1, 2))
	ofTenants := nested
	ofTenants.Origin, ofTenants.Deletes = "tenant", mapping.DeletesSoft
	for _, c := range []struct {
		spec     mapping.Spec
		attached string
		oneLane  bool
	}{
		{nested, "", false},
		{ofTenants, ownColumns, false},
		{nested, fmt.Sprintf(keysToAncestors, "cascade") + ownColumns, false},
		{nested, fmt.Sprintf(keysToAncestors, "restrict") + `alter table orders add up bigint references orders`, true},
	} {
		r.sql(`drop table if exists orders, items, lots, tags, tag_values, attributes`)
		r.must(r.prepare(mirror(c.spec)))
		r.sql(c.attached)
		r.start(halting, mirror(c.spec))
		if shape := r.fit("orders", false); shape.OneLane != c.oneLane {
			r.Errorf("with %s, the shape is %+v", c.attached, shape)
		}
		r.span(many(100, func(id int) pipeline.Event { return randomNestedOrder(random, id) })...) // enough for a COPY
		for range 2 {
			r.span(many(30, func(int) pipeline.Event {
				e := randomNestedOrder(random, random.IntN(20))
				e.Op = pipeline.OpReplace
				if random.IntN(6) == 0 {
					e.Op, e.Document = pipeline.OpDelete, nil
				}
				return e
			})...)
			r.wantNestedRows()
		}
	}

	r.sql(ownColumns)
	r.span(replace(1, "items", bson.A{bson.M{"lots": bson.A{"a", "b"}}, bson.M{"lots": bson.A{"c"}}}, "attributes", bson.M{"x": "1", "y": "2"}))
	r.sql(`update lots set note = 'kept'; update attributes set note = 'kept'`)
	r.span(replace(1, "items", bson.A{bson.M{"lots": bson.A{"d"}}}, "attributes", bson.M{"y": "3", "z": "4"}))
	r.want(`select concat(v, note) from lots where parent_id = 1 union all (select concat(key, v, note) from attributes where parent_id = 1 order by key)`,
		"dkept y3kept z4")
}

func nestedDamageIsRepaired(r *harness) {
	item := bson.D{{Key: "lots", Value: bson.A{"a", "b"}}, {Key: "tags", Value: bson.M{"k": bson.A{"c"}}}}
	documents := many(9, func(id int) pipeline.Event {
		return insert(id, "items", bson.A{item, bson.M{}, item}, "attributes", bson.M{"x": "1"})
	})
	r.start(halting, mirror(nested))
	r.span(documents...)
	for _, attached := range []string{"", fmt.Sprintf(keysToAncestors, "no action") + ownColumns} {
		r.sql(attached + `
delete from lots where (parent_id, parent_position, position) = (1, 2, 0); update tag_values set v = 'wrong' where parent_id = 2 and parent_position = 0;
insert into lots values (3, 1, 0, 'in an empty item'), (4, 0, 2, 'beyond the end'), (5, 0, -1, 'before the start');
insert into attributes values (6, 'other', 'key'), (99, 'x', 'of no document');
update attributes set key = 'X' where parent_id = 7;
insert into items values (8, 3); insert into tags values (8, 3, 'k'); insert into tag_values values (8, 3, 'k', 0)`)
		const findings = "extra 99; different 1 2 3 4 5 6 7 8"
		r.wantFindings(r.compare(pipeline.WalkVerify, documents...), findings)
		r.wantFindings(r.compare(pipeline.WalkRepair, documents...), findings)
		r.wantNestedRows()
		r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")
	}
	r.wantFindings(r.compare(pipeline.WalkRepair, documents[1:]...), "extra 0")
	r.wantNestedRows()
}

func nestedStatementsShrink(r *harness) {
	order := func(items, values int) []pipeline.Event {
		item := bson.M{"tags": bson.M{"k": slices.Repeat(bson.A{"a"}, values)}}
		return []pipeline.Event{replace(1, "items", slices.Repeat(bson.A{item}, items))}
	}
	r.start(halting, mirror(nested))
	r.sql(fmt.Sprintf(keysToAncestors, "no action"))
	r.span(order(3, 60)...)
	r.cancelAbove(40, "tag_values")
	r.untilItFits(projecting(order(2, 1)))
	r.wantNestedRows()
	r.want(`select count(*) from tag_values`, "2")
}

func nestedDeleteWaitsForItsReferrers(r *harness) {
	spec := nested
	spec.Columns = []mapping.Column{{Name: "of", Type: mapping.TypeBigint}, {Name: "attribute", Type: mapping.TypeText}}
	r.start(parking, mirror(spec))
	r.sql(`alter table orders add foreign key (of, attribute) references attributes on delete cascade`)
	r.span(insert(1, "attributes", bson.M{"x": "1", "y": "2"}), insert(2, "of", 1, "attribute", "x"))
	r.span(replace(2, "of", "a bad value"))
	r.span(replace(1, "attributes", bson.M{"x": "1"}))
	r.wantParked("2")
	r.span(replace(1, "attributes", bson.M{"y": "2"})) // it would delete the row of a parked document
	r.wantParked("2 1")
	r.want(`select key from attributes`, "x")
}

// makeNestedRowsWait has rows wait in the ledger, and then in a large transaction, where one has a value of that many bytes.
func (r *harness) makeNestedRowsWait(valueBytes int) {
	random := rand.New(rand.NewPCG(3, 4))
	r.start(halting, mirror(nested))
	r.sql(fmt.Sprintf(keysToAncestors, "cascade") + `alter table orders add up bigint generated always as (id / 10 * 10) stored references orders`)
	group := func(from int) []pipeline.Event { // the documents refer to the last one
		return many(10, func(i int) pipeline.Event { return randomNestedOrder(random, from+9-i) })
	}
	inLedger := group(0)
	r.span(mayWait(inLedger[:9]...)...)
	r.want(`select count(*) from tidemark.waiting`, "9")
	r.span(mayWait(inLedger[9])...)
	r.settle(allFinal)

	inTransaction := group(10)
	inTransaction[0] = insert(19, "attributes", bson.M{"x": strings.Repeat("x", valueBytes)}, "items", bson.A{bson.M{"tags": bson.M{"k": bson.A{"a"}}}})
	r.attemptLarge(inTransaction...)
	r.want(`select count(*) from orders`, "20")
	r.wantNestedRows()
}

func changedChildKeyHasARemedy(r *harness) {
	arrays := mapping.Spec{ID: mapping.IDBigint, Children: []mapping.Child{{Table: "lots", Columns: wholeValue}, {Table: "attributes", Columns: wholeValue}}}
	r.start(halting, mirror(arrays))
	r.span(insert(1, "attributes", bson.A{"a"}, "lots", bson.A{"a"}))
	for _, table := range []string{`"lots"`, `"attributes"`} {
		fault := r.fault(r.prepare(mirror(nested)), recovery.Misconfigured, table)
		fault.Remedy = strings.TrimSuffix(fault.Remedy, ", or name another table")
		r.runRemedy(fault)
	}
	r.start(halting, mirror(nested))
	item := bson.M{"lots": bson.A{"a"}}
	r.rebuildWith(insert(1, "attributes", bson.M{"x": "1", "y": "2"}, "items", bson.A{item, item}))
	r.wantNestedRows()
}
