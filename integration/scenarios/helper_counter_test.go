package scenarios

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// An upsert hides a change that is applied twice. The projector in this file counts changes, so it shows one.

// projectorLock is an advisory lock that the counter takes in shared mode at the end of each batch.
const projectorLock = "42"

// counter is a projector that counts each document's changes. Every workload adds one to n with each update, so the row
// also records whether the changes came in order.
func counter() postgres.Projector {
	return postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		for _, c := range changes {
			var n int64
			if c.Delta != nil {
				n = c.Delta.Updated.Lookup("n").AsInt64()
			}
			if _, err := tx.Exec(ctx, `
insert into counts as c values ($1, 1, $2 = 0)
on conflict (id) do update set changes = c.changes + 1, ordered = c.ordered and c.changes = $2`, c.Key, n); err != nil {
				return err
			}
		}
		_, err := tx.Exec(ctx, `select pg_advisory_xact_lock_shared(`+projectorLock+`)`)
		return err
	})
}

func (e *env) createCounts() {
	e.t.Helper()
	e.sql(`create table if not exists counts (id text primary key, changes bigint not null, ordered boolean not null)`)
}

// holdCounter makes the counter wait inside its transaction, after it has written its rows, until release is called.
func (e *env) holdCounter() (release func()) {
	e.t.Helper()
	return e.holdLocks(`select pg_advisory_xact_lock(` + projectorLock + `)`)
}

// launchCounter starts the counter in a process of its own, with the configuration's URLs, lanes and lease.
func (e *env) launchCounter(once bool) *integration.Process {
	e.t.Helper()
	e.createCounts()
	return e.launchProgram(programSettings{Once: once})
}

func (e *env) startCounter() *integration.Process {
	e.t.Helper()
	p := e.launchCounter(false)
	e.pages[p].awaitHolder()
	return p
}

func (e *env) countOnce() {
	e.t.Helper()
	p := e.launchCounter(true)
	e.awaitExit(p, 0)
}

// compareCounts compares the counts with the orders, each of which has had one insert and n updates.
func (e *env) compareCounts() error {
	ctx := e.t.Context()
	cursor, err := e.orders.Find(ctx, bson.M{})
	if err != nil {
		return err
	}
	var orders []struct {
		ID int64 `bson:"_id"`
		N  int64 `bson:"n"`
	}
	if err := cursor.All(ctx, &orders); err != nil {
		return err
	}
	var ids, changes []int64
	for _, order := range orders {
		ids, changes = append(ids, order.ID), append(changes, order.N+1)
	}
	var wrong string
	err = e.pg.Pool().QueryRow(ctx, `
select coalesce(string_agg(format('%s: %s changes counted %s times, ordered %s', id, want, changes, ordered), '; '), '') from (
    select * from (select id::text, want from unnest($1::bigint[], $2::bigint[]) o (id, want)) o full join counts using (id)
    where want is distinct from changes or not ordered limit 5) wrong`, ids, changes).Scan(&wrong)
	if err == nil && (wrong != "" || len(orders) == 0) {
		err = fmt.Errorf("of %d orders: %s", len(orders), wrong)
	}
	return err
}

// wantEachChangeOnce checks the counter's rows against the source, and the ledger's count of changes against the rows.
func (e *env) wantEachChangeOnce() {
	e.t.Helper()
	e.must(e.compareCounts())
	e.wantApplied(queryValue[int](e, `select sum(changes)::bigint from counts`))
}

func (e *env) awaitCounts() {
	e.t.Helper()
	integration.Eventually(e.t, "each change to be counted once", e.compareCounts)
}

// awaitMoreCounts waits until the counts have grown by n.
func (e *env) awaitMoreCounts(n int) {
	e.t.Helper()
	const total = `select coalesce(sum(changes), 0)::bigint from counts`
	e.awaitTrue(fmt.Sprintf(`select (%s) >= %d`, total, queryValue[int](e, total)+n))
}
