package mongodb

import (
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ordersFeed(s *Source) *feed {
	request := pipeline.Request{Stream: "shop/readmodel", Needs: []pipeline.Need{{Collection: "orders"}}}
	return newFeed(s, request, must(s.watchlist(request.Needs)))
}

func offlineFeed() *feed { return ordersFeed(newSource(nil, scope{database: "shop"}, nil)) }

func TestCommandForAServerThatCanBoundItsReplies(t *testing.T) {
	f := offlineFeed()
	f.server = server{version: 9, clock: time.Unix(2000, 0)}
	mark := checkpoint.Checkpoint{Time: checkpoint.NewTime(1000, 3)}
	command := must(must(f.choosePlan(t.Context(), mark)).command(recovery.Intent{Method: recovery.StartAt, From: mark}, "shop/readmodel"))
	const want = `{"aggregate":"orders","pipeline":[{"$changeStream":{"startAtOperationTime":{"$timestamp":{"t":1000,"i":3}}}}],` +
		`"cursor":{"batchSize":0},"comment":"shop/readmodel","querySettings":{"queryKnobs":{"operationResponseMaxMS":1000}}}`
	if got := string(must(bson.MarshalExtJSON(command, false, false))); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyAStreamsFirstCursorTriesToDoWithoutSampling(t *testing.T) {
	f := offlineFeed()
	f.server = server{version: 8, clock: time.Unix(2000, 0)}
	mark := checkpoint.Checkpoint{Time: checkpoint.NewTime(1000, 3)}
	for _, wantScan := range []bool{false, true} {
		f.plan = must(f.choosePlan(t.Context(), mark))
		r, _ := must(f.Reader(recovery.Intent{Method: recovery.StartAt, From: mark})).(*reader)
		if brief := r.getMore().patience == trialPatience; f.plan.scan != wantScan || brief == wantScan {
			t.Fatalf("the plan %+v waits %s for a reply; want scan %t", f.plan, r.getMore().patience, wantScan)
		}
	}
}

func TestServerThatRefusesTheBoundGetsTheSamplingCursor(t *testing.T) {
	ctx := t.Context()
	rs := must(servers.StartReplicaSet(ctx, servers.ReplicaSetOptions{MongoOptions: servers.MongoOptions{Version: "8.0"}}))
	t.Cleanup(func() { _ = rs.Close() })
	client := must(mongo.Connect(options.Client().ApplyURI(rs.URL())))
	t.Cleanup(func() { _ = client.Disconnect(ctx) })
	f := ordersFeed(Watch(client.Database("shop"), StartNow()))
	mark := must(f.Start(ctx))
	must(client.Database("shop").Collection("orders").InsertOne(ctx, bson.M{"_id": 1}))

	openAsVersion9 := func() (pipeline.Reader, error) {
		must(f.Inspect(ctx, mark))
		f.server.version, f.server.clock = 9, f.server.clock.Add(time.Hour)
		f.plan = must(f.choosePlan(ctx, mark))
		reader := must(f.Reader(recovery.Intent{Method: recovery.StartAt, From: mark}))
		t.Cleanup(func() { reader.Close(ctx) })
		_, err := reader.Next(ctx)
		return reader, err
	}
	if _, err := openAsVersion9(); !errors.Is(err, pipeline.ErrReopen) || !f.plan.limit {
		t.Fatalf("with the plan %+v, opening gave %v; want a request to reopen", f.plan, err)
	}
	reader, err := openAsVersion9()
	if err != nil || f.plan.limit || !f.plan.scan {
		t.Fatalf("with the plan %+v, reopening gave %v; want a cursor that samples", f.plan, err)
	}
	for {
		if events := must(reader.Next(ctx)).Events; len(events) > 0 {
			if events[0].Key != "1" {
				t.Fatalf("the first event is %s", &events[0])
			}
			return
		}
	}
}

func TestSinkThatNamesWhatTheSourceCannotGiveIsRefused(t *testing.T) {
	for _, tc := range []struct {
		on   scope
		name string
		want string
	}{
		{scope{}, "orders", `the source watches a whole cluster, so "orders" must be DATABASE.COLLECTION`},
		{scope{"shop", "orders"}, "customers", `the sink needs the collection "customers", but the source watches only "orders"`},
		{scope{database: "shop"}, "", `"" is no collection name`},
		{scope{database: "shop"}, "system.views", "shop.system.views is the server's own, and change streams leave it out"},
	} {
		_, err := newSource(nil, tc.on, nil).Feed(pipeline.Request{Needs: []pipeline.Need{{Collection: tc.name}}})
		if err == nil || err.Error() != tc.want {
			t.Errorf("%q on %v: got %v, want %s", tc.name, tc.on, err, tc.want)
		}
	}
}

func TestStoredNotesKeepTheirForm(t *testing.T) {
	const stored = `{"format":1,"cluster":"65a1","uuids":{"shop.orders":"00ff"},"witness":{"namespace":"shop.orders","time":"1000.3"},"lenient_until":"1001.1"}`
	if n := must(decodeNotes([]byte(stored))); string(n.encode()) != stored || n.Witness.Time != checkpoint.NewTime(1000, 3) {
		t.Fatalf("the notes came back as %s", n.encode())
	}
	if _, err := decodeNotes([]byte(`{"format":2}`)); !errors.Is(err, checkpoint.ErrFormat) {
		t.Fatalf("newer notes gave %v", err)
	}
}
