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
	cases(t, map[string]func(*rig){
		"another collection is refused":         anotherCollectionIsRefused,
		"a reservation ends":                    aReservationEnds,
		"one of many at once gets it":           oneOfManyGetsTheTable,
		"two Mirrors of one sink are refused":   twoMirrorsAreRefused,
		"a rebuild moves a group's partitions":  aRebuildMovesPartitions,
		"a pair from before there were records": anOlderPairKeepsItsRows,
	})
}

// contender is a stream that wants to fill a table from DATABASE.COLLECTION.
type contender struct {
	stream, from, table string
	pipeline.Reservation
	mapping mapping.Spec
}

// reserveAs leaves the stream's lease taken, so that its reservation counts.
func (r *rig) reserveAs(c contender) error {
	database, collection, _ := strings.Cut(c.from, ".")
	sink := postgres.New(r.pool, postgres.Mirror(collection, strings.Split(c.table, "."), postgres.Mapped(c.mapping)))
	if !c.DryRun {
		if err := sink.Prepare(r.Context()); err != nil {
			return err
		}
		const takeLease = `insert into tidemark.streams values ($1, 1, 'test', $2, '{}') on conflict do nothing`
		if _, err := r.pool.Exec(r.Context(), takeLease, c.stream, time.Now().Add(time.Hour)); err != nil {
			return err
		}
	}
	c.Stream, c.Sources = c.stream, map[string][]pipeline.Namespace{c.table: {{Database: database, Collection: collection}}}
	c.Group, _, _ = strings.Cut(c.stream, "/")
	return sink.Reserve(r.Context(), c.Reservation)
}

func contending(stream, from, table string) contender {
	return contender{stream: stream, from: from, table: table}
}

func (c contender) isNew() contender    { c.New = true; return c }
func (c contender) dryRun() contender   { c.DryRun = true; return c }
func (c contender) sweeping() contender { c.Sweeping = []string{c.table}; return c }

func anotherCollectionIsRefused(r *rig) {
	first := contending("it's first", "shop.a", "orders")
	first.Cluster, first.mapping = "one", orders
	r.must(r.reserveAs(contending("early", "shop.b", "orders").dryRun()))
	r.must(r.reserveAs(first))
	r.must(r.reserveAs(contending("early", "shop.b", "elsewhere").dryRun()))
	elsewhere := contending("second", "shop.a", "orders")
	elsewhere.Cluster = "two"
	for _, second := range []contender{
		contending("second", "shop.b", "orders"), contending("second", "prod.a", "public.orders"), elsewhere, contending("second", "shop.b", "items").dryRun(),
	} {
		r.wantFault(r.reserveAs(second.isNew()), recovery.Misconfigured, "the stream it's first fills the table public.", "from shop.a", "a table of its own")
		r.wantFault(r.reserveAs(second), recovery.DestinationTaken)
	}
	r.must(r.reserveAs(contending("renamed", "shop.a", "public.orders").isNew().sweeping()))
	r.must(r.reserveAs(first.sweeping()))

	r.runRemedy(r.fault(r.reserveAs(contending("second", "shop.b", "orders")), recovery.DestinationTaken, "its checkpoint, gaps and parked events"))
	r.must(r.reserveAs(contending("second", "shop.b", "orders").sweeping()))
	r.want(`select name from tidemark.streams`, "second")
}

func aReservationEnds(r *rig) {
	r.must(r.reserveAs(contending("first", "shop.a", "orders")))
	r.must(r.reserveAs(contending("first", "shop.a", "moved")))
	r.must(r.reserveAs(contending("second", "shop.b", "orders")))
	r.sql(`update tidemark.streams set expires_at = '-infinity' where name = 'second'`) // it has never had a checkpoint
	r.must(r.reserveAs(contending("third", "shop.c", "orders")))
}

func oneOfManyGetsTheTable(r *rig) {
	for round := range 5 {
		var winners atomic.Int32
		var all sync.WaitGroup
		for i := range 6 {
			all.Go(func() {
				err := r.reserveAs(contending(fmt.Sprint(round, "-", i), fmt.Sprint("shop.c", i), fmt.Sprint("t", round)))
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

func twoMirrorsAreRefused(r *rig) {
	err := r.prepare(postgres.Mirror("a", pgx.Identifier{"orders"}), postgres.Mirror("b", pgx.Identifier{"orders"}))
	r.wantFault(err, recovery.Misconfigured, `the Mirror of a fills the table "orders"`, "a table of its own")
	sink := postgres.New(r.pool, postgres.Mirror("a", pgx.Identifier{"orders"}), postgres.Mirror("b", pgx.Identifier{"public", "orders"}))
	r.wantFault(sink.Reserve(r.Context(), pipeline.Reservation{Stream: "s", DryRun: true}), recovery.Misconfigured, "public.orders is mapped twice")
}

func aRebuildMovesPartitions(r *rig) {
	r.must(r.reserveAs(contending("log/a-0", "shop.a", "orders")))
	r.must(r.reserveAs(contending("log/a-1", "shop.a", "orders").isNew()))
	r.wantFault(r.reserveAs(contending("log/b-0", "shop.b", "orders").isNew()), recovery.Misconfigured, "`tidemark rebuild`")
	r.must(r.reserveAs(contending("log/b-0", "shop.b", "orders").isNew().sweeping()))
	r.must(r.reserveAs(contending("log/b-1", "shop.b", "orders").isNew()))
	r.wantFault(r.reserveAs(contending("log/a-1", "shop.a", "orders")), recovery.DestinationTaken, "log/b-0")
}

func anOlderPairKeepsItsRows(r *rig) {
	r.must(r.prepare(mirror(mapping.Spec{})))
	olderStream := func(name, targets string) {
		r.sql(fmt.Sprintf(`insert into tidemark.streams values ('%s', 1, '', '-infinity', '{}'); insert into tidemark.lanes values ('%[1]s', 0, 1,
'{"notes": {"format": 1, "uuids": {"shop.orders": "x"}}, "plan": {"format": 1, "targets": {%s}}}')`, name, targets))
	}
	olderStream("first", `"orders": {"mapping": "default"}`)
	olderStream("projector", `"orders": {"version": 1}`)
	olderStream("retired", `"orders": {"mapping": "default from [\"c\"]", "retired": true}`)
	r.wantFault(r.reserveAs(contending("other database", "prod.orders", "orders").isNew()), recovery.Misconfigured, "stream first", "from shop.orders")
	r.must(r.reserveAs(contending("renamed", "shop.orders", "orders").isNew().sweeping().dryRun()))

	olderStream("second", `"public.orders": {"mapping": "default from [\"b\"]"}`)
	first := contending("first", "shop.orders", "orders")
	r.must(r.reserveAs(first))
	r.wantFault(r.reserveAs(contending("second", "shop.b", "public.orders")), recovery.DestinationTaken, "stream first")
	r.must(r.reserveAs(first))
	r.wantFault(r.reserveAs(first.sweeping()), recovery.DestinationTaken, "stream second", "from shop.b")
	r.must(r.reserveAs(contending("second", "shop.b", "its_own")))
	r.must(r.reserveAs(first.sweeping()))
}
