package scenarios

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestReadersNeverSeeHalfATransaction(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Tables["ledger"] = "ledger"
	ledger := e.db.Collection("ledger")
	e.runOnce()
	e.insertRange(e.orders, 0, 3000)
	e.insertRange(ledger, 0, 3000)
	e.runOnce()
	// Every state that a reader could see is one that some transaction committed, so a trigger that
	// runs at each commit sees them all.
	e.sql(`
create table seen (sum bigint);
create function note() returns trigger language plpgsql as $$ begin
    insert into seen select (select sum((doc->>'n')::int) from orders) + (select sum((doc->>'n')::int) from ledger);
    return null;
end $$;
create constraint trigger note after update on tidemark.lanes initially deferred for each row execute function note()`)
	transfer := func(filter bson.M) {
		e.transact(func(ctx context.Context) error {
			_, err := e.orders.UpdateMany(ctx, filter, bson.M{"$inc": bson.M{"n": 1}})
			if err == nil {
				_, err = ledger.UpdateMany(ctx, filter, bson.M{"$inc": bson.M{"n": -1}})
			}
			return err
		})
	}
	work := func() {
		for i := range 60 {
			transfer(bson.M{"_id": i % 7})
			if i%30 == 10 {
				transfer(bson.M{}) // This transaction has 6,000 changes.
			}
		}
	}
	work() // The stream reads these as a backlog.
	e.start()
	work() // It reads these as they happen.
	e.awaitMirror(e.orders, "orders")
	e.wantMirror(ledger, "ledger")
	wantValue(e, `select count(*) filter (where sum <> 0) || ' of ' || least(count(*), 4) from seen`, "0 of 4")
}

// Each row is stamped with the transaction that wrote it, so one stamp means that no reader saw a part.
func TestLargeTransactionIsWholeInPostgres(t *testing.T) {
	const documents = 40
	e, _ := newEnv(t)
	e.adminCommand(bson.D{{Key: "setParameter", Value: 1}, {Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=2G"}})
	e.mapOrdersAs("columns: {n: integer}")
	e.sql(`create table orders (id text primary key, n integer constraint small check (n < 100), stamp bigint default txid_current())`)
	e.runOnce()
	insert := func(from int, last bson.M) {
		e.transact(func(ctx context.Context) error {
			for id := from; id < from+documents-1; id++ {
				if _, err := e.orders.InsertOne(ctx, bson.M{"_id": id, "n": 0, "pad": strings.Repeat("x", 1<<20)}); err != nil {
					return err
				}
			}
			_, err := e.orders.InsertOne(ctx, last)
			return err
		})
	}
	summary := `select count(*) || ' rows, ' || count(distinct stamp) || ' commit, sum ' || sum(n) from orders`

	insert(0, bson.M{"_id": documents - 1, "n": 0})
	e.runOnce()
	e.wantCounts("orders", documents, 0, 0)
	wantValue(e, summary, "40 rows, 1 commit, sum 0")

	e.sql(`create function stamp() returns trigger language plpgsql as 'begin new.stamp = txid_current(); return new; end';
		create trigger stamp before update on orders for each row execute function stamp()`)
	e.transact(func(ctx context.Context) error {
		_, err := e.orders.UpdateMany(ctx, bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
		return err
	})
	e.runOnce()
	wantValue(e, summary, "40 rows, 1 commit, sum 40")
	e.wantApplied(2 * documents)

	// Only Postgres knows that the last document is bad, and it does not say which row it has rejected.
	insert(100, bson.M{"_id": 999, "n": 100})
	runbook := e.wantHalt("bad-event")
	e.wantText(runbook, "_id 999")
	wantValue(e, summary, "40 rows, 1 commit, sum 40")
	e.runAdvised(runbook, "checkpoint skip")
	e.runOnce()
	wantValue(e, summary, "79 rows, 2 commit, sum 40")
}

func TestLargeTransactionIsCountedWhereLanesSplitIt(t *testing.T) {
	e, _ := newEnv(t)
	e.adminCommand(bson.D{{Key: "setParameter", Value: 1}, {Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=2G"}})
	e.config.Lanes, e.config.Mappings = 2, map[string]string{"orders": "columns: {n: integer}"}
	p := e.start()
	e.transact(func(ctx context.Context) error {
		for id := range 40 {
			if _, err := e.orders.InsertOne(ctx, bson.M{"_id": id, "pad": strings.Repeat("x", 1<<20)}); err != nil {
				return err
			}
		}
		return nil
	})
	e.awaitStatus("the split to be counted", func(s status) bool { return s.Applied == 40 && s.Counters["split_transactions"] == 1 })
	e.wantText(e.stop(p), "applied in parts")
}
