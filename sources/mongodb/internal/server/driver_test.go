package server

import (
	"bytes"
	"context"
	"io/fs"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// openOrders opens a change stream on shop.orders of a new replica set. sent returns the commands since its last call.
func openOrders(t *testing.T) (cursor *Cursor, orders *mongo.Collection, sent func() []bson.Raw) {
	ctx := t.Context()
	rs := must(servers.StartReplicaSet(ctx, servers.ReplicaSetOptions{}))
	t.Cleanup(func() { _ = rs.Close() })
	var commands []bson.Raw
	monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		commands = append(commands, slices.Clone(e.Command))
	}}
	sent = func() (since []bson.Raw) {
		since, commands = commands, nil
		return since
	}
	client := must(mongo.Connect(options.Client().ApplyURI(rs.URL()).SetMonitor(monitor)))
	t.Cleanup(func() { _ = client.Disconnect(ctx) })
	orders = client.Database("shop").Collection("orders", options.Collection().SetWriteConcern(writeconcern.Majority()))
	must(orders.InsertOne(ctx, bson.M{"_id": 0}))

	c := &Client{Mongo: client, Scope: watch.Scope{Database: "shop", Collection: "orders"}, Stream: "shop/readmodel"}
	now := must(c.Describe(ctx)).Now
	sent()
	cursor = must(OpenCursor(ctx, c, c.Scope, Aggregate(c.Scope, StartAt(now), []bson.M{{"$match": bson.M{"documentKey._id": bson.M{"$ne": 0}}}}, "test")))
	if opening := sent(); len(opening) != 1 {
		t.Fatalf("opening the cursor sent %v, want only the aggregate", opening)
	}
	return cursor, orders, sent
}

func TestDriverSendsOneGetMoreForEachReply(t *testing.T) {
	ctx := t.Context()
	cursor, orders, sent := openOrders(t)
	next := func(size int, await time.Duration) Batch {
		t.Helper()
		sent()
		reply := must(cursor.Next(ctx, size, await))
		commands := sent()
		if len(commands) != 1 || commands[0].Lookup("getMore").IsZero() {
			t.Fatalf("Next sent %v, want one getMore", commands)
		}
		if c := commands[0]; c.Lookup("batchSize").AsInt64() != int64(size) || c.Lookup("maxTimeMS").AsInt64() != await.Milliseconds() ||
			c.Lookup("comment").StringValue() != "shop/readmodel" {
			t.Fatalf("Next(%d, %s) sent %s", size, await, c)
		}
		if _, _, err := oplog.TokenOrder(nil, reply.Token); err != nil {
			t.Fatalf("the post-batch token is %s: %v", reply.Token, err)
		}
		return reply
	}
	if reply := next(5, time.Millisecond); !reply.Empty() || reply.Last {
		t.Fatalf("the reply of an idle stream is %+v", reply)
	}

	// The reader keeps slices of a reply while it reads later ones, so the driver must not reuse its bytes.
	must(orders.InsertMany(ctx, []bson.M{{"_id": 1}, {"_id": 2}, {"_id": 3}}))
	if err := orders.Drop(ctx); err != nil {
		t.Fatal(err)
	}
	var replies []Batch
	for len(replies) == 0 || !replies[len(replies)-1].Last {
		replies = append(replies, next(2, time.Second))
	}
	var operations []string
	for _, reply := range replies {
		err := reply.Each(func(event bson.Raw) error {
			operations = append(operations, event.Lookup("operationType").StringValue())
			return nil
		})
		if err != nil || reply.Count() > 2 {
			t.Fatalf("a reply has %d events: %v", reply.Count(), err)
		}
	}
	if got, want := strings.Join(operations, " "), "insert insert insert drop invalidate"; got != want {
		t.Fatalf("the events are %q, want %q", got, want)
	}
}

func TestDriverReportsALostCursorAndDoesNotResume(t *testing.T) {
	cursor, orders, sent := openOrders(t)
	kill := bson.D{{Key: "killCursors", Value: "orders"}, {Key: "cursors", Value: []int64{cursor.owner.ID()}}}
	must(orders.Database().RunCommand(t.Context(), kill).Raw())
	sent()
	const cursorNotFound = 43 // the driver's ChangeStream would resume after this error
	_, err := cursor.Next(t.Context(), 1, time.Millisecond)
	if commands := sent(); errcode.Of(err) != cursorNotFound || len(commands) != 1 {
		t.Fatalf("Next sent %v and returned %#v", commands, err)
	}
}

func TestDriverShowsWhyACertificateWasRejected(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	untrusted.StartTLS()
	defer untrusted.Close()
	client := must(mongo.Connect(options.Client().ApplyURI("mongodb://" + untrusted.Listener.Addr().String() + "/?tls=true&serverSelectionTimeoutMS=200")))
	defer client.Disconnect(t.Context())             //nolint:errcheck // it never connects
	for deadline := time.Now().Add(time.Minute); ; { // the first handshake may outlast a ping
		err := client.Ping(t.Context(), nil)
		if certificateError(err) != nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("no certificate error was found in %v", err)
		}
	}
}

func TestDriverInternalsAreImportedByOneFile(t *testing.T) {
	var importers []string
	err := filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && bytes.Contains(must(os.ReadFile(path)), []byte("mongo-driver/v2"+"/x/")) {
			importers = append(importers, filepath.Base(path))
		}
		return err
	})
	if err != nil || !slices.Equal(importers, []string{"driver.go"}) {
		t.Fatalf("the driver's x/ packages are imported by %v, want only driver.go: %v", importers, err)
	}
}
