package mongodb_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

var ignoreCase = &options.Collation{Locale: "en", Strength: 2}

// logCase is an event log, whose events are inserted in a random order and with random _ids.
type logCase struct {
	log pipeline.EventLog
	// index is the key of its unique index, and the two collations are that of the collection and that of the index.
	index                     bson.D
	collation, indexCollation *options.Collation
	// odd are further documents, which lack a proper key or sequence.
	odd []bson.M
	// capped makes the collection one that has no snapshots.
	capped bool
}

func TestLogIsCopiedInTheOrderOfItsIndex(t *testing.T) {
	rs := integration.StartReplicaSet(t)
	log, forwards := pipeline.EventLog{Key: "k", Sequence: "v"}, bson.D{{Key: "k", Value: 1}, {Key: "v", Value: 1}}
	odd := []bson.M{
		{"v": 1}, {"k": nil, "v": 2}, {"k": "a"}, {"k": "a", "v": "9"}, {"k": "a", "v": 1.5},
		{"k": bson.A{-9, "cc", "zz"}, "v": 1}, {"k": "B", "v": bson.A{-1, 100}}, {"k": bson.A{}, "v": 3},
		{"k": bson.Undefined{}, "v": 4}, {"k": bson.Undefined{}, "v": 5}, {"k": bson.Undefined{}, "v": 6}, {"k": bson.Undefined{}, "v": 7},
	}
	// A cursor has room for the _ids of only a few of these.
	var manyArrays []bson.M
	for i := range 12 {
		id := fmt.Sprint(i, strings.Repeat("x", 4000))
		manyArrays = append(manyArrays,
			bson.M{"_id": "k" + id, "in": bson.M{"k": bson.A{-9, "cc"}, "v": i}},
			bson.M{"_id": "v" + id, "in": bson.M{"k": "B", "v": bson.A{-1 - i, 100 + i}}},
			bson.M{"_id": "in" + id, "in": bson.A{bson.M{"k": "zz", "v": i}}})
	}
	dotted := pipeline.EventLog{Key: "in.k", Sequence: "in.v"}
	for name, c := range map[string]logCase{
		"forwards":                 {log: log, index: forwards},
		"falling sequences":        {log: log, index: bson.D{{Key: "k", Value: 1}, {Key: "v", Value: -1}}},
		"falling keys":             {log: log, index: bson.D{{Key: "k", Value: -1}, {Key: "v", Value: 1}}},
		"both falling":             {log: log, index: bson.D{{Key: "k", Value: -1}, {Key: "v", Value: -1}}},
		"a collection's collation": {log: log, index: forwards, collation: ignoreCase},
		"an index's collation":     {log: log, index: forwards, indexCollation: ignoreCase},
		"a simple index":           {log: log, index: forwards, collation: ignoreCase, indexCollation: &options.Collation{Locale: "simple"}},
		"dotted paths":             {log: dotted, index: bson.D{{Key: "in.k", Value: 1}, {Key: "in.v", Value: 1}}},
		"no key":                   {log: pipeline.EventLog{Sequence: "n"}, index: bson.D{{Key: "n", Value: 1}}},
		"capped":                   {log: log, index: forwards, capped: true},
		"many arrays":              {log: dotted, index: bson.D{{Key: "in.k", Value: 1}, {Key: "in.v", Value: 1}}, odd: manyArrays},
		"many arrays backwards":    {log: dotted, index: bson.D{{Key: "in.k", Value: 1}, {Key: "in.v", Value: -1}}, odd: manyArrays},
		"odd documents":            {log: log, index: forwards, odd: odd},
		"odd documents backwards":  {log: log, index: bson.D{{Key: "k", Value: 1}, {Key: "v", Value: -1}}, odd: odd},
	} {
		t.Run(name, func(t *testing.T) { c.run(t, rs.Database()) })
	}
	t.Run("the command creates a missing index", func(t *testing.T) { createsMissingIndex(t, rs.Database()) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c logCase) fill(t *testing.T, db *mongo.Database) (count int) {
	create := options.CreateCollection().SetCollation(c.collation)
	if c.capped {
		create.SetCapped(true).SetSizeInBytes(1 << 20)
	}
	must(t, db.CreateCollection(t.Context(), "events", create))
	_, err := db.Collection("events").Indexes().CreateOne(t.Context(),
		mongo.IndexModel{Keys: c.index, Options: options.Index().SetUnique(true).SetCollation(c.indexCollation)})
	must(t, err)
	keys := []any{
		-1.5, 7, "a", "B", "c", "$d", "é", bson.D{{Key: "x", Value: 1}}, bson.Binary{Subtype: 4, Data: make([]byte, 16)},
		bson.Binary{Subtype: 3, Data: []byte("0123456789abcdef")}, bson.Binary{Data: []byte("z")}, bson.NewObjectID(), true, time.Unix(1, 0),
		bson.Regex{Pattern: "a"}, bson.D{{Key: "x", Value: bson.A{1, 2}}}, bson.MinKey{}, bson.MaxKey{},
	}
	docs := slices.Clone(c.odd)
	for aggregate, key := range keys {
		for v := range 4 {
			decimal, _ := bson.ParseDecimal128(fmt.Sprint(v, ".0"))
			sequence := []any{int32(v), int64(v), float64(v), decimal}[(aggregate+v)%4]
			if key == 7 && v == 2 {
				key = 7.0 // the same aggregate
			}
			docs = append(docs, bson.M{"k": key, "v": sequence, "in": bson.M{"k": key, "v": sequence}, "n": len(docs), "aggregate": aggregate, "place": v})
		}
	}
	rand.Shuffle(len(docs), func(i, j int) { docs[i], docs[j] = docs[j], docs[i] })
	_, err = db.Collection("events").InsertMany(t.Context(), docs)
	must(t, err)
	return len(docs)
}

func feedOf(t *testing.T, db *mongo.Database, log pipeline.EventLog) pipeline.Feed {
	feed, err := mongodb.Watch(db).Feed(pipeline.Request{Stream: "s", Needs: []pipeline.Need{{Collection: "events", EventLog: &log}}})
	must(t, err)
	return feed
}

// run copies the log in small chunks. After each, exactly the unread events must count as beyond the cursor.
func (c logCase) run(t *testing.T, db *mongo.Database) {
	ctx, count, feed := t.Context(), c.fill(t, db), feedOf(t, db, c.log)
	at, err := feed.Start(ctx)
	must(t, err)
	var events []bson.Raw
	all, err := db.Collection("events").Find(ctx, bson.M{"place": bson.M{"$exists": true}})
	must(t, err)
	must(t, all.All(ctx, &events))
	if c.capped { // the stream has yet to deliver this event, so the copy must not
		_, err = db.Collection("events").InsertOne(ctx, bson.M{"k": "a", "v": 4})
		must(t, err)
	}

	copier, read, next := feed.(pipeline.LogCopier), map[string]bool{}, map[int32]int32{}
	for chunk := (pipeline.Chunk{}); !chunk.Last; {
		chunk, err = copier.LogChunk(ctx, at, "events", c.log, chunk.Cursor, 3)
		must(t, err)
		for _, e := range chunk.Events {
			if read[e.Key] {
				t.Fatalf("%s was read twice", e.Document)
			}
			read[e.Key] = true
			if aggregate, isEvent := e.Document.Lookup("aggregate").Int32OK(); isEvent {
				if e.Document.Lookup("place").Int32() != next[aggregate] {
					t.Fatalf("%s was read in place of its aggregate's event %d", e.Document, next[aggregate])
				}
				next[aggregate]++
			}
		}
		beyond, err := copier.BeyondInLog(ctx, "events", c.log, chunk.Cursor, events)
		must(t, err)
		for i, event := range events {
			if beyond[i] == read[event.Lookup("_id").ObjectID().Hex()] {
				t.Fatalf("after %d documents, both read and beyond the cursor are %t for %s", len(read), beyond[i], event)
			}
		}
	}
	if len(read) != count {
		t.Fatalf("%d of %d documents were read", len(read), count)
	}
}

func createsMissingIndex(t *testing.T, db *mongo.Database) {
	ctx, log, key := t.Context(), pipeline.EventLog{Key: "k", Sequence: "v"}, bson.D{{Key: "k", Value: 1}, {Key: "v", Value: 1}}
	_, err := db.Collection("events").Indexes().CreateMany(ctx, []mongo.IndexModel{
		{Keys: key},
		{Keys: key, Options: options.Index().SetUnique(true).SetSparse(true).SetName("k_v_unique")},
		{Keys: bson.D{key[1], key[0]}, Options: options.Index().SetUnique(true)},
	})
	must(t, err)
	_, err = feedOf(t, db, log).Start(ctx)
	fault, _ := errors.AsType[*recovery.Fault](err)
	if fault == nil || fault.Cause != recovery.Misconfigured || !strings.Contains(err.Error(), "unique index on k and then v") {
		t.Fatalf("the start returned %v", err)
	}
	call := regexp.MustCompile(`db.getSiblingDB\("(.*)"\).getCollection\("(.*)"\).createIndex\((\{.*\}), \{(.*)\}\)$`).FindStringSubmatch(fault.Remedy)
	if call == nil {
		t.Fatalf("the remedy is %q", fault.Remedy)
	}
	var command bson.D
	must(t, bson.UnmarshalExtJSON(fmt.Appendf(nil, `{"createIndexes": %q, "indexes": [{"key": %s, %s}]}`, call[2], call[3], call[4]), false, &command))
	must(t, db.Client().Database(call[1]).RunCommand(ctx, command).Err())
	_, err = feedOf(t, db, log).Start(ctx)
	must(t, err)

	must(t, db.RunCommand(ctx, bson.D{{Key: "collMod", Value: "events"}, {Key: "index", Value: bson.M{"name": "k_v_unique_", "hidden": true}}}).Err())
	_, err = feedOf(t, db, log).Start(ctx)
	if err == nil || !strings.Contains(err.Error(), `.getCollection("events").unhideIndex("k_v_unique_")`) {
		t.Fatalf("with a hidden index, the start returned %v", err)
	}
	must(t, db.RunCommand(ctx, bson.D{{Key: "collMod", Value: "events"}, {Key: "index", Value: bson.M{"name": "k_v_unique_", "hidden": false}}}).Err())
	_, err = feedOf(t, db, log).Start(ctx)
	must(t, err)
}
