package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestMirror(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"replaces children with their parent":              childrenFollowTheirParent,
		"writes every type the same by COPY and by upsert": copyAndUpsertAgreeOnEveryType,
		"accepts any name":                                 anyNameIsQuoted,
		"falls back from COPY if rows exist":               copyFallsBack,
		"writes more than one buffer":                      largeSpans,
		"names a bad event":                                badEventIsNamed,
		"gives an event only to its targets":               eventsReachOnlyTheirTargets,
	})
}

func childrenFollowTheirParent(r *harness) {
	r.start(halting, mirror(orders))
	r.span(insert(1, "n", 1, "items", bson.A{"a", "b", "c"}), insert(2, "n", 2, "items", bson.A{"d"}), insert(3, "items", bson.A{"e"}), insert(4, "draft", true))
	r.want(allItems, "1.0=a 1.1=b 1.2=c 2.0=d 3.0=e")
	r.span(replace(1, "n", 5, "items", bson.A{"c"}), replace(2, "draft", true, "items", bson.A{"d"}), remove(3), replace(4, "n", 4),
		remove("no bigint"), insert("no bigint", "draft", true))
	r.want(allOrders, "1=5 4=4")
	r.want(allItems, "1.0=c")
}

// COPY and the upsert read the same bytes in different ways, and so does the comparison.
func copyAndUpsertAgreeOnEveryType(r *harness) {
	var m mapping.Spec
	var full, empty []any
	samples := map[mapping.Type]any{
		"id": 7, "text": `a,"{b}`, "boolean": true, "integer": -3, "bigint": int64(1) << 60, "numeric": 0.125, "double": 1e300,
		"timestamptz": time.Unix(1e9, 0), "date": "2026-01-02", "uuid": "00112233-4455-6677-8899-aabbccddeeff",
		"bytea": []byte{0, 255}, "jsonb": bson.M{"a": bson.A{1}}, "smallint": -300, "real": 0.25, "timestamp": time.Unix(1e9, 0),
	}
	for _, kind := range mapper.Types() {
		value, ok := samples[kind]
		if !ok {
			r.Fatalf("the type %s has no sample value; add one above", kind)
		}
		one, list := "one_"+string(kind), "list_"+string(kind)
		m.Columns = append(m.Columns, mapping.Column{Name: one, Type: kind}, mapping.Column{Name: list, Type: kind + "[]"})
		full, empty = append(full, one, value, list, bson.A{value, nil, value}), append(empty, list, bson.A{})
	}
	documents := many(300, func(i int) pipeline.Event { return insert(i, [][]any{full, empty, nil}[i%3]...) })
	r.start(halting, mirror(m))
	r.span(documents...)
	r.want(`select (list_integer, list_date, one_text) from orders where id in ('0', '1', '2') order by id`,
		`("{-3,NULL,-3}","{2026-01-02,NULL,2026-01-02}","a,""{b}") ({},{},) (,,)`)
	const all = `select o from orders o order by id`
	copied := r.value(all)
	r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")
	r.sql(`update orders set list_text = '{x}', one_bigint = 1`)
	r.span(documents...)
	r.want(all, copied)
}

func anyNameIsQuoted(r *harness) {
	odd := []string{"order", `a"b`, "%s %[1]d%", "$1", "$tidemark$", `it's\`, "c0", "n", "same", "t", "excluded", "x;--\ny"}
	var columns []mapping.Column
	element := bson.D{}
	for _, name := range odd {
		columns, element = append(columns, mapping.Column{Name: name, Path: "v." + fmt.Sprint(len(columns)), Type: mapping.TypeText}),
			append(element, bson.E{Key: fmt.Sprint(len(element)), Value: name})
	}
	parent, child := pgx.Identifier{`s'%d\`, `a"b $tidemark$ %s`}, pgx.Identifier{`%v'; --`}
	target := strings.Join(parent, ".")
	projector := func(columns []mapping.Column) postgres.Projector {
		return postgres.Mirror("orders", parent, postgres.Mapped(mapping.Spec{
			Columns: columns, Children: []mapping.Child{{Table: child[0], Path: "items", Columns: columns}},
		}))
	}
	r.sql(postgres.New(r.pool, projector(nil)).Script())
	r.sql(postgres.New(r.pool, projector(columns[:6])).Script())
	r.start(halting, projector(columns))
	documents := many(150, func(i int) pipeline.Event { return insert(i, "v", element, "items", bson.A{bson.M{"v": element}}) })
	r.span(documents...)
	r.span(documents[0], remove(1))
	r.sql(`update ` + child.Sanitize() + ` set "$1" = null where parent_id = '2'`)
	walk := r.beginWalk(target, pipeline.WalkRepair)
	r.span(chunkOf(walk, documents[:149]...)...)
	r.wantFindings(r.finish(walk), "missing 1; extra 149; different 2")
	for _, name := range odd {
		r.want(fmt.Sprintf(`select count(*) || min(p.%[1]s) from %s p join %s c on parent_id = id and c.%[1]s = p.%[1]s`,
			pgx.Identifier{name}.Sanitize(), parent.Sanitize(), child.Sanitize()), "149"+name)
	}
}

func copyFallsBack(r *harness) {
	r.start(halting, mirror(orders))
	walk := r.beginWalk("orders", pipeline.WalkCopy)
	r.sql(`insert into orders values (7, -1), (250, -1); insert into items values (5, 3, 'orphan'), (7, 0, 'draft'), (250, 1, 'old')`)
	documents := many(400, func(i int) pipeline.Event { return insert(i, "n", i, "draft", i == 7, "items", bson.A{"a"}) })
	r.span(chunkOf(walk, append(documents[:200:200], insert(3, "n", -3, "items", bson.A{"a"}))...)...) // a second shard has 3 too
	r.span(chunkOf(walk, documents[200:]...)...)
	r.want(`select count(*) from orders where n = id`, "398")
	r.want(`select n from orders where n <> id`, "-3")
	r.want(`select count(*) || min(sku) || max(sku) from items`, "399aa")
}

func largeSpans(r *harness) {
	r.start(halting, mirror(orders))
	pad := strings.Repeat("x", 40<<10)
	documents := many(120, func(i int) pipeline.Event { return insert(i, "email", pad, "items", bson.A{pad, fmt.Sprint(i)}) })
	for range 2 { // by COPY, and then over those rows
		r.span(documents...)
		r.want(`select count(*) from orders join items on parent_id = id and sku in (email, id::text)`, "240")
	}
	r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")
}

func badEventIsNamed(r *harness) {
	r.start(halting, mirror(orders))
	documents := many(300, func(i int) pipeline.Event { return insert(i, "n", i) })
	documents[200] = insert(200, "n", 42.5)
	documents[200].Position = at("bad").Position
	for _, span := range [][]pipeline.Event{documents, documents[199:202]} {
		fault := r.fault(r.trySpan(span...), recovery.BadEvent, "shop.orders", "_id 200", "42.5", `column "n"`)
		if fault.Event.IsZero() {
			r.Fatal("the fault has no position")
		}
	}
	r.wantFault(r.trySpan(insert("seven")), recovery.BadEvent, "_id seven", `column "id"`)
}

func eventsReachOnlyTheirTargets(r *harness) {
	r.sql(`create table seen (n serial, what text)`)
	note := func(name string) postgres.Projector {
		return postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
			_, err := tx.Exec(ctx, `insert into seen (what) values ($1)`, name+c.Key)
			return err
		}, postgres.Named(name))
	}
	r.start(halting, mirror(orders), note("a"), note("b"), note("a"))
	first, second := insert(1), insert(2)
	first.Except = []string{"orders", "a"}
	r.span(first, second)
	r.span(chunkOf(r.beginWalk("b", pipeline.WalkCopy), insert(3))...)
	r.span(chunkOf(r.beginWalk("orders", pipeline.WalkCopy), insert(4))...)
	r.want(`select what from seen order by n`, "b1 a2 b2 a2 b3")
	r.want(allOrders, "2= 4=")
}
