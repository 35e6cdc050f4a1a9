package scenarios

import (
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestMirrorFollowsEveryKindOfWrite(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	ctx := t.Context()
	_, err := e.orders.InsertMany(ctx, []bson.M{
		{"_id": 1, "note": "x", "tags": bson.A{"a", "b", "c"}}, {"_id": 2}, {"_id": 3, "old": true}, {"_id": 4},
	})
	e.must(err)
	e.runOnce()
	e.update(e.orders, 1, bson.M{"$unset": bson.M{"note": ""}})
	e.update(e.orders, 1, bson.M{"$pop": bson.M{"tags": 1}})
	e.update(e.orders, 2, bson.M{"$set": bson.M{"n": 1}}) // The document is deleted before the stream reads this update.
	e.remove(e.orders, 2)
	_, err = e.orders.ReplaceOne(ctx, bson.M{"_id": 3}, bson.M{"new": true})
	e.must(err)
	e.remove(e.orders, 4)
	_, err = e.orders.InsertOne(ctx, bson.M{"_id": 4.0, "back": true})
	e.must(err)
	e.insertRange(e.db.Collection("unwatched"), 0, 3)
	e.runOnce()
	wantValue(e, `select string_agg(id || '=' || doc, ' ' order by id) from orders`,
		`1={"_id": 1, "tags": ["a", "b"]} 3={"_id": 3, "new": true} 4={"_id": 4, "back": true}`)
	e.wantApplied(11)
}

func TestIDsThatLookAlikeGetRowsOfTheirOwn(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	const hex = "65a1b2c3d4e5f60718293a4b"
	oid, err := bson.ObjectIDFromHex(hex)
	e.must(err)
	long := strings.Repeat("k", 5000)
	ids := bson.A{1, "1", oid, hex, bson.M{"a": 1}, long + "a", long + "b", "nul\x00", 0.1}
	for _, id := range ids {
		e.insertInto("orders", bson.M{"_id": id})
		e.runOnce() // The token for a fractional _id has _typeBits, and the stream must resume from it.
	}
	_, err = e.orders.UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"n": 1}})
	e.must(err)
	e.runOnce()
	wantValue(e, `select count(*) from orders where doc->'n' = '1'`, len(ids))
	wantValue(e, `select count(*) from orders where id in ('1', '"1"', '`+hex+`', '"`+hex+`"', '{"a":1}')`, 5)
}

func TestOddValuesArriveUnrounded(t *testing.T) {
	e, _ := newEnv(t)
	e.start()
	huge, err := bson.ParseDecimal128("1E+6000")
	e.must(err)
	e.insertInto("orders", bson.M{
		"_id": 1, "nan": math.NaN(), "inf": math.Inf(1), "ninf": math.Inf(-1), "long": int64(9007199254740993), "huge": huge,
		"nul": "a\x00b", "utf8": "a\xffb", "far": bson.DateTime(time.Date(20000, 1, 2, 3, 4, 5, 0, time.UTC).UnixMilli()),
		"keys": bson.M{"a.b": 1, "$c": 2},
	})
	e.insertRange(e.orders, 2, 3)
	e.awaitTrue(`select count(*) = 2 from orders`)
	wantValue(e, `select (doc - 'huge')::text from orders where id = '1'`,
		`{"_id": 1, "far": "+020000-01-02T03:04:05.000Z", "inf": "Infinity", "nan": "NaN", "nul": "a�b", `+
			`"keys": {"$c": 2, "a.b": 1}, "long": 9007199254740993, "ninf": "-Infinity", "utf8": "a�b"}`)
	wantValue(e, `select doc->>'huge' from orders where id = '1'`, "1"+strings.Repeat("0", 6000))
	e.awaitStatus("the replacements to be counted", func(s status) bool { return s.Counters["replaced_characters"] == 2 })
}

func TestEventOver16MBIsAppliedWholeAndOnce(t *testing.T) {
	e, rs := newEnv(t)
	e.enableImages()
	e.config.Documents = "images"
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": 1, "pad": strings.Repeat("a", 15<<20)})
	e.runOnce()
	_, err := e.orders.ReplaceOne(t.Context(), bson.M{"_id": 1}, bson.M{"pad": strings.Repeat("b", 15<<20)})
	e.must(err)

	// MongoDB splits the event, and each fragment fills a reply. The proxy holds back the second, so the process is
	// killed when it has received the first and asked for more.
	held := make(chan struct{})
	noteHeld := sync.OnceFunc(func() { close(held) })
	link := e.linkToMongo()
	link.RewriteReplies(func(reply bson.Raw) bson.Raw {
		if fragment, _ := reply.Lookup("cursor", "nextBatch", "0", "splitEvent", "fragment").AsInt64OK(); fragment == 2 {
			noteHeld()
			<-t.Context().Done()
		}
		return reply
	})
	e.config.MongoURL = link.URL()
	p := e.launch()
	awaitClosed(t, "the second fragment", held)
	p.Kill()
	e.wantApplied(1)

	e.config.MongoURL = rs.URL()
	e.runOnce()
	e.insertRange(e.orders, 2, 3)
	e.runOnce() // This run resumes from the split event's checkpoint.
	e.wantApplied(3)
	wantValue(e, `select doc->>'pad' = repeat('b', 15 << 20) from orders where id = '1'`, true)
}

func TestExistingTableIsUsedAsItIs(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Tables = map[string]string{`my schema.a"b`: "orders", "fresh.order": "orders"}
	e.sql(`create schema "my schema";
create table "my schema"."a""b" (serial serial primary key, id varchar(100) unique, doc jsonb, seen boolean default true);
create unique index on "my schema"."a""b" ((doc->>'email'))`)
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": 1, "email": "a"})
	e.runOnce()
	e.remove(e.orders, 1) // This frees the unique value in the same span that takes it again.
	e.insertInto("orders", bson.M{"_id": 2, "email": "a"})
	e.runOnce()
	wantValue(e, `select string_agg(id, ' ') from "my schema"."a""b" where seen`, "2")
	e.wantMirror(e.orders, `fresh."order"`)

	// Row 2 gives up a unique value, and changes once more after row 3 has taken that value.
	e.insertInto("orders", bson.M{"_id": 3, "email": "z"})
	e.runOnce()
	e.update(e.orders, 2, bson.M{"$set": bson.M{"email": "b"}})
	e.update(e.orders, 3, bson.M{"$set": bson.M{"email": "a"}})
	e.update(e.orders, 2, bson.M{"$set": bson.M{"n": 1}})
	e.insertOrder(4)
	e.sql(`drop table fresh."order"`)
	e.runOnce()
	e.wantMirror(e.orders, `fresh."order"`)
	e.wantMirror(e.orders, `"my schema"."a""b"`)
	_, err := e.orders.InsertMany(t.Context(), []bson.M{{"_id": 5}, {"_id": 6, "email": "a"}, {"_id": 7}})
	e.must(err)
	e.wantText(e.wantHalt("bad-event"), "insert of _id 6")

	e.sql(`create unlogged table fleeting (id text primary key, doc jsonb)`)
	e.config.Tables = map[string]string{"fleeting": "orders"}
	e.wantText(e.tidemark(2, "run"), "set logged")
	e.sql(`create table keyless (id text, doc jsonb)`)
	e.config.Tables = map[string]string{"keyless": "orders"}
	e.wantText(e.tidemark(2, "run"), `create unique index on "keyless" (id)`)
}

func TestManyInsertsOverRowsThatExistReplaceThem(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	e.sql(`insert into orders values ('777', '{"stale": true}')`)
	e.insertRange(e.orders, 0, 2000)
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}

func TestRowThatPostgresRejectsHaltsAndCanBeSkipped(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	e.sql(`alter table orders add check (id <> '137')`)
	e.insertRange(e.orders, 0, 300)
	e.wantText(e.wantHalt("bad-event"), "insert of _id 137 in "+e.db.Name()+".orders", "orders_id_check")
	wantValue(e, `select count(*) from orders where id::int >= 137`, 0)

	e.wantText(e.tidemark(1, "checkpoint", "skip"), "_id 137", "Skips the event at", "nothing was changed")
	e.wantHalt("bad-event")
	e.tidemark(0, "checkpoint", "skip", "readmodel", "--yes")
	e.runOnce()
	wantValue(e, `select count(*) from orders`, 299)
	if gaps := e.status().Gaps; len(gaps) != 1 || gaps[0].Cause != "bad-event" || gaps[0].By != "operator" {
		t.Fatalf("the gaps are %+v", gaps)
	}
}

func TestClusterStreamMirrorsSeveralDatabases(t *testing.T) {
	e, rs := newEnv(t)
	other := rs.Database().Collection("orders.v2")
	e.config.Database = ""
	e.config.Tables = map[string]string{"orders": e.db.Name() + ".orders", "others": other.Database().Name() + ".orders.v2"}
	e.start()
	e.insertRange(e.orders, 0, 3)
	e.insertRange(other.Database().Collection("orders"), 10, 13)
	e.insertRange(other, 20, 23)
	e.update(other, 20, bson.M{"$set": bson.M{"n": 1}})
	e.awaitMirror(other, "others")
	e.wantMirror(e.orders, "orders")
	e.wantApplied(7)
}

func TestChangingTheCollectionsLosesNothingOfTheOthers(t *testing.T) {
	e, _ := newEnv(t)
	customers, items := e.db.Collection("customers"), e.db.Collection("items")
	e.config.Tables["customers"] = "customers"
	e.runOnce()
	e.insertRange(e.orders, 0, 5)
	e.insertRange(customers, 0, 5) // The checkpoint's token will belong to an event that the next filter drops.
	e.runOnce()
	e.insertRange(e.orders, 5, 10)
	e.insertRange(customers, 5, 10)
	e.insertRange(items, 0, 5)
	e.config.Tables = map[string]string{"orders": "orders", "items": "items"}
	e.runOnce()
	e.wantMirror(e.orders, "orders")
	e.wantMirror(items, "items")
	e.wantApplied(20)
}
