package scenarios

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestMirrorFollowsEveryKindOfWrite(t *testing.T) {
	w, _ := newWorld(t)
	w.once()
	ctx := t.Context()
	_, err := w.orders.InsertMany(ctx, []bson.M{
		{"_id": 1, "note": "x", "tags": bson.A{"a", "b", "c"}}, {"_id": 2}, {"_id": 3, "old": true}, {"_id": 4},
	})
	w.must(err)
	w.once()
	w.update(w.orders, 1, bson.M{"$unset": bson.M{"note": ""}})
	w.update(w.orders, 1, bson.M{"$pop": bson.M{"tags": 1}})
	w.update(w.orders, 2, bson.M{"$set": bson.M{"n": 1}}) // and deleted before the reader arrives
	w.remove(w.orders, 2)
	_, err = w.orders.ReplaceOne(ctx, bson.M{"_id": 3}, bson.M{"new": true})
	w.must(err)
	w.remove(w.orders, 4)
	_, err = w.orders.InsertOne(ctx, bson.M{"_id": 4.0, "back": true})
	w.must(err)
	w.insert(w.db.Collection("unwatched"), 0, 3)
	w.once()
	wantValue(w, `select string_agg(id || '=' || doc, ' ' order by id) from orders`,
		`1={"_id": 1, "tags": ["a", "b"]} 3={"_id": 3, "new": true} 4={"_id": 4, "back": true}`)
	w.wantApplied(11)
}

func TestIDsThatLookAlikeGetRowsOfTheirOwn(t *testing.T) {
	w, _ := newWorld(t)
	w.once()
	const hex = "65a1b2c3d4e5f60718293a4b"
	oid, err := bson.ObjectIDFromHex(hex)
	w.must(err)
	long := strings.Repeat("k", 5000)
	ids := bson.A{1, "1", oid, hex, bson.M{"a": 1}, long + "a", long + "b", "nul\x00", 0.1}
	for _, id := range ids {
		_, err := w.orders.InsertOne(t.Context(), bson.M{"_id": id})
		w.must(err)
		w.once() // a fraction's token has _typeBits, and must resume
	}
	_, err = w.orders.UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"n": 1}})
	w.must(err)
	w.once()
	wantValue(w, `select count(*) from orders where doc->'n' = '1'`, len(ids))
	wantValue(w, `select count(*) from orders where id in ('1', '"1"', '`+hex+`', '"`+hex+`"', '{"a":1}')`, 5)
}

func TestOddValuesArriveUnrounded(t *testing.T) {
	w, _ := newWorld(t)
	w.start()
	huge, err := bson.ParseDecimal128("1E+6000")
	w.must(err)
	_, err = w.orders.InsertOne(t.Context(), bson.M{
		"_id": 1, "nan": math.NaN(), "inf": math.Inf(1), "ninf": math.Inf(-1), "long": int64(9007199254740993), "huge": huge,
		"nul": "a\x00b", "utf8": "a\xffb", "far": bson.DateTime(time.Date(20000, 1, 2, 3, 4, 5, 0, time.UTC).UnixMilli()),
		"keys": bson.M{"a.b": 1, "$c": 2},
	})
	w.must(err)
	w.insert(w.orders, 2, 3)
	w.awaitTrue(`select count(*) = 2 from orders`)
	wantValue(w, `select (doc - 'huge')::text from orders where id = '1'`,
		`{"_id": 1, "far": "+020000-01-02T03:04:05.000Z", "inf": "Infinity", "nan": "NaN", "nul": "a�b", `+
			`"keys": {"$c": 2, "a.b": 1}, "long": 9007199254740993, "ninf": "-Infinity", "utf8": "a�b"}`)
	wantValue(w, `select doc->>'huge' from orders where id = '1'`, "1"+strings.Repeat("0", 6000))
	w.awaitStatus("the replacements to be counted", func(s status) bool { return s.Counters["replaced_characters"] == 2 })
}

func TestReadersNeverSeeHalfATransaction(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Tables["ledger"] = "ledger"
	ledger := w.db.Collection("ledger")
	w.once()
	w.insert(w.orders, 0, 3000)
	w.insert(ledger, 0, 3000)
	w.once()
	// Every state that a reader could see is one that some transaction committed, so a trigger that
	// runs at each commit sees them all.
	w.sql(`
create table seen (sum bigint);
create function note() returns trigger language plpgsql as $$ begin
    insert into seen select (select sum((doc->>'n')::int) from orders) + (select sum((doc->>'n')::int) from ledger);
    return null;
end $$;
create constraint trigger note after update on tidemark.lanes initially deferred for each row execute function note()`)
	transfer := func(filter bson.M) {
		w.transact(func(ctx context.Context) error {
			_, err := w.orders.UpdateMany(ctx, filter, bson.M{"$inc": bson.M{"n": 1}})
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
				transfer(bson.M{}) // 6,000 changes
			}
		}
	}
	work() // as a backlog
	w.start()
	work() // and live
	w.awaitMirror(w.orders, "orders")
	w.wantMirror(ledger, "ledger")
	wantValue(w, `select count(*) filter (where sum <> 0) || ' of ' || least(count(*), 4) from seen`, "0 of 4")
}

func TestEventOver16MBIsAppliedWholeAndOnce(t *testing.T) {
	w, rs := newWorld(t)
	w.keepImages()
	w.file.Documents = "images"
	w.once()
	_, err := w.orders.InsertOne(t.Context(), bson.M{"_id": 1, "pad": strings.Repeat("a", 15<<20)})
	w.must(err)
	w.once()
	_, err = w.orders.ReplaceOne(t.Context(), bson.M{"_id": 1}, bson.M{"pad": strings.Repeat("b", 15<<20)})
	w.must(err)

	// Each fragment fills a reply. A slow link leaves the time to kill the process between them.
	link := rs.Link()
	link.Slow(100 * time.Millisecond)
	w.file.MongoURL = link.URL()
	p := w.launch()
	w.awaitFirstFragment()
	link.Stall()
	p.Kill()
	w.wantApplied(1)

	w.file.MongoURL = rs.URL()
	w.once()
	w.insert(w.orders, 2, 3)
	w.once() // from the split event's checkpoint
	w.wantApplied(3)
	wantValue(w, `select doc->>'pad' = repeat('b', 15 << 20) from orders where id = '1'`, true)
}

// awaitFirstFragment waits until a cursor that splits events has returned some.
func (w *world) awaitFirstFragment() {
	w.t.Helper()
	integration.Eventually(w.t, "the first fragment to be sent", func() error {
		cursor, err := w.mongo.Client().Database("admin").Aggregate(w.t.Context(), []bson.M{
			{"$currentOp": bson.M{"idleCursors": true}}, {"$match": bson.M{"cursor.nDocsReturned": bson.M{"$gt": 0}}},
		})
		for err == nil && cursor.Next(w.t.Context()) {
			if strings.Contains(cursor.Current.String(), "$changeStreamSplitLargeEvent") {
				return nil
			}
		}
		return fmt.Errorf("none was (%v)", err) //nolint:errorlint // it may be nil
	})
}

func TestExistingTableIsUsedAsItIs(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Tables = map[string]string{`my schema.a"b`: "orders", "fresh.order": "orders"}
	w.sql(`create schema "my schema";
create table "my schema"."a""b" (serial serial primary key, id varchar(100) unique, doc jsonb, seen boolean default true);
create unique index on "my schema"."a""b" ((doc->>'email'))`)
	w.once()
	_, err := w.orders.InsertOne(t.Context(), bson.M{"_id": 1, "email": "a"})
	w.must(err)
	w.once()
	w.remove(w.orders, 1) // frees the value in the same span that takes it again
	_, err = w.orders.InsertOne(t.Context(), bson.M{"_id": 2, "email": "a"})
	w.must(err)
	w.once()
	wantValue(w, `select string_agg(id, ' ') from "my schema"."a""b" where seen`, "2")
	w.wantMirror(w.orders, `fresh."order"`)

	// The last change to the row that gives a value up comes after another has taken it.
	_, err = w.orders.InsertOne(t.Context(), bson.M{"_id": 3, "email": "z"})
	w.must(err)
	w.once()
	w.update(w.orders, 2, bson.M{"$set": bson.M{"email": "b"}})
	w.update(w.orders, 3, bson.M{"$set": bson.M{"email": "a"}})
	w.update(w.orders, 2, bson.M{"$set": bson.M{"n": 1}})
	w.insertOne(4)
	w.sql(`drop table fresh."order"`)
	w.once()
	w.wantMirror(w.orders, `fresh."order"`)
	w.wantMirror(w.orders, `"my schema"."a""b"`)
	_, err = w.orders.InsertMany(t.Context(), []bson.M{{"_id": 5}, {"_id": 6, "email": "a"}, {"_id": 7}})
	w.must(err)
	w.wantText(w.wantHalt("bad-event"), "insert of _id 6")

	w.sql(`create unlogged table fleeting (id text primary key, doc jsonb)`)
	w.file.Tables = map[string]string{"fleeting": "orders"}
	w.wantText(w.tidemark(2, "run"), "set logged")
	w.sql(`create table keyless (id text, doc jsonb)`)
	w.file.Tables = map[string]string{"keyless": "orders"}
	w.wantText(w.tidemark(2, "run"), `create unique index on "keyless" (id)`)
}

func TestManyInsertsOverRowsThatExistReplaceThem(t *testing.T) {
	w, _ := newWorld(t)
	w.once()
	w.sql(`insert into orders values ('777', '{"stale": true}')`)
	w.insert(w.orders, 0, 2000)
	w.once()
	w.wantMirror(w.orders, "orders")
}

func TestRowThatPostgresRefusesHaltsAndCanBeSkipped(t *testing.T) {
	w, _ := newWorld(t)
	w.once()
	w.sql(`alter table orders add check (id <> '137')`)
	w.insert(w.orders, 0, 300)
	w.wantText(w.wantHalt("bad-event"), "insert of _id 137 in "+w.db.Name()+".orders", "orders_id_check")
	wantValue(w, `select count(*) from orders where id::int >= 137`, 0)

	w.wantText(w.tidemark(1, "checkpoint", "skip"), "_id 137", "left out", "nothing was changed")
	w.wantHalt("bad-event")
	w.tidemark(0, "checkpoint", "skip", "readmodel", "--yes")
	w.once()
	wantValue(w, `select count(*) from orders`, 299)
	if gaps := w.status().Gaps; len(gaps) != 1 || gaps[0].Cause != "bad-event" || gaps[0].By != "operator" {
		t.Fatalf("the gaps are %+v", gaps)
	}
}

func TestClusterStreamMirrorsSeveralDatabases(t *testing.T) {
	w, rs := newWorld(t)
	other := rs.Database().Collection("orders.v2")
	w.file.Database = ""
	w.file.Tables = map[string]string{"orders": w.db.Name() + ".orders", "others": other.Database().Name() + ".orders.v2"}
	w.start()
	w.insert(w.orders, 0, 3)
	w.insert(other.Database().Collection("orders"), 10, 13)
	w.insert(other, 20, 23)
	w.update(other, 20, bson.M{"$set": bson.M{"n": 1}})
	w.awaitMirror(other, "others")
	w.wantMirror(w.orders, "orders")
	w.wantApplied(7)
}

func TestChangingTheCollectionsLosesNothingOfTheOthers(t *testing.T) {
	w, _ := newWorld(t)
	customers, items := w.db.Collection("customers"), w.db.Collection("items")
	w.file.Tables["customers"] = "customers"
	w.once()
	w.insert(w.orders, 0, 5)
	w.insert(customers, 0, 5) // the checkpoint's token is now of an event that the next filter drops
	w.once()
	w.insert(w.orders, 5, 10)
	w.insert(customers, 5, 10)
	w.insert(items, 0, 5)
	w.file.Tables = map[string]string{"orders": "orders", "items": "items"}
	w.once()
	w.wantMirror(w.orders, "orders")
	w.wantMirror(items, "items")
	w.wantApplied(20)
}
