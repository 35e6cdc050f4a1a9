package postgres_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestATableHasOneSource(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"another collection is refused":                anotherCollectionIsRefused,
		"a reservation ends":                           aReservationEnds,
		"only one of many concurrent streams gets it":  oneOfManyGetsTheTable,
		"two Mirrors of one sink are refused":          twoMirrorsAreRefused,
		"a rebuild moves a group's partitions":         aRebuildMovesPartitions,
		"two streams from an earlier release share it": anOlderPairKeepsItsRows,
	})
}

// reserver is a stream that wants to fill a table from DATABASE.COLLECTION.
type reserver struct {
	stream, from, table string
	request             pipeline.Reservation
	mapping             mapping.Spec
}

// reserveAs reserves the table and keeps the stream's lease held, so that the reservation stays in force.
func (r *harness) reserveAs(c reserver) error {
	database, collection, _ := strings.Cut(c.from, ".")
	sink := postgres.New(r.pool, postgres.Mirror(collection, strings.Split(c.table, "."), postgres.Mapped(c.mapping)))
	if !c.request.DryRun {
		if err := sink.Prepare(r.Context()); err != nil {
			return err
		}
		const takeLease = `with taken as (insert into tidemark.streams values ($1, 1, 'test', $2, '{}') on conflict do nothing returning name)
insert into tidemark.lanes select name, 0, 1 from taken`
		if _, err := r.pool.Exec(r.Context(), takeLease, c.stream, time.Now().Add(time.Hour)); err != nil {
			return err
		}
	}
	c.request.Stream, c.request.Sources = c.stream, map[string][]pipeline.Namespace{c.table: {{Database: database, Collection: collection}}}
	c.request.Group, _, _ = strings.Cut(c.stream, "/")
	return sink.Reserve(r.Context(), c.request)
}

func newReserver(stream, from, table string) reserver {
	return reserver{stream: stream, from: from, table: table}
}

func (c reserver) isNew() reserver    { c.request.New = true; return c }
func (c reserver) dryRun() reserver   { c.request.DryRun = true; return c }
func (c reserver) sweeping() reserver { c.request.Sweeping = []string{c.table}; return c }

func anotherCollectionIsRefused(r *harness) {
	first := newReserver("it's first", "shop.a", "orders")
	first.request.Cluster, first.mapping = "one", orders
	r.must(r.reserveAs(newReserver("early", "shop.b", "orders").dryRun()))
	r.must(r.reserveAs(first))
	r.must(r.reserveAs(newReserver("early", "shop.b", "elsewhere").dryRun()))
	elsewhere := newReserver("second", "shop.a", "orders")
	elsewhere.request.Cluster = "two"
	for _, second := range []reserver{
		newReserver("second", "shop.b", "orders"), newReserver("second", "prod.a", "public.orders"), elsewhere, newReserver("second", "shop.b", "items").dryRun(),
	} {
		r.wantFault(r.reserveAs(second.isNew()), recovery.Misconfigured, "the stream it's first fills the table public.", "from shop.a", "a table of its own")
		r.wantFault(r.reserveAs(second), recovery.DestinationTaken)
	}
	r.must(r.reserveAs(newReserver("renamed", "shop.a", "public.orders").isNew().sweeping()))
	r.must(r.reserveAs(first.sweeping()))

	r.wantFault(r.reserveAs(newReserver("second", "shop.b", "orders")), recovery.DestinationTaken, "`tidemark forget --stream renamed --postgres ")
	r.sql(`update tidemark.streams set expires_at = '-infinity' where name <> 'second'`)
	for _, stream := range []string{"it's first", "renamed"} {
		r.must(pipeline.Forget(r.Context(), stream, nil, postgres.New(r.pool), func([]pipeline.Status) error { return nil }))
	}
	r.must(r.reserveAs(newReserver("second", "shop.b", "orders").sweeping()))
	r.want(`select stream from tidemark.lanes`, "second")
}

func aReservationEnds(r *harness) {
	r.must(r.reserveAs(newReserver("first", "shop.a", "orders")))
	r.must(r.reserveAs(newReserver("first", "shop.a", "moved")))
	r.must(r.reserveAs(newReserver("second", "shop.b", "orders")))
	r.sql(`update tidemark.streams set expires_at = '-infinity' where name = 'second'`) // it has never had a checkpoint
	r.must(r.reserveAs(newReserver("third", "shop.c", "orders")))
}

func oneOfManyGetsTheTable(r *harness) {
	for round := range 5 {
		var winners atomic.Int32
		var all sync.WaitGroup
		for i := range 6 {
			all.Go(func() {
				err := r.reserveAs(newReserver(fmt.Sprint(round, "-", i), fmt.Sprint("shop.c", i), fmt.Sprint("t", round)))
				if err == nil {
					winners.Add(1)
				} else if !strings.Contains(err.Error(), "a table of its own") {
					r.Error(err)
				}
			})
		}
		all.Wait()
		if winners.Load() != 1 {
			r.Fatalf("%d streams have the table", winners.Load())
		}
	}
}

func twoMirrorsAreRefused(r *harness) {
	err := r.prepare(postgres.Mirror("a", pgx.Identifier{"orders"}), postgres.Mirror("b", pgx.Identifier{"orders"}))
	r.wantFault(err, recovery.Misconfigured, `the Mirror of a fills the table "orders"`, "a table of its own")
	sink := postgres.New(r.pool, postgres.Mirror("a", pgx.Identifier{"orders"}), postgres.Mirror("b", pgx.Identifier{"public", "orders"}))
	r.wantFault(sink.Reserve(r.Context(), pipeline.Reservation{Stream: "s", DryRun: true}), recovery.Misconfigured, "public.orders is mapped twice")
}

func aRebuildMovesPartitions(r *harness) {
	r.must(r.reserveAs(newReserver("log/a-0", "shop.a", "orders")))
	r.must(r.reserveAs(newReserver("log/a-1", "shop.a", "orders").isNew()))
	r.wantFault(r.reserveAs(newReserver("log/b-0", "shop.b", "orders").isNew()), recovery.Misconfigured, "`tidemark rebuild`")
	r.must(r.reserveAs(newReserver("log/b-0", "shop.b", "orders").isNew().sweeping()))
	r.must(r.reserveAs(newReserver("log/b-1", "shop.b", "orders").isNew()))
	r.wantFault(r.reserveAs(newReserver("log/a-1", "shop.a", "orders")), recovery.DestinationTaken, "log/b-0")
}

func anOlderPairKeepsItsRows(r *harness) {
	r.must(r.prepare(mirror(mapping.Spec{})))
	olderStream := func(name, targets string) {
		r.sql(fmt.Sprintf(`insert into tidemark.streams values ('%s', 1, '', '-infinity', '{}'); insert into tidemark.lanes values ('%[1]s', 0, 1,
'{"notes": {"format": 1, "uuids": {"shop.orders": "x"}}, "plan": {"format": 1, "targets": {%s}}}')`, name, targets))
	}
	olderStream("first", `"orders": {"mapping": "default"}`)
	olderStream("projector", `"orders": {"version": 1}`)
	olderStream("retired", `"orders": {"mapping": "default from [\"c\"]", "retired": true}`)
	r.wantFault(r.reserveAs(newReserver("other database", "prod.orders", "orders").isNew()), recovery.Misconfigured, "stream first", "from shop.orders")
	r.must(r.reserveAs(newReserver("renamed", "shop.orders", "orders").isNew().sweeping().dryRun()))

	olderStream("second", `"public.orders": {"mapping": "default from [\"b\"]"}`)
	first := newReserver("first", "shop.orders", "orders")
	r.must(r.reserveAs(first))
	r.wantFault(r.reserveAs(newReserver("second", "shop.b", "public.orders")), recovery.DestinationTaken, "stream first")
	r.must(r.reserveAs(first))
	r.wantFault(r.reserveAs(first.sweeping()), recovery.DestinationTaken, "stream second", "from shop.b")
	r.must(r.reserveAs(newReserver("second", "shop.b", "its_own")))
	r.must(r.reserveAs(first.sweeping()))
}
