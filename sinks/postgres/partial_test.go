package postgres_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestTransactionInParts(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"commits as a whole for every kind of target": partsCommitTogether,
		"parks only what is bad at its end":           partsParkOnlyBadEvents,
		"is given again if a deferred key rejects it": deferredKeyRejectsAPart,
	})
}

// inParts gives each of the parts to ProjectPartial, and then closes the transaction.
func (r *harness) inParts(parts ...[]pipeline.Event) error {
	return r.attempt(func(ctx context.Context, a fullAttempt) error {
		for _, part := range parts {
			for i := range part {
				part[i].ClusterTime = checkpoint.NewTime(7, 7)
			}
			if err := a.(pipeline.PartialProjector).ProjectPartial(ctx, part); err != nil {
				return err
			}
		}
		return a.Project(ctx, nil)
	})
}

func partsCommitTogether(r *harness) {
	r.sql(journalTable)
	r.start(halting, mirror(orders), journal("a"))
	parts := slices.Collect(slices.Chunk(many(600, func(i int) pipeline.Event { return insert(i, "n", i, "items", bson.A{"a"}) }), 200))
	const counts = `select count(*) from orders union all select count(*) from items union all select count(*) from journal`
	r.wantFault(r.inParts(append(parts, []pipeline.Event{insert(600, "n", -1)})...), recovery.BadEvent, "positive")
	r.want(counts, "0 0 0")
	r.must(r.inParts(parts...))
	r.want(counts, "600 600 600")
}

func partsParkOnlyBadEvents(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text)`)
	r.start(parking, mirror(byID))
	r.must(r.inParts(
		[]pipeline.Event{insert(1, "n", 5), insert(2, "n", "two"), insert(3, "n", "three"), insert(4, "n", 9), insert(6, "n", 5)},
		[]pipeline.Event{replace(2, "n", 1), replace(6, "n", "six")},
		[]pipeline.Event{insert(5)},
	))
	entries := r.wantParked("3 4 6")
	r.want(allOrders, "1=5 2=1 5= 6=5")
	if !strings.Contains(entries[0].Reason, `"three"`) || !strings.Contains(entries[1].Reason, "orders_n_fkey") {
		r.Fatalf("the entries are %+v", entries)
	}
}

func deferredKeyRejectsAPart(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders initially deferred, email text)`)
	parts := [][]pipeline.Event{{insert(1, "n", 3), insert(2, "n", 9)}, {insert(3, "n", 1)}}
	r.start(halting, mirror(byID))
	r.wantFault(r.inParts(parts...), recovery.SinkFailed, "applied again")
	r.wantFault(r.inParts(parts...), recovery.BadEvent, "_id 2 ")
	r.start(parking, mirror(byID))
	r.wantFault(r.inParts(parts...), recovery.SinkFailed, "applied again")
	r.must(r.inParts(parts...))
	r.wantParked("2")
	r.want(allOrders, "1=3 3=1")
}

// This test is not parallel, since it measures the heap and lowers a limit.
func TestWaitingRowsAreBounded(t *testing.T) {
	r := &harness{T: t, pool: integration.StartPostgres(t).Pool()}
	defer r.release()
	waitingRowsAreSpilled(r)
	tooManyWaitingRowsAreBadEvents(r)
}

func tooManyWaitingRowsAreBadEvents(r *harness) {
	postgres.LimitWaiting(r.T, 10)
	r.sql(`drop table orders, pins; create table orders (id bigint primary key, n integer references orders, email text)`)
	parts := [][]pipeline.Event{many(11, func(i int) pipeline.Event { return insert(i, "n", 100) }), {insert(100)}}
	r.start(halting, mirror(byID))
	r.wantFault(r.inParts(parts...), recovery.BadEvent, "_id 0 ", "11 changes", "initially deferred")
	r.start(parking, mirror(byID))
	r.must(r.inParts(parts...))
	r.wantParked("0 1 2 3 4 5 6 7 8 9 10")

	r.sql(`delete from orders; alter table orders alter constraint orders_n_fkey deferrable initially deferred`)
	r.start(halting, mirror(byID))
	r.must(r.inParts(parts...))
	r.wantParked("")
	r.want(`select count(*) from orders`, "12")
}

func waitingRowsAreSpilled(r *harness) {
	const documents = 48
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text, rank integer not null unique, note text);
insert into orders select i, null, null, i, 'kept' from generate_series(0, 47) i;` + pinOrders)
	r.start(halting, mirror(mapping.Spec{ID: mapping.IDBigint, Columns: append([]mapping.Column{{Name: "rank", Type: "integer"}}, orders.Columns...)}))
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	// Each document takes the next one's rank, and refers to a document that comes last.
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error {
		for i := range documents {
			e := replace(i, "n", 100, "rank", (i+1)%documents, "email", strings.Repeat("x", 1<<20))
			if err := a.(pipeline.PartialProjector).ProjectPartial(ctx, []pipeline.Event{e}); err != nil {
				return err
			}
		}
		if grown := heap() - before; grown > 20<<20 {
			r.Errorf("%d MiB of rows are waiting, and the heap has grown by %d MiB", documents, grown>>20)
		}
		return a.Project(ctx, []pipeline.Event{insert(100, "rank", -1)})
	}))
	r.want(`select count(*) from orders join pins using (id) where n = 100 and rank = (id + 1) % 48 and length(email) = 1 << 20 and note = 'kept'`, "48")
}
