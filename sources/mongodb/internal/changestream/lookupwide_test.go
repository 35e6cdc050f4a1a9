package changestream_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestOneCommandLooksUpTheDocumentsOfManyCollections(t *testing.T) {
	t.Parallel()
	ctx, rs := t.Context(), integration.StartReplicaSet(t)
	var lookups atomic.Int64
	client := must(mongo.Connect(options.Client().ApplyURI(rs.URL()).SetMonitor(&event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			if comment, _ := e.Command.Lookup("comment").StringValueOK(); comment == "tidemark lookup" {
				lookups.Add(1)
			}
		},
	})))
	t.Cleanup(func() { _ = client.Disconnect(context.WithoutCancel(ctx)) })
	db := client.Database("shop")

	// Every collection has the same _id, so that a document that is given to the wrong one shows.
	ids := map[string]bson.RawValue{}
	insert := func(name string, doc bson.D) {
		must(db.Collection(name).InsertOne(ctx, doc))
		ids[name] = bson.Raw(must(bson.Marshal(doc))).Lookup("_id")
	}
	for i := range 20 {
		name := fmt.Sprint("orders_", i)
		insert(name, bson.D{{Key: "_id", Value: 1}, {Key: "z", Value: name}, {Key: "$price", Value: int64(i)}, {Key: "a.b", Value: bson.A{nil, 1.0}}})
	}
	// updateAll changes one document of each collection in a transaction, and requires the events to have the stored documents.
	updateAll := func(wantLookups int64, then func(context.Context) error) {
		t.Helper()
		var names []string
		for name := range ids {
			names = append(names, name)
		}
		feed := feedOf(mongodb.Watch(db, mongodb.StartNow()), names...)
		start := must(feed.Start(ctx))
		session := must(client.StartSession())
		defer session.EndSession(ctx)
		must(session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			for name, id := range ids {
				if _, err := db.Collection(name).UpdateByID(ctx, id, bson.M{"$inc": bson.M{"n": 1}}); err != nil {
					return nil, err
				}
			}
			return nil, then(ctx)
		}))
		lookups.Store(0)
		updates := 0
		err := follow(t, feed, start, func(span pipeline.Span) {
			for _, e := range span.Events {
				stored, _ := db.Collection(e.Namespace.Collection).FindOne(ctx, bson.M{"_id": e.ID}).Raw() // nil if it is deleted
				if !bytes.Equal(e.Document, stored) {
					t.Errorf("%s has a document of %d bytes, unlike the stored one of %d", &e, len(e.Document), len(stored))
				}
				if e.Op == pipeline.OpUpdate {
					updates++
				}
			}
		})
		if err != nil || updates != len(ids) || lookups.Load() != wantLookups {
			t.Errorf("%d of %d updates took %d lookups, want %d: %v", updates, len(ids), lookups.Load(), wantLookups, err)
		}
	}
	updateAll(1, func(context.Context) error { return nil })

	// Text takes a command of its own. A document that is large or is gone takes a second query.
	insert("names", bson.D{{Key: "_id", Value: "a"}})
	insert("large", bson.D{{Key: "_id", Value: 1}, {Key: "text", Value: strings.Repeat("x", 2<<20)}})
	updateAll(4, func(ctx context.Context) error {
		_, err := db.Collection("orders_7").DeleteOne(ctx, bson.M{})
		return err
	})
}
