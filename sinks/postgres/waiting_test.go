package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestChangesThatWait(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"follow the keys in the catalog":                     shapesNameTheirParents,
		"are written together, beside bad ones":              cycleBesideBadDocuments,
		"name the document that is at fault":                 danglingDocumentIsNamed,
		"survive a reordered mapping, but not another one":   waitingRowsAndMappings,
		"do not cascade until they are final":                cascadeWaitsForTheEnd,
		"include the extra rows of a repair":                 extraRowsWait,
		"are unfit in a repair if they stay rejected":        parkedWaitingRowIsUnfit,
		"replace an earlier parked change, but no later one": waitingAndParkedChanges,
		"leave no clear value behind if they are given up":   abandonedRowsLoseClearValues,
		"leave no clear value behind if they are replaced":   replacedRowsLoseClearValues,
	})
}

const noneFinal, allFinal = 0, math.MaxInt64

func mayWait(events ...pipeline.Event) []pipeline.Event {
	for i := range events {
		events[i].MayWait = true
	}
	return events
}

func (r *harness) trySettle(final int64) (waiting pipeline.Waiting, err error) {
	err = r.attempt(func(ctx context.Context, a fullAttempt) (err error) {
		waiting, err = a.(pipeline.Settler).Settle(ctx, final)
		return err
	})
	return waiting, err
}

func (r *harness) settle(final int64) pipeline.Waiting {
	r.Helper()
	waiting, err := r.trySettle(final)
	r.must(err)
	return waiting
}

func (r *harness) skipWaiting(number int64) {
	r.Helper()
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error {
		return a.(pipeline.Settler).DropWaiting(ctx, number)
	}))
}

func (r *harness) tryRemoveExtra(walk pipeline.Walk) (err error) {
	for done := false; err == nil && !done; {
		err = r.attempt(func(ctx context.Context, a fullAttempt) (err error) {
			done, err = a.(pipeline.Settler).RemoveExtra(ctx, walk)
			return err
		})
	}
	return err
}

func (r *harness) wantBad(waiting pipeline.Waiting, texts ...string) {
	r.Helper()
	for _, text := range texts {
		if waiting.Bad == nil || !strings.Contains(waiting.Bad.Err.Error(), text) {
			r.Fatalf("the bad change is %+v, want %q in it", waiting.Bad, text)
		}
	}
}

func users() postgres.Projector {
	return postgres.Mirror("users", pgx.Identifier{"users"}, postgres.Mapped(byID))
}

func ofUsers(events ...pipeline.Event) []pipeline.Event {
	for i := range events {
		events[i].Match, events[i].Namespace.Collection = "users", "users"
	}
	return events
}

func shapesNameTheirParents(r *harness) {
	for change, want := range map[string]string{
		`alter table items add foreign key (parent_id) references orders`:                                      "false [] false []",
		`create table pins (id integer primary key); alter table orders add foreign key (n) references pins`:   "false [] false []",
		`alter table orders add unique (email)`:                                                                "true [] false []",
		`alter table orders add foreign key (n) references users`:                                              "true [users] true []",
		`alter table items add foreign key (parent_id) references users`:                                       "true [users] true []",
		`alter table items add unique (sku); alter table users add foreign key (email) references items (sku)`: "true [] true [orders]",
	} {
		r.sql(`drop table if exists orders, items, users, pins`)
		r.start(halting, mirror(orders), users())
		r.sql(change)
		o, u := r.fit("orders", false), r.fit("users", false)
		if got := fmt.Sprint(o.Linked, o.RefersTo, u.Linked, u.RefersTo); got != want {
			r.Errorf("after %s, the shapes are %s", change, got)
		}
	}
}

// Order i refers to user i, who refers to the next order. So all the rows form one ring.
func cycleBesideBadDocuments(r *harness) {
	const size, counts = 300, `select count(*) from orders union all select count(*) from users union all select count(*) from items`
	for _, when := range []string{"", "on delete cascade initially deferred"} {
		r.sql(fmt.Sprintf(`drop table if exists orders, users, items;
create table orders (id bigint primary key, n integer not null, email text unique); create table users (like orders including all);
alter table orders add foreign key (n) references users %s; alter table users add foreign key (n) references orders %[1]s;
create index on orders (n); create index on users (n)`, when))
		r.start(parking, mirror(orders), users())
		documents := many(size, func(i int) pipeline.Event {
			return insert(i, "n", i, "email", fmt.Sprint("e", i), "items", bson.A{"a", "b"})
		})
		documents = append(documents, insert(size, "n", -1), insert(size+1, "n", 0, "email", "e7"))
		walk := r.beginWalk("orders", pipeline.WalkCopy)
		for chunk := range slices.Chunk(documents, 125) {
			r.span(mayWait(chunkOf(walk, chunk...)...)...)
		}
		if waiting := r.settle(noneFinal); !slices.Equal(waiting.Writes, []string{"orders"}) {
			r.Fatalf("these wait: %+v", waiting)
		}
		documents = append(many(size, func(i int) pipeline.Event { return insert(i, "n", (i+1)%size) }), insert(size, "n", size))
		r.span(mayWait(chunkOf(r.beginWalk("users", pipeline.WalkCopy), ofUsers(documents...)...)...)...)
		r.settle(noneFinal)
		r.want(counts, "300 300 600")
		r.wantParked("")
		r.settle(allFinal)
		r.want(`select target || key from tidemark.parked order by 1`, "orders300 orders301 users300")
		r.sql(`delete from tidemark.parked`)

		// The ring is swept as a whole, except while a row that stays refers to it.
		ofOrders, ofParents := r.beginWalk("orders", pipeline.WalkRepair), r.beginWalk("users", pipeline.WalkRepair)
		r.span(mayWait(chunkOf(ofOrders, insert(size, "n", 5))...)...)
		r.must(r.tryRemoveExtra(ofOrders))
		r.must(r.tryRemoveExtra(ofParents))
		r.settle(noneFinal)
		r.want(counts, "301 300 600")
		r.must(r.attempt(func(ctx context.Context, a fullAttempt) error { return a.Project(ctx, mayWait(remove(size))) }))
		r.settle(noneFinal)
		r.want(counts, "0 0 0")
	}
}

func danglingDocumentIsNamed(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders initially deferred, email text)`)
	r.start(halting, mirror(byID))
	r.span(mayWait(insert(1, "n", 2), insert(2, "n", 9), insert(3, "n", 4), insert(4, "n", 3))...)
	first := r.settle(noneFinal).Last
	r.span(mayWait(insert(5, "n", 8))...)
	r.wantBad(r.settle(first), "_id 2 ", "orders_n_fkey")
	r.span(mayWait(replace(2))...)
	if waiting := r.settle(first); waiting.Bad != nil || waiting.Last <= first {
		r.Fatalf("a change that is not final does not wait: %+v", waiting)
	}
	skipped := r.settle(allFinal)
	r.wantBad(skipped, "_id 5 ")
	r.span(mayWait(replace(5, "n", 7))...)
	r.skipWaiting(skipped.Bad.Number) // the skip is not for this later change
	skipped = r.settle(allFinal)
	r.wantBad(skipped, "_id 5 ")
	r.skipWaiting(skipped.Bad.Number)
	if waiting := r.settle(allFinal); waiting.Last != 0 {
		r.Fatalf("these still wait: %+v", waiting)
	}
	r.want(allOrders, "1=2 2= 3=4 4=3")
}

func waitingRowsAndMappings(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text)`)
	r.start(halting, mirror(orders))
	r.span(mayWait(insert(1, "n", 2, "email", "a", "items", bson.A{"x", "y"}), insert(3, "n", 4))...)
	reordered := orders
	reordered.Columns = []mapping.Column{orders.Columns[1], orders.Columns[0]}
	r.start(halting, mirror(reordered))
	r.span(mayWait(insert(2))...)
	r.settle(noneFinal)
	r.want(`select concat(id, n, email) from orders order by id`, "12a 2")
	r.want(allItems, "1.0=x 1.1=y")

	r.start(halting, mirror(byID))
	r.span(mayWait(insert(4))...)
	r.wantBad(r.settle(allFinal), "_id 3 ", "mapping has changed")
	r.beginWalk("orders", pipeline.WalkRepair)
	r.want(`select count(*) from tidemark.waiting`, "0")
}

func cascadeWaitsForTheEnd(r *harness) {
	r.sql(cascadingOrders + `, (5, null), (6, 5), (7, null), (8, 7)`)
	r.start(parking, mirror(byID))
	r.span(mayWait(remove(1), remove(5), remove(7))...)
	r.settle(noneFinal)
	r.span(mayWait(replace(3, "n", 2))...)
	r.span(mayWait(replace(8, "n", 99))...)
	r.settle(noneFinal)
	r.want(allOrders, "2= 3=2 4=3 5= 6=5 7= 8=7")
	r.settle(allFinal)
	r.want(allOrders, "2= 3=2 4=3 7= 8=7")
	r.wantParked("7 8")
}

// User 1 is created again as user 2, with the email that the orders refer to.
func extraRowsWait(r *harness) {
	r.sql(`create table users (id bigint primary key, n integer, email text unique);
create table orders (id bigint primary key, n integer references users on delete cascade, email text references users (email), note text);
insert into users values (1, null, 'a'), (3, null, 'c'); insert into orders values (1, 1, 'a', 'kept');
create table pins (id bigint references users); insert into pins values (3)`)
	r.start(halting, mirror(byID), users())
	ofParent := r.beginWalk("users", pipeline.WalkRepair)
	r.span(mayWait(chunkOf(ofParent, ofUsers(insert(2, "email", "a"))...)...)...)
	r.must(r.tryRemoveExtra(ofParent))
	if waiting := r.settle(noneFinal); !slices.Equal(waiting.Deletes, []string{"users"}) {
		r.Fatalf("these wait: %+v", waiting)
	}
	r.span(mayWait(chunkOf(r.beginWalk("orders", pipeline.WalkRepair), insert(1, "n", 2, "email", "a"))...)...)
	_, err := r.trySettle(allFinal)
	r.wantFault(err, recovery.SinkRefused, "pins_id_fkey")
	r.sql(`delete from pins`)
	r.settle(allFinal)
	r.want(`select concat(u.id, o.email, note) from users u left join orders o on o.n = u.id`, "2akept")
	r.wantFindings(r.finish(ofParent), "missing 2; extra 1 3")
}

func parkedWaitingRowIsUnfit(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders initially deferred, email text)`)
	r.start(parking, mirror(byID))
	walk := r.beginWalk("orders", pipeline.WalkRepair)
	r.span(mayWait(chunkOf(walk, insert(1, "n", 3), insert(2, "n", 9))...)...)
	r.span(mayWait(chunkOf(walk, insert(3))...)...)
	r.must(r.tryRemoveExtra(walk))
	r.settle(allFinal)
	found := r.finish(walk)
	r.wantFindings(found, "missing 1 3; unfit 2")
	if found.Unrepaired.Count != 0 {
		r.Fatalf("these are unrepaired: %v", found.Unrepaired.First)
	}
	r.wantParked("2")
}

func waitingAndParkedChanges(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text)`)
	r.start(parking, mirror(byID))
	defective := func(id int) pipeline.Event {
		e := replace(id)
		e.Document, e.Defect = nil, &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New("defective")}
		return e
	}
	r.span(mayWait(defective(1), insert(2, "n", 5), insert(3, "n", 99))...)
	r.span(mayWait(replace(1, "n", 5), defective(2), defective(3))...)
	r.wantParked("2 3") // a retry of the first would put an older state in place of the one that waits
	r.span(mayWait(insert(5))...)
	r.settle(allFinal)
	r.want(allOrders, "1=5 2=5 5=")
	r.want(`select key || reason from tidemark.parked order by key`, "2defective 3defective")
}

// The first document is parked and the second is skipped. Their rows were written before the mask.
func abandonedRowsLoseClearValues(r *harness) {
	for _, mode := range []pipeline.WalkMode{pipeline.WalkRepair, pipeline.WalkCopy} {
		r.sql(`drop table if exists orders; create table orders (id text primary key, n integer, email text, own integer unique);
alter table orders add foreign key (n) references orders (own)`)
		r.start(parking, ofColumns(numberN, unmaskedEmail))
		r.span(insert(1, "email", "a"), insert(2, "email", "b"))
		r.start(parking, ofColumns(numberN, maskedEmail))
		walk := r.beginRebuild()
		changes := []pipeline.Event{replace(1, "n", 9, "email", "a"), replace(2, "n", 9, "email", "b")}
		if mode == pipeline.WalkCopy { // a log is replayed after its sweep
			r.must(r.attempt(func(ctx context.Context, a fullAttempt) error {
				return a.Met(ctx, walk, []*pipeline.Event{&changes[0], &changes[1]})
			}))
			r.finish(walk)
			changes = chunkOf(pipeline.Walk{ID: rand.Text(), Target: "orders", Mode: mode, Rebuild: true}, changes...)
		}
		r.span(mayWait(changes...)...)
		r.skipWaiting(r.settle(noneFinal).Last)
		r.settle(allFinal)
		r.wantParked("1")
		r.want(`select concat(id, email) from orders order by id`, "1 2")
	}
}

// After a replay has ended, newer changes replace its waiting ones. The first is bad, the second waits until it is given
// up, and the third is good.
func replacedRowsLoseClearValues(r *harness) {
	r.sql(`create table orders (id text primary key, n integer, email text, own integer unique);
alter table orders add foreign key (n) references orders (own)`)
	r.start(parking, ofColumns(numberN, unmaskedEmail))
	r.span(many(3, func(i int) pipeline.Event { return insert(i, "email", "a") })...)
	r.start(parking, ofColumns(numberN, maskedEmail))
	walk := r.beginRebuild()
	changes := many(3, func(i int) pipeline.Event { return replace(i, "n", 9, "email", "a") })
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error {
		return a.Met(ctx, walk, []*pipeline.Event{&changes[0], &changes[1], &changes[2]})
	}))
	r.finish(walk)
	r.span(mayWait(chunkOf(pipeline.Walk{ID: rand.Text(), Target: "orders", Mode: pipeline.WalkCopy, Rebuild: true}, changes...)...)...)
	r.span(mayWait(replace(0, "n", "x", "email", "a"), replace(1, "n", 8, "email", "a"), replace(2, "email", "a"))...)
	r.settle(allFinal)
	r.wantParked("0 1")
	r.want(`select concat(id, ':', length(email)) from orders order by id`, "0: 1: 2:64")
}
