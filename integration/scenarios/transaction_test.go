package scenarios

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Each row is stamped with the transaction that wrote it, so one stamp means that no reader saw a part.
func TestLargeTransactionIsWholeInPostgres(t *testing.T) {
	const documents = 40
	w, _ := newWorld(t)
	w.admin(bson.D{{Key: "setParameter", Value: 1}, {Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=2G"}})
	w.file.Mappings = map[string]string{"orders": "columns: {n: integer}"}
	w.sql(`create table orders (id text primary key, n integer constraint small check (n < 100), stamp bigint default txid_current())`)
	w.once()
	insert := func(from int, last bson.M) {
		w.transact(func(ctx context.Context) error {
			for id := from; id < from+documents-1; id++ {
				if _, err := w.orders.InsertOne(ctx, bson.M{"_id": id, "n": 0, "pad": strings.Repeat("x", 1<<20)}); err != nil {
					return err
				}
			}
			_, err := w.orders.InsertOne(ctx, last)
			return err
		})
	}
	summary := `select count(*) || ' rows, ' || count(distinct stamp) || ' commit, sum ' || sum(n) from orders`

	insert(0, bson.M{"_id": documents - 1, "n": 0})
	w.once()
	wantValue(w, summary, "40 rows, 1 commit, sum 0")

	w.sql(`create function stamp() returns trigger language plpgsql as 'begin new.stamp = txid_current(); return new; end';
		create trigger stamp before update on orders for each row execute function stamp()`)
	w.transact(func(ctx context.Context) error {
		_, err := w.orders.UpdateMany(ctx, bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
		return err
	})
	w.once()
	wantValue(w, summary, "40 rows, 1 commit, sum 40")
	w.wantApplied(2 * documents)

	// Only Postgres knows that the last document is bad, and it does not say which row it has refused.
	insert(100, bson.M{"_id": 999, "n": 100})
	runbook := w.wantHalt("bad-event")
	w.wantText(runbook, "_id 999")
	wantValue(w, summary, "40 rows, 1 commit, sum 40")
	w.obey(runbook, "checkpoint skip")
	w.once()
	wantValue(w, summary, "79 rows, 2 commit, sum 40")
}

func TestLargeTransactionIsCountedWhereLanesSplitIt(t *testing.T) {
	w, _ := newWorld(t)
	w.admin(bson.D{{Key: "setParameter", Value: 1}, {Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=2G"}})
	w.file.Lanes, w.file.Mappings = 2, map[string]string{"orders": "columns: {n: integer}"}
	p := w.start()
	w.transact(func(ctx context.Context) error {
		for id := range 40 {
			if _, err := w.orders.InsertOne(ctx, bson.M{"_id": id, "pad": strings.Repeat("x", 1<<20)}); err != nil {
				return err
			}
		}
		return nil
	})
	w.awaitStatus("the split to be counted", func(s status) bool { return s.Applied == 40 && s.Counters["split_transactions"] == 1 })
	p.WaitForOutput("applied in parts")
}
