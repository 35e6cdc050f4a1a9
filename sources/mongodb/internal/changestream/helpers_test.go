package changestream

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ordersStream returns a stream of shop.orders. Without a client it can plan cursors and cut spans.
func ordersStream(client *mongo.Client) *Stream {
	shop := watch.Scope{Database: "shop"}
	return New(Settings{
		Client:  &server.Client{Mongo: client, Scope: shop, Stream: "shop/readmodel", Log: slog.New(slog.DiscardHandler)},
		Watched: must(watchlist.New(shop, []pipeline.Need{{Collection: "orders"}})), Lookup: true, Duplicates: new(dockey.Duplicates),
		CheckEvents: func(context.Context, []pipeline.Event) error { return nil },
	})
}

func newReader(s *Stream, plan Plan, from checkpoint.Checkpoint) *Reader {
	return must(s.NewReader(plan, recovery.Intent{Method: recovery.StartAt, From: from}, server.ShardKeys{}))
}

// readerFrom returns a reader that has passed the given time, and that the test gives its replies.
func readerFrom(at checkpoint.Time) *Reader {
	r := newReader(ordersStream(nil), Plan{}, checkpoint.Checkpoint{Position: oplog.After(checkpoint.Position{}, at), Time: at, Through: at})
	r.askedUUIDs = true
	return r
}

func token(at checkpoint.Time, rest string) bson.Raw {
	return must(bson.Marshal(bson.M{"_data": fmt.Sprintf("82%016X%s", uint64(at), rest)}))
}

func insertEvent(id bson.Raw, key int, more ...bson.E) bson.D {
	return append(bson.D{
		{Key: "_id", Value: id}, {Key: "operationType", Value: "insert"},
		{Key: "ns", Value: bson.M{"db": "shop", "coll": "orders"}}, {Key: "documentKey", Value: bson.M{"_id": key}},
	}, more...)
}

func arrayOf(events ...bson.D) []byte {
	_, array, err := bson.MarshalValue(append([]bson.D{}, events...))
	return must(array, err)
}

func reply(postBatch bson.Raw, events ...bson.D) server.Batch {
	b := must(server.ParseBatch(arrayOf(events...)))
	b.Token = postBatch
	return b
}

func add(t *testing.T, r *Reader, reply server.Batch) {
	t.Helper()
	if err := r.buffer.add(reply); err != nil {
		t.Fatal(err)
	}
}
