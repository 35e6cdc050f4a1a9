package server

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

func TestReadIDsAnswersCompletelyForTheIDsThatFitInOneReply(t *testing.T) {
	ctx := t.Context()
	rs := must(servers.StartReplicaSet(ctx, servers.ReplicaSetOptions{MongoOptions: servers.MongoOptions{Version: "8.0"}}))
	t.Cleanup(func() { _ = rs.Close() })
	c := &Client{Mongo: must(mongo.Connect(options.Client().ApplyURI(rs.URL())))}
	t.Cleanup(func() { _ = c.Mongo.Disconnect(ctx) })
	var ids []bson.RawValue
	for _, id := range []string{"d", "c", "b", "a"} {
		must(c.Mongo.Database("shop").Collection("orders").InsertOne(ctx, bson.M{"_id": id, "text": strings.Repeat("x", 6<<20)}))
		ids = append(ids, rawbson.String(id))
	}

	q := Query{Namespace: pipeline.Namespace{Database: "shop", Collection: "orders"}, At: must(c.Describe(ctx)).Now}
	docs, n, err := c.ReadIDs(ctx, q, ids)
	if err != nil || n != 2 || len(docs) != 2 {
		t.Fatalf("got %d documents for %d _ids and the error %v; want 2 for 2", len(docs), n, err)
	}
	if got := docs[0].Lookup("_id").StringValue() + docs[1].Lookup("_id").StringValue(); got != "cd" {
		t.Fatalf("got the documents %q; want those of the first two _ids, c and d", got)
	}
}
