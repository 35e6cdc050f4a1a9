package postgres_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// This file has the cases of TestSoftDeletesAndHistories in which a change could be listed twice or be lost.

// placed gives the events the positions of the letters from a on, in a generation.
func (r *harness) placed(generation int, events ...pipeline.Event) []pipeline.Event {
	for i := range events {
		r.must(events[i].Position.UnmarshalText(fmt.Appendf(nil, "%d:%X:0", generation, 'a'+i)))
	}
	return events
}

func repeatedChangesAreListedOnce(r *harness) {
	r.start(halting, mirror(withPast(orders)))
	changes := many(5, func(i int) pipeline.Event { return changed(insert(1, "n", i-1), insert(1, "n", i)) })
	r.span(r.placed(0, changes[:2]...)...)
	r.span(r.placed(1, changes[:3]...)...)
	r.want(`select n from past order by version`, "0 1 2")

	// A log that was truncated has later changes at the same positions.
	changes[3].ClusterTime = 1
	r.span(r.placed(2, changes[3])...)
	r.want(`select n from past order by version`, "0 1 2 3")

	r.sql(`truncate past`)
	r.start(halting, mirror(withPast(orders)))
	r.span(r.placed(3, changes[:2]...)...)
	r.want(`select n from past order by version`, "0 1")
}

func secondRunningStreamIsRefused(r *harness) {
	r.start(halting, mirror(withPast(orders)))
	reserve := func(stream string) error {
		from := []pipeline.Namespace{{Database: "shop", Collection: "orders"}}
		sources := map[string][]pipeline.Namespace{"orders": from, "past": from}
		return r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: stream, Group: stream, Sources: sources})
	}
	r.must(reserve("s"))
	r.span(insert(1))
	r.wantFault(reserve("second"), recovery.DestinationTaken, "the stream s is running", "public.past")
	r.release()
	r.must(reserve("second"))
}

func dropIsListedBeforeAReusedID(r *harness) {
	spec := withPast(orders)
	spec.Origin = "tenant"
	r.start(parking, postgres.MirrorMany(postgres.Collections{Names: []string{"a", "b"}}, pgx.Identifier{"orders"}, postgres.Mapped(spec)))
	drop := pipeline.Event{Op: pipeline.OpDrop}
	r.span(inCollection("a", insert(1, "n", 0)), inCollection("b", insert(1, "n", 0)), inCollection("b", changed(insert(1), insert(1, "n", "bad"))))
	r.span(inCollection("a", drop))
	r.span(inCollection("a", insert(1, "n", 5)))

	// A parked version comes before the delete, and outlasts the repair of its origin.
	r.span(inCollection("b", drop))
	r.finish(r.begin(pipeline.Walk{ID: rand.Text(), Target: "past", Mode: pipeline.WalkRepair, Origins: pipeline.NewOriginSet("b")}))
	r.want(`select count(*) from tidemark.parked where target = 'past'`, "1")
	r.want(`select format('%s.%s=%s,%s', tenant, version, op, n) from past order by 1`, "a.1=insert,0 a.2=delete,0 a.3=insert,5 b.1=insert,0")
}

func waitingWriteOutlastsItsDelete(r *harness) {
	spec := orders
	spec.Deletes, spec.Columns = mapping.DeletesSoft, slices.Concat(orders.Columns[:2], []mapping.Column{{Name: "how", Meta: mapping.MetaOp}})
	r.start(halting, mirror(spec))
	r.sql(`alter table orders add foreign key (n) references orders`)
	deleted := func(id int) pipeline.Event {
		e := remove(id)
		e.Time = time.Unix(int64(id), 0)
		return e
	}
	// The documents 1 and 2 are deleted in a later span, and 3 in the same. 4 is inserted again, and 5 never gets its parent.
	r.span(mayWait(insert(1, "n", 9, "items", bson.A{"a"}), insert(2), replace(2, "n", 9), insert(3, "n", 9), deleted(3))...)
	r.span(mayWait(insert(4, "n", 9), insert(5), replace(5, "n", 99))...)
	r.span(mayWait(deleted(1), deleted(2), deleted(4), deleted(5))...)
	r.span(mayWait(insert(4), insert(9))...)
	if waiting := r.settle(allFinal); waiting.Bad != nil || waiting.Last != 0 {
		r.Fatalf("changes still wait: %+v", waiting)
	}
	// Changes that may not wait have until the end of their span.
	r.span(insert(6, "n", 8), deleted(6), insert(7, "n", 99), deleted(7), insert(8))
	r.want(`select format('%s=%s,%s,%s', id, n, how, extract(epoch from deleted_at)::integer) from orders order by id`,
		"1=9,delete,1 2=9,delete,2 3=9,delete,3 4=,insert, 5=,delete,5 6=8,delete,6 8=,insert, 9=,insert,")
	r.want(allItems, "1.0=a")
}

// The rows have clear values that only the waiting changes of a replay would have masked.
func droppedMaskingChangesLeaveNoClearValue(r *harness) {
	spec := maskedOrders()
	spec.History = mapping.History{}
	r.start(parking, mirror(spec))
	r.sql(`alter table orders add foreign key (n) references orders;
insert into orders (id, email) select id, '` + clearEmail + `' from generate_series(1, 3) id`)
	replay := pipeline.Walk{ID: rand.Text(), Target: "orders", Mode: pipeline.WalkCopy, Rebuild: true}
	r.span(mayWait(chunkOf(replay, many(3, func(i int) pipeline.Event { return replace(i+1, "n", 9, "email", clearEmail) })...)...)...)
	r.span(mayWait(remove(1), replace(2, "n", "bad"), remove(2))...)
	r.want(`select count(email) from orders where id = 2`, "0")
	r.compare(pipeline.WalkRepair, insert(3, "n", "bad"))
	r.wantNoClearEmail()
}
