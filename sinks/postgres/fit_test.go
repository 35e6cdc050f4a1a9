package postgres_test

import (
	"context"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestSchema(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"gains columns, and loses none":             columnsAreOnlyAdded,
		"leaves a change of type to the operator":   typesAreNeverChanged,
		"notices a table that was recreated":        recreatedTableGetsANewIncarnation,
		"gives up on a lock":                        alterWaitsBriefly,
		"of the first release is read and upgraded": firstReleaseIsUpgraded,
	})
}

const allColumns = `select attname || ':' || atttypid::regtype from pg_attribute where attrelid = 'orders'::regclass and attnum > 0 and not attisdropped order by attnum`

func (r *harness) runRemedy(fault *recovery.Fault) {
	r.Helper()
	_, statements, ok := strings.Cut(fault.Remedy, "Run: ")
	if !ok {
		r.Fatalf("there is no SQL in: %v", fault)
	}
	r.sql(statements)
}

func columnsAreOnlyAdded(r *harness) {
	r.start(halting, mirror(mapping.Spec{}))
	r.span(insert(1))
	typed := orders
	typed.ID = mapping.IDAny
	r.must(r.prepare(mirror(typed)))
	_, err := r.sink.Fit(r.Context(), "orders", false)
	r.wantFault(err, recovery.Misconfigured, `alter table "orders" add column if not exists "n" integer;`, `"doc" drop not null;`)
	r.want(allColumns, "id:text doc:jsonb")
	r.start(halting, mirror(typed))
	r.span(insert(2, "n", 2))
	r.want(allColumns, "id:text doc:jsonb n:integer email:text")

	typed.Columns, typed.Children = typed.Columns[:1], nil
	r.start(halting, mirror(typed))
	advice := r.fit("orders", false).Advice
	if want := `alter table "orders" drop column "email"; alter table "orders" drop column "doc"; drop table "items";`; advice != want {
		r.Fatalf("the advice is %s", advice)
	}
	r.sql(advice)
	if r.fit("orders", false).Advice != "" {
		r.Fatal("advice that was followed is given again")
	}
}

func typesAreNeverChanged(r *harness) {
	columns := func(a, b mapping.Type) []mapping.Column {
		return []mapping.Column{{Name: "a", Type: a}, {Name: "b", Type: b}}
	}
	r.start(halting, mirror(mapping.Spec{Columns: columns("integer", "text"), Children: orders.Children}))
	r.span(insert(1, "a", 1, "b", "no date", "items", bson.A{"x"}), insert("one", "items", bson.A{"x"}), insert("01"))
	m := mapping.Spec{ID: "bigint", Columns: append(columns("bigint", "date[]"), mapping.Column{Name: "c", Type: "text"}), Children: orders.Children}
	r.must(r.prepare(mirror(m)))
	_, err := r.sink.Fit(r.Context(), "orders", true)
	fault := r.fault(err, recovery.MappingChanged, `"a" of "orders" is integer, and the mapping needs bigint`, `"parent_id" of "items"`)
	r.want(allColumns, "id:text a:integer b:text")
	r.runRemedy(fault)
	r.fit("orders", true)
	r.want(allColumns, "id:bigint a:bigint b:date[] c:text")
	r.want(`select o from orders o`, "(1,1,,)")

	m.ID = mapping.IDUUID
	r.sql(`alter table orders drop c, add c text generated always as ('x') stored`)
	r.must(r.prepare(mirror(m)))
	_, err = r.sink.Fit(r.Context(), "orders", true)
	r.runRemedy(r.fault(err, recovery.MappingChanged, "uuid", "is generated"))
	r.fit("orders", false)
}

func recreatedTableGetsANewIncarnation(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text); create table items (parent_id bigint, position integer, sku text)`)
	r.runRemedy(&recovery.Fault{Remedy: strings.TrimSuffix(
		r.fault(r.prepare(mirror(orders)), recovery.Misconfigured, "unique key").Remedy, ", or name another table")})
	r.start(halting, mirror(orders))
	last := r.fit("orders", false)
	if !reflect.DeepEqual(last, pipeline.Shape{}) {
		r.Fatalf("the user's empty table is %+v", last)
	}
	r.span(insert(1, "items", bson.A{"a"}))
	for _, step := range []struct {
		sql           string
		new, occupied bool
	}{
		{`drop table orders`, true, true}, {`select`, false, true}, {`drop table items;` + r.sink.Script(), true, false},
		{r.sink.Script() + `insert into orders values (1)`, false, true},
	} {
		r.sql(step.sql)
		r.must(r.prepare(mirror(orders)))
		shape := r.fit("orders", false)
		if step.new == (shape.Incarnation == last.Incarnation) || shape.Occupied != step.occupied {
			r.Fatalf("after %.20s, %+v follows %+v", step.sql, shape, last)
		}
		last = shape
	}
}

func alterWaitsBriefly(r *harness) {
	r.start(halting, mirror(mapping.Spec{}))
	reader, err := r.pool.Begin(r.Context())
	r.must(err)
	defer reader.Rollback(r.Context()) //nolint:errcheck // it wrote nothing
	_, err = reader.Exec(r.Context(), `select from orders`)
	r.must(err)
	r.must(r.prepare(mirror(mapping.Spec{Columns: orders.Columns})))
	_, err = r.sink.Fit(r.Context(), "orders", true)
	r.wantFault(err, recovery.SinkFailed, "55P03")
}

func firstReleaseIsUpgraded(r *harness) {
	ctx := r.Context()
	r.start(halting, mirror(mapping.Spec{}))
	r.span(insert(1))
	r.sql(`drop table tidemark.tables, tidemark.requests, tidemark.findings, tidemark.walks, tidemark.met, tidemark.parked,
    tidemark.log_numbers, tidemark.waiting, tidemark.views, tidemark.view_marks, tidemark.plans;
drop function tidemark.mark_view, tidemark.view_table_digest, tidemark.view_damage, tidemark.begin_views, tidemark.keep_views;
delete from tidemark.migrations where version > 1`)
	r.wantParked("")
	wantPosted := func(want string) {
		r.Helper()
		if got, err := r.sink.Posted(ctx, "s"); err != nil || string(got) != want {
			r.Fatalf("the request is %s (%v), want %s", got, err, want)
		}
	}
	wantPosted("")

	r.start(halting, mirror(mapping.Spec{Columns: orders.Columns}))
	r.span(insert(2))
	if shape := r.fit("orders", false); shape.Incarnation != "" || !strings.Contains(shape.Advice, `drop column "doc"`) {
		r.Fatalf("the shape is %+v", shape)
	}
	wantPosted("")
	for _, request := range []string{`{"b": 1, "a": "\u0000"}`, `{}`} {
		r.must(r.sink.Post(ctx, "s", []byte(request)))
		wantPosted(request)
	}
	if r.sink.Post(ctx, "other", report) == nil {
		r.Fatal("a request to a stream that does not exist was accepted")
	}
}

func noopProjector(collection string, options ...postgres.ProjectorOption) postgres.Projector {
	return postgres.Project(collection, func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error { return nil }, options...)
}

var noopReset = postgres.OnReset(func(context.Context, postgres.Tx) error { return nil })

func TestNeedsOfOneTargetAgree(t *testing.T) {
	sum := postgres.Named("sum")
	got := postgres.New(nil, noopProjector("a", sum), noopProjector("b", sum, postgres.Version(2), noopReset), noopProjector("a"), noopProjector("a", postgres.NoCopy()),
		postgres.Mirror("a", pgx.Identifier{"shop", "orders"})).Needs()
	want := []pipeline.Need{
		{Collection: "a", Target: "sum", Version: 2, Refill: pipeline.RefillReset}, {Collection: "b", Target: "sum", Version: 2, Refill: pipeline.RefillReset},
		{Collection: "a", Target: "projector(a)", NoCopy: true}, {Collection: "a", Target: "projector(a)", NoCopy: true},
		{Collection: "a", Target: "shop.orders", Mapping: `default from ["a"]`, Refill: pipeline.RefillCompare, Documents: true, IgnoresDelta: true},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestContradictoryProjectorsAreMisconfigured(t *testing.T) {
	plain := func(options []postgres.ProjectorOption, name ...string) postgres.Projector {
		return postgres.Mirror("a", name, options...)
	}
	for text, projectors := range map[string][]postgres.Projector{
		"Versions 1 and 2":   {noopProjector("a", postgres.Version(1)), noopProjector("a", postgres.Version(2))},
		"below zero":         {noopProjector("a", postgres.Version(-1))},
		"OnReset and NoCopy": {noopProjector("a", noopReset), noopProjector("a", postgres.NoCopy())},
		"and a projector":    {noopProjector("a", postgres.Named("orders")), mirror(orders)},
		"two Mirrors":        {plain(nil, "a.b"), plain(nil, "a", "b")},
		"their mapping":      {plain(nil, "orders"), mirror(orders)},
		"mapped twice":       {plain(nil, "items"), mirror(orders)},
		"neither Named":      {plain([]postgres.ProjectorOption{noopReset}, "a")},
		"only a Mirror":      {noopProjector("a", postgres.Mapped(orders))},
		"is not *":           {noopProjector("a", postgres.Named(""))},
		"0 parts":            {plain(nil)},
		"money":              {mirror(mapping.Spec{Columns: []mapping.Column{{Name: "a", Type: "money"}}})},
		`child ""`:           {mirror(mapping.Spec{Children: []mapping.Child{{}}})},
	} {
		sink := postgres.New(nil, projectors...)
		if len(sink.Needs()) != len(projectors) {
			t.Errorf("%s: needs are missing", text)
		}
		(&harness{T: t}).wantFault(sink.Prepare(t.Context()), recovery.Misconfigured, text)
	}
}
