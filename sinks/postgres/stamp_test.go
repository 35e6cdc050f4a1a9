package postgres_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestAnAttemptChecksTheCatalogThatItReliesOn(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"each kind of change is noticed":            catalogChangesAreNoticed,
		"a narrowed column rounds nothing":          aNarrowedColumnRoundsNothing,
		"a change to a partition is noticed":        aPartitionsTriggerIsNoticed,
		"a change waits for an attempt's end":       aChangeAfterTheWriteWaits,
		"unrelated work in the database is ignored": unrelatedWorkIsIgnored,
	})
}

func (r *harness) spanWithoutRefit(events ...pipeline.Event) error {
	r.Helper()
	return r.attemptOnce(func(ctx context.Context, a fullAttempt) error { return a.Project(ctx, events) })
}

func (r *harness) wantDestinationChanged(change string, events ...pipeline.Event) {
	r.Helper()
	r.sql(change)
	if err := r.spanWithoutRefit(events...); !errors.Is(err, pipeline.ErrDestinationChanged) {
		r.Fatalf("after %s, the attempt returned %v", change, err)
	}
}

const passingTrigger = `create function pass_row() returns trigger language plpgsql as $$ begin return new; end $$;`

func catalogChangesAreNoticed(r *harness) {
	r.start(parking, mirror(orders))
	r.sql(passingTrigger)
	for _, change := range []string{
		`create trigger t before insert on items for each row execute function pass_row()`,
		`alter table items disable trigger t`,
		`create unique index on orders (email)`,
		`create table notes (id bigint references orders)`,
		`drop table notes`,
		`alter table orders add note text`,
		`alter table orders alter note set default 'x'`,
		`alter table orders alter email type varchar(3)`, // without the check, this would park the event
		`alter table orders enable row level security`,
		`truncate orders`,
		`alter table items rename to old_items; create table items (like old_items including all)`,
		`drop table orders`, // this makes the write itself fail
	} {
		r.wantDestinationChanged(change, insert(1, "email", "a@b.c", "items", bson.A{"x"}))
		r.fit("orders", false)
		r.want(`select count(*) from orders union all select count(*) from tidemark.parked`, "0 0")
	}
	r.must(r.spanWithoutRefit(insert(1)))
}

func aNarrowedColumnRoundsNothing(r *harness) {
	r.start(halting, mirror(mapping.Spec{Columns: []mapping.Column{{Name: "total", Type: mapping.TypeNumeric}}}))
	r.wantDestinationChanged(`alter table orders alter total type integer`, insert(1, "total", 2.5))
	_, err := r.sink.Fit(r.Context(), "orders", false)
	r.wantFault(err, recovery.Misconfigured, "is integer, and the mapping needs numeric")
	r.want(`select total from orders`, "")
}

func aPartitionsTriggerIsNoticed(r *harness) {
	r.sql(passingTrigger + `create table orders (id text primary key, doc jsonb) partition by list (id); create table rest partition of orders default`)
	r.start(halting, mirror(mapping.Spec{}))
	r.wantDestinationChanged(`create trigger t before insert on rest for each row execute function pass_row()`, insert(1))
	r.fit("orders", false)
	r.wantDestinationChanged(`create table first partition of orders for values in ('1')`, insert(1))
}

func aChangeAfterTheWriteWaits(r *harness) {
	r.start(halting, mirror(orders))
	r.must(r.attemptOnce(func(ctx context.Context, a fullAttempt) error {
		r.must(a.Project(ctx, []pipeline.Event{insert(1)}))
		for _, change := range []string{`create unique index on orders (n)`, `create table notes (id bigint references orders)`} {
			_, err := r.pool.Exec(ctx, `set local lock_timeout = 1;`+change)
			r.wantFault(recovery.Classify(err, recovery.SinkFailed), recovery.SinkFailed, "55P03")
		}
		return nil
	}))
}

func unrelatedWorkIsIgnored(r *harness) {
	r.start(halting, mirror(orders), postgres.Mirror("users", pgx.Identifier{"users"}))
	for i, work := range []string{`vacuum (freeze, analyze)`, `alter table users add note text`, `create view v as select * from orders`} {
		r.sql(work)
		r.must(r.spanWithoutRefit(insert(i)))
	}
}
