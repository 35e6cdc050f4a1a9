package mongodb_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestChunks(t *testing.T) {
	rs := integration.StartReplicaSet(t)
	clustered := options.CreateCollection().SetClusteredIndex(bson.M{"key": bson.M{"_id": 1}, "unique": true})
	for name, c := range map[string]rangeCase{
		"mixed types":           {create: options.CreateCollection(), id: mixedID, inRanges: true, indexOnly: true},
		"a collation":           {create: options.CreateCollection().SetCollation(ignoreCase), id: mixedID, inRanges: true, indexOnly: true},
		"clustered":             {create: clustered, id: func(i int) any { return int64(i) * int64(i) * int64(i) }, inRanges: true},
		"capped":                {create: options.CreateCollection().SetCapped(true).SetSizeInBytes(1 << 25), id: mixedID},
		"the cursor is deleted": {create: options.CreateCollection(), id: mixedID, inRanges: true, deletesCursor: true},
		"far larger documents":  {create: options.CreateCollection(), id: func(i int) any { return i }, inRanges: true, large: 18},
	} {
		t.Run("ranges give what one query would/"+name, func(t *testing.T) { c.run(t, rs) })
	}
	t.Run("small collections are read together, in bounded memory", func(t *testing.T) { readsSmallCollectionsTogether(t, rs.Database()) })
	t.Run("a set of one member cannot copy from a secondary", func(t *testing.T) {
		feed, err := mongodb.Watch(rs.Database(), mongodb.CopyFromSecondary()).Feed(pipeline.Request{Stream: "s", Needs: []pipeline.Need{{Collection: "c"}}})
		must(t, err)
		_, err = feed.Start(t.Context())
		if fault := recovery.Classify(err, ""); fault.Cause != recovery.Misconfigured || !strings.Contains(fault.Remedy, "copy_from to primary") {
			t.Fatalf("the start gave %v, want it refused", err)
		}
	})
}

// mixedID gives _ids of many types. A collation that ignores case sorts the strings in another order than their bytes.
func mixedID(i int) any {
	switch i {
	case 0:
		return bson.MaxKey{}
	case 1:
		return bson.MinKey{}
	}
	text := fmt.Sprint([]string{"a", "B", "c", "$D"}[i/6%4], i)
	return []any{i, float64(i) + 0.5, text, bson.D{{Key: "k", Value: text}}, bson.NewObjectID(), bson.Binary{Data: []byte(text)}}[i%6]
}

// copierOf returns a feed of some collections, and a checkpoint after all that has been written.
func copierOf(t *testing.T, db *mongo.Database, collections ...string) (pipeline.Copier, checkpoint.Checkpoint) {
	t.Helper()
	var needs []pipeline.Need
	for _, name := range collections {
		needs = append(needs, pipeline.Need{Collection: name, Refill: pipeline.RefillCompare})
	}
	feed, err := mongodb.Watch(db).Feed(pipeline.Request{Stream: "s", Needs: needs})
	must(t, err)
	copier := feed.(pipeline.Copier)
	at, err := copier.Now(t.Context())
	must(t, err)
	_, err = copier.Collections(t.Context(), needs)
	must(t, err)
	return copier, at
}

type rangeCase struct {
	create *options.CreateCollectionOptionsBuilder
	id     func(int) any
	// inRanges says that every server version can read the collection in ranges, and indexOnly that those skip only keys.
	inRanges, indexOnly bool
	deletesCursor       bool
	// large is how many documents in the second chunk's second range have a megabyte.
	large int
}

func (c rangeCase) run(t *testing.T, rs *integration.ReplicaSet) {
	const count, limit = 3400, 1000
	var skips atomic.Int64
	client, err := mongo.Connect(options.Client().ApplyURI(rs.URL()).SetMonitor(&event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			if !e.Command.Lookup("skip").IsZero() {
				skips.Add(1)
			}
		},
	}))
	must(t, err)
	ctx, db := t.Context(), client.Database(rs.Database().Name())
	defer client.Disconnect(ctx) //nolint:errcheck // the test is over
	must(t, db.CreateCollection(ctx, "c", c.create))
	docs := make([]bson.M, count)
	for i := range docs {
		size := 1100
		if first := limit + limit/4 + 5; i >= first && i < first+c.large {
			size = 1 << 20
		}
		docs[i] = bson.M{"_id": c.id(i), "text": strings.Repeat("x", size)}
	}
	_, err = db.Collection("c").InsertMany(ctx, docs)
	must(t, err)
	var want, got []bson.Raw
	all, err := db.Collection("c").Find(ctx, bson.M{}, options.Find().SetSort(bson.M{"_id": 1}))
	must(t, err)
	must(t, all.All(ctx, &want))
	must(t, db.RunCommand(ctx, bson.D{{Key: "profile", Value: 2}}).Err())

	copier, at := copierOf(t, db, "c")
	chunks := 0
	for chunk := (pipeline.Chunk{}); !chunk.Last; chunks++ {
		chunk, err = copier.Chunk(ctx, at, "c", chunk.Cursor, limit)
		must(t, err)
		if len(chunk.Events) > limit || chunk.Bytes > 25<<20 {
			t.Fatalf("a chunk has %d documents and %d bytes", len(chunk.Events), chunk.Bytes)
		}
		for _, e := range chunk.Events {
			got = append(got, e.Document)
		}
		if c.deletesCursor && !chunk.Last {
			_, err = db.Collection("c").DeleteOne(ctx, bson.M{"_id": got[len(got)-1].Lookup("_id")})
			must(t, err)
			at, err = copier.Now(ctx)
			must(t, err)
		}
	}
	if !slices.EqualFunc(got, want, func(a, b bson.Raw) bool { return bytes.Equal(a, b) }) {
		t.Fatalf("the chunks have %d documents, which are not the collection's %d in their order", len(got), len(want))
	}
	if c.inRanges && (skips.Load() < 3 || (c.large == 0 && chunks > 5)) {
		t.Errorf("%d chunks took %d later ranges, want full chunks of four ranges", chunks, skips.Load())
	}
	fetchedTooMany, err := db.Collection("system.profile").CountDocuments(ctx, bson.M{"command.skip": bson.M{"$gt": 0}, "docsExamined": bson.M{"$gt": limit/4 + 2}})
	must(t, err)
	if c.indexOnly && fetchedTooMany > 0 {
		t.Errorf("%d ranges have fetched the documents that they skip", fetchedTooMany)
	}
}

func readsSmallCollectionsTogether(t *testing.T, db *mongo.Database) {
	ctx, names := t.Context(), []string{"a", "missing", "b", "large1", "large2", "large3"}
	var requests []pipeline.ChunkRequest
	for _, name := range names {
		requests = append(requests, pipeline.ChunkRequest{Collection: name, Limit: 2})
		doc := bson.M{"in": name}
		if strings.HasPrefix(name, "large") {
			doc["text"] = strings.Repeat("x", 5<<20)
		}
		if name != "missing" {
			_, err := db.Collection(name).InsertOne(ctx, doc)
			must(t, err)
		}
	}
	copier, at := copierOf(t, db, names...)
	_, err := db.Collection("a").InsertOne(ctx, bson.M{"in": "later"})
	must(t, err)
	chunks, err := copier.(pipeline.GroupCopier).Chunks(ctx, at, requests)
	must(t, err)
	var got []string
	for _, chunk := range chunks {
		for _, e := range chunk.Events {
			got = append(got, e.Match+"="+e.Document.Lookup("in").StringValue())
		}
	}
	if want := "a=a b=b large1=large1"; strings.Join(got, " ") != want || len(chunks) != 4 || !chunks[0].Last || !chunks[1].Last {
		t.Fatalf("%d chunks have %v, want 4 with %s", len(chunks), got, want)
	}
}
