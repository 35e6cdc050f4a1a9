package postgres_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/shrink"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestSizes(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"statements shrink in a copy, a span, a repair and a sweep": statementsShrinkEverywhere,
		"they also shrink for children that a key refers to":        statementsShrinkForReferencedChildren,
		"children that refer to each other stay in one statement":   childrenThatReferToEachOtherStayTogether,
		"a projector's batches shrink, and grow back":               batchesShrinkAndGrowBack,
		"a statement that cannot shrink has a remedy":               leastStatementHasARemedy,
		"a sweep shrinks after transaction_timeout":                 sweepShrinksAfterTransactionTimeout,
		"large rows are streamed":                                   largeRowsAreStreamed,
		"a repair trims and rewrites long arrays":                   longArraysAreRepaired,
	})
}

// cancelAbove has Postgres cancel a statement that writes more than that many rows to one of the tables. That is what
// statement_timeout does to a slow one, but it does not depend on the machine's load.
func (r *harness) cancelAbove(rows int, tables ...string) {
	r.sql(fmt.Sprintf(`create function cancel() returns trigger language plpgsql as
$$ begin if (select count(*) from written) > %d then raise query_canceled; end if; return null; end $$`, rows))
	for _, table := range tables {
		for event, state := range map[string]string{"insert": "new", "update": "new", "delete": "old"} {
			r.sql(fmt.Sprintf(`create trigger on_%s after %[1]s on %s referencing %s table as written execute function cancel()`, event, table, state))
		}
	}
}

// setForDatabase changes a setting for every connection of the pool.
func (r *harness) setForDatabase(settings ...string) {
	for _, setting := range settings {
		r.sql(`alter database ` + r.pool.Config().ConnConfig.Database + ` set ` + setting)
	}
	r.pool.Reset()
}

// untilItFits repeats an attempt while its statements are cancelled, as a stream would. The first must be.
func (r *harness) untilItFits(do func(context.Context, fullAttempt) error) {
	r.Helper()
	err := r.attempt(do)
	r.wantFault(err, recovery.SinkFailed, "rows in a statement")
	for tries := 0; wire.Code(err) == wire.CodeCanceled && tries < 8; tries++ {
		err = r.attempt(do)
	}
	r.must(err)
}

func projecting(events []pipeline.Event) func(context.Context, fullAttempt) error {
	return func(ctx context.Context, a fullAttempt) error { return a.Project(ctx, events) }
}

func withItems(id, items int, sku string) pipeline.Event {
	return insert(id, "n", id, "items", slices.Repeat(bson.A{sku}, items))
}

func statementsShrinkEverywhere(r *harness) {
	const counts = `select count(*) from orders union all select count(*) from items where sku = 'a'`
	documents := append(many(120, func(i int) pipeline.Event { return withItems(i, 1, "a") }), withItems(120, 100, "a"))
	restart := func() { r.start(halting, mirror(orders)) } // a new sink has no limit
	restart()
	r.cancelAbove(40, "orders", "items")
	r.untilItFits(projecting(chunkOf(r.beginWalk("orders", pipeline.WalkCopy), documents...)))
	r.want(counts, "121 220")

	restart()
	r.untilItFits(projecting(append(many(60, func(i int) pipeline.Event { return remove(i) }), withItems(120, 2, "b"))))
	r.want(counts, "61 60")

	restart()
	walk := r.beginWalk("orders", pipeline.WalkRepair)
	r.untilItFits(projecting(chunkOf(walk, documents...)))
	r.wantFindings(pipeline.Findings{Different: r.finish(walk).Different}, "different 120")
	r.want(counts, "121 220")

	restart()
	walk = r.beginWalk("orders", pipeline.WalkRepair)
	r.span(chunkOf(walk, documents[0])...)
	sweep := func(ctx context.Context, a fullAttempt) (err error) {
		for done := false; !done && err == nil; {
			done, err = a.Sweep(ctx, walk)
		}
		return err
	}
	r.untilItFits(sweep)
	if extra := r.finish(walk).Extra.Count; extra != 120 {
		r.Errorf("the sweep found %d extra rows, want 120", extra)
	}
	r.want(counts, "1 1")
}

func statementsShrinkForReferencedChildren(r *harness) {
	r.must(r.prepare(mirror(orders)))
	r.sql(`create table notes (parent_id bigint, position integer, foreign key (parent_id, position) references items)`)
	r.cancelAbove(40, "items")
	for _, step := range []struct {
		event pipeline.Event
		items string
	}{{withItems(1, 150, "a"), "150"}, {withItems(1, 70, "b"), "70"}, {remove(1), "0"}} {
		r.start(halting, mirror(orders)) // a new sink has no limit
		r.untilItFits(projecting([]pipeline.Event{step.event}))
		r.want(`select count(*) from items`, step.items)
	}
}

// Every item refers to the last, which a smaller statement would not have written yet.
func childrenThatReferToEachOtherStayTogether(r *harness) {
	r.must(r.prepare(mirror(orders)))
	r.sql(`alter table items add last integer default 49, add foreign key (parent_id, last) references items`)
	r.start(halting, mirror(orders))
	r.cancelAbove(10, "orders")
	r.untilItFits(projecting(many(20, func(i int) pipeline.Event { return withItems(i, 50, "a") })))
	r.want(`select count(*) from items`, "1000")
}

// The trigger stands in for the setting, which is new in Postgres 17.
func sweepShrinksAfterTransactionTimeout(r *harness) {
	r.start(halting, mirror(byID))
	r.span(numbered(0, 100)...)
	r.refuse("trigger refuse after delete on orders", `if nextval('deletes') > 40 then raise sqlstate '25P04'; end if`)
	r.sql(`create sequence deletes`)
	walk := r.beginWalk("orders", pipeline.WalkRepair)
	sweep := func(ctx context.Context, a fullAttempt) error {
		_, err := a.Sweep(ctx, walk)
		return err
	}
	if fault := r.fault(r.attempt(sweep), recovery.SinkFailed, "transaction_timeout"); !shrink.IsTooLarge(fault) {
		r.Error("the fault does not tell the stream to shrink its spans")
	}
	r.sql(`alter sequence deletes restart`)
	r.must(r.attempt(sweep))
	r.want(`select count(*) from orders`, "75")
}

func batchesShrinkAndGrowBack(r *harness) {
	r.setForDatabase(`statement_timeout = '10h'`) // beside which every statement is quick
	r.sql(`create table seen (id text, xid xid8 default pg_current_xact_id())`)
	r.cancelAbove(40, "seen")
	var largest int
	r.start(halting, postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		var keys []string
		for _, c := range changes {
			keys = append(keys, c.Key)
		}
		largest = max(largest, len(keys))
		_, err := tx.Exec(ctx, `insert into seen select unnest($1::text[])`, keys)
		return err
	}))
	events := many(500, func(i int) pipeline.Event { return insert(i) })
	r.untilItFits(projecting(events))
	r.want(`select (count(*), count(distinct id), count(distinct xid::text)) from seen`, "(500,500,1)")

	r.sql(`drop function cancel cascade`)
	r.span(events...)
	largest = 0
	r.span(events...)
	if largest != len(events) {
		r.Errorf("the largest batch has %d of %d changes", largest, len(events))
	}
}

func leastStatementHasARemedy(r *harness) {
	r.setForDatabase(`statement_timeout = '1h'`)
	r.start(parking, mirror(orders))
	r.sql(`create function slow() returns trigger language plpgsql as
$$ begin if current_setting('statement_timeout') = '1h' then raise query_canceled; end if; return new; end $$;
create trigger slow before insert on orders for each row execute function slow()`)
	var err error
	for range 8 {
		err = r.trySpan(insert(1))
	}
	r.runRemedy(r.fault(err, recovery.SinkFailed, "one row", "raise statement_timeout"))
	for range r.pool.Stat().TotalConns() + 1 { // each failure closes a connection that has the old setting
		err = r.trySpan(insert(1))
	}
	r.must(err)
	r.wantParked("")
}

func largeRowsAreStreamed(r *harness) {
	lists := []mapping.Column{{Name: "tags", Type: "text[]"}, {Name: "n", Type: mapping.TypeInteger}}
	r.start(parking, mirror(mapping.Spec{
		Columns:  append([]mapping.Column{{Name: "doc", Path: ".", Type: mapping.TypeJSONB}}, lists...),
		Children: []mapping.Child{{Table: "items", Columns: lists}},
	}))
	r.sql(`alter table orders add check (n >= 0)`)
	text := strings.Repeat("\x01", 1500_000)
	items := slices.Repeat(bson.A{bson.M{"tags": bson.A{"a", nil}, "n": 1}, bson.M{"tags": bson.A{}}, nil}, 3000)
	documents := []pipeline.Event{
		insert("a", "tags", bson.A{"x"}), insert("b", "text", text, "tags", bson.A{"y", "z"}, "n", 2), insert(strings.Repeat("c", 1000), "items", items),
	}
	r.span(append(documents, insert("d", "text", text, "n", -1))...)
	r.wantParked("d")
	r.want(`select (left(id, 1), length(doc->>'text'), tags, n) from orders order by id`, `(a,,{x},) (b,1500000,"{y,z}",2) (c,,,)`)
	r.want(`select (position % 3, tags, n, count(*)) from items group by position % 3, tags, n order by position % 3`,
		`(0,"{a,NULL}",1,3000) (1,{},,3000) (2,,,3000)`)
	r.sql(`update orders set n = 3 where id = 'b'`)
	r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "different b")
}

func longArraysAreRepaired(r *harness) {
	r.start(halting, mirror(orders))
	r.span(withItems(1, 1500, "old"), withItems(2, 1500, "a"))
	documents := []pipeline.Event{withItems(1, 1400, "new"), withItems(2, 3, "a")}
	r.wantFindings(r.compare(pipeline.WalkRepair, documents...), "different 1 2")
	r.want(`select (parent_id, sku, count(*)) from items group by parent_id, sku order by parent_id`, "(1,new,1400) (2,a,3)")
}
