package postgres_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestCleanupAfterAnEarlierMapping(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"what is unmapped is emptied once":                           unmappedValuesAreEmptiedOnce,
		"what another stream or a projector may fill is not emptied": othersValuesAreKept,
		"a parked document's row is masked":                          parkedRowsLoseClearValues,
		"a column from an earlier release halts":                     anOlderFormerColumnHalts,
		"a new mask without a repair halts":                          aMaskWithoutARepairHalts,
		"a column that cannot be emptied is named":                   columnThatCannotBeEmptiedIsNamed,
		"a parked row that cannot be masked stalls":                  parkedRowThatCannotBeBlankedStalls,
	})
}

const clearEmail = "ada@example.com"

var (
	unmaskedEmail = mapping.Column{Name: "email", Type: mapping.TypeText}
	maskedEmail   = mapping.Column{Name: "email", Type: mapping.TypeText, Mask: mapping.MaskUnkeyedSHA256}
	wholeDoc      = mapping.Column{Name: "doc", Path: ".", Type: mapping.TypeJSONB}
	numberN       = mapping.Column{Name: "n", Type: mapping.TypeInteger}
)

func ofColumns(columns ...mapping.Column) postgres.Projector {
	return mirror(mapping.Spec{Columns: columns})
}

func (r *harness) beginRebuild() pipeline.Walk {
	r.Helper()
	return r.begin(pipeline.Walk{ID: rand.Text(), Target: "orders", Mode: pipeline.WalkRepair, Rebuild: true})
}

func (r *harness) rebuildWith(documents ...pipeline.Event) {
	r.Helper()
	walk := r.beginRebuild()
	r.span(chunkOf(walk, documents...)...)
	r.finish(walk)
}

// wantClearEmailIn searches every table of the database.
func (r *harness) wantClearEmailIn(tables string) {
	r.Helper()
	r.want(`select tablename from pg_tables where schemaname in ('public', 'tidemark')
and query_to_xml(format('select r::text from %I.%I r', schemaname, tablename), false, false, '')::text like '%`+clearEmail+`%' order by 1`, tables)
}

func unmappedValuesAreEmptiedOnce(r *harness) {
	documents := many(5100, func(i int) pipeline.Event { return insert(i, "n", i, "email", clearEmail, "items", bson.A{clearEmail}) })
	r.start(halting, mirror(mapping.Spec{Children: orders.Children}))
	r.span(documents...)
	r.sql(`alter table orders add own text default 'mine'`)
	r.start(halting, ofColumns(numberN))
	r.fit("orders", false) // as when the stream is reopened
	r.compare(pipeline.WalkVerify, documents...)
	r.wantClearEmailIn("items orders")
	r.rebuildWith(documents...)
	r.wantClearEmailIn("")
	r.want(`select count(*) from orders where n::text = id and own = 'mine'`, "5100")

	r.sql(`update orders set doc = '1' where id = '1'`) // the column is the user's now
	r.start(halting, ofColumns(numberN, maskedEmail))
	r.rebuildWith(documents[1])
	r.want(`select doc from orders`, "1")
}

func othersValuesAreKept(r *harness) {
	document := insert(1, "n", 1, "email", "a", "items", bson.A{"x"})
	const values = `select email from orders union all select sku from items`
	r.start(halting, mirror(orders))
	r.span(document)

	qualified := orders
	qualified.Children = []mapping.Child{orders.Children[0]}
	qualified.Children[0].Schema, qualified.Children[0].Table = "public", "items"
	r.start(halting, mirror(qualified))
	r.rebuildWith(document)
	r.want(values, "a x")

	fewer := mapping.Spec{ID: orders.ID, Columns: orders.Columns[:1]}
	r.start(halting, mirror(fewer), noopProjector("orders"))
	r.rebuildWith(document)
	r.want(values, "a x")

	r.start(halting, mirror(orders))
	other := newReserver("other", "shop.orders", "orders")
	other.mapping = orders
	r.must(r.reserveAs(other))
	r.must(r.prepare(mirror(fewer)))
	r.must(r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: "s", Group: "s", Sources: map[string][]pipeline.Namespace{"orders": {document.Namespace}}}))
	r.release()
	lease, err := r.sink.Acquire(r.Context(), pipeline.Bid{Stream: "s", Owner: "test", Report: report})
	r.must(err)
	r.lease = lease
	r.fit("orders", true)
	r.rebuildWith(document)
	r.want(values, "a x")
}

func parkedRowsLoseClearValues(r *harness) {
	good := func(id int) pipeline.Event {
		return insert(id, "n", id, "email", clearEmail, "items", bson.A{bson.M{"to": clearEmail}})
	}
	bad := func(id int) pipeline.Event { return replace(id, "n", 0.5, "email", clearEmail) }
	mapping := func(email mapping.Column) postgres.Projector {
		to := email
		to.Name = "to"
		return mirror(mapping.Spec{
			Columns: []mapping.Column{numberN, email, wholeDoc}, Children: []mapping.Child{{Table: "items", Columns: []mapping.Column{to}}},
		})
	}
	r.sql(`create table orders (id text primary key, n integer, email text, doc jsonb not null, own text default 'mine')`)
	r.start(parking, mapping(unmaskedEmail))
	r.span(good(1), good(2), good(3))
	r.span(bad(1), replace(4, "email", bson.A{clearEmail})) // the second is deleted in a gap
	r.wantClearEmailIn("items orders parked")

	r.start(parking, mapping(maskedEmail))
	walk := r.beginRebuild()
	r.span(bad(2)) // this change makes the walk skip the document
	r.span(chunkOf(walk, bad(1), bad(2), good(3))...)
	r.finish(walk)
	r.wantClearEmailIn("")
	r.want(`select concat_ws(':', n, length(email), own) from orders order by id`, "1:mine 2:mine 3:64:mine")

	r.span(bad(3))
	r.compare(pipeline.WalkRepair, bad(1), bad(2), bad(3))
	r.want(`select length(email) from orders where id = '3'`, "64")
}

func anOlderFormerColumnHalts(r *harness) {
	r.start(halting, mirror(mapping.Spec{Children: orders.Children}))
	r.span(insert(1, "email", clearEmail, "items", bson.A{clearEmail}))
	r.sql(`delete from tidemark.tables where name like 'mapping of %'; alter table orders add email text, alter doc drop not null`)
	r.must(r.prepare(ofColumns(maskedEmail)))
	if remarks := r.checkRemarks(); !strings.Contains(remarks, "problem: the mapping of \"orders\" has a mask") {
		r.Fatal(remarks)
	}
	_, err := r.sink.Fit(r.Context(), "orders", false)
	r.runRemedy(r.fault(err, recovery.MappingChanged, `the column "doc" of "orders", which is no longer mapped (the SQL below drops it)`, `the table "items"`))
	r.fit("orders", false)
	r.wantClearEmailIn("")
	r.want(`select id from orders`, "1")
}

func aMaskWithoutARepairHalts(r *harness) {
	r.sql(`create table orders (id text primary key, n integer, email text, doc jsonb not null)`)
	for _, refused := range []func() error{
		func() error { // a stream under a new name
			r.must(r.prepare(ofColumns(numberN, maskedEmail, wholeDoc)))
			_, err := r.sink.Fit(r.Context(), "orders", false)
			return err
		},
		func() error {
			r.must(r.prepare(postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.NoCopy(),
				postgres.Mapped(mapping.Spec{Columns: []mapping.Column{numberN, maskedEmail, wholeDoc}}))))
			_, err := r.sink.Fit(r.Context(), "orders", true)
			return err
		},
		func() error { // the replay of a log that has lost its beginning
			r.start(halting, ofColumns(numberN, maskedEmail, wholeDoc))
			return r.attempt(func(ctx context.Context, a fullAttempt) error {
				return a.BeginWalk(ctx, pipeline.Walk{ID: "replay", Target: "orders", Mode: pipeline.WalkCopy, Rebuild: true})
			})
		},
	} {
		r.start(halting, ofColumns(numberN, unmaskedEmail, wholeDoc))
		r.span(replace(1, "n", 1, "email", clearEmail))
		r.runRemedy(r.fault(refused(), recovery.MappingChanged, `"email" of "orders", which was filled without the mask (the SQL below empties it)`))
		r.wantClearEmailIn("")
		r.want(`select n from orders`, "1")
		r.must(refused())
	}
}

func columnThatCannotBeEmptiedIsNamed(r *harness) {
	r.start(halting, ofColumns(numberN, unmaskedEmail))
	r.span(insert(1, "email", "a"))
	r.sql(`alter table orders add check (email is not null)`)
	r.start(halting, ofColumns(numberN))
	walk := r.beginRebuild()
	r.span(chunkOf(walk, insert(1))...)
	r.runRemedy(r.fault(r.attempt(func(ctx context.Context, a fullAttempt) error {
		_, err := a.Sweep(ctx, walk)
		return err
	}), recovery.SinkRefused, `the column "email" of "orders", which is no longer mapped`))
	r.finish(walk)
}

func parkedRowThatCannotBeBlankedStalls(r *harness) {
	r.start(parking, ofColumns(numberN, unmaskedEmail))
	r.span(insert(1, "email", clearEmail))
	r.sql(`alter table orders add check (email is not null)`)
	r.start(parking, ofColumns(numberN, maskedEmail))
	walk := r.beginRebuild()
	r.wantFault(r.trySpan(chunkOf(walk, insert(1, "n", 0.5))...), recovery.SinkRefused, "Let those columns be NULL")
}
