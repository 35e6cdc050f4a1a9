package changestream

import (
	"errors"
	"regexp"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// behind returns a server of the given version, and a mark that is far behind its clock.
func behind(version int32) (history.Inspection, checkpoint.Checkpoint) {
	return history.Inspection{Server: server.Info{Version: version, Clock: time.Unix(2000, 0)}}, checkpoint.Checkpoint{Time: checkpoint.NewTime(1000, 3)}
}

func TestCommandForAServerThatCanLimitItsReplies(t *testing.T) {
	s := ordersStream(nil)
	source, mark := behind(9)
	command := newReader(s, s.Plan(source, mark), mark).command
	const want = `{"aggregate":"orders","pipeline":[{"$changeStream":{"startAtOperationTime":{"$timestamp":{"t":1000,"i":3}},"showExpandedEvents":true}}],` +
		`"cursor":{"batchSize":0},"comment":"shop/readmodel","querySettings":{"queryKnobs":{"operationResponseMaxMS":1000}}}`
	if got := string(must(bson.MarshalExtJSON(command, false, false))); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyAStreamsFirstCursorTriesToDoWithoutSampling(t *testing.T) {
	s := ordersStream(nil)
	source, mark := behind(8)
	for _, wantSampling := range []bool{false, true} {
		r := newReader(s, s.Plan(source, mark), mark)
		if r.plan.sampling != wantSampling || r.onTrial == wantSampling {
			t.Fatalf("the plan %+v is on trial: %t; want sampling %t", r.plan, r.onTrial, wantSampling)
		}
	}
}

func TestServerThatRejectsTheReplyLimitGetsTheSamplingCursor(t *testing.T) {
	ctx := t.Context()
	rs := must(servers.StartReplicaSet(ctx, servers.ReplicaSetOptions{MongoOptions: servers.MongoOptions{Version: "8.0"}}))
	t.Cleanup(func() { _ = rs.Close() })
	client := must(mongo.Connect(options.Client().ApplyURI(rs.URL())))
	t.Cleanup(func() { _ = client.Disconnect(ctx) })
	s := ordersStream(client)
	checker := history.Checker{Client: s.Settings.Client, Watched: s.Settings.Watched, OnCollections: func(map[pipeline.Namespace]server.Collection) {}}
	mark := must(checker.Now(ctx))
	must(client.Database("shop").Collection("orders").InsertOne(ctx, bson.M{"_id": 1}))

	openAsVersion9 := func() (*Reader, error) {
		source := must(checker.Inspect(ctx, mark))
		source.Server.Version, source.Server.Clock = 9, source.Server.Clock.Add(time.Hour)
		r := newReader(s, s.Plan(source, mark), mark)
		t.Cleanup(func() { r.Close(ctx) })
		_, err := r.Next(ctx)
		return r, err
	}
	if r, err := openAsVersion9(); !errors.Is(err, pipeline.ErrReopen) || !r.plan.limitReplies {
		t.Fatalf("with the plan %+v, opening gave %v; want a request to reopen", r.plan, err)
	}
	r, err := openAsVersion9()
	if err != nil || r.plan.limitReplies || !r.plan.sampling {
		t.Fatalf("with the plan %+v, reopening gave %v; want a cursor that samples", r.plan, err)
	}
	for {
		if events := must(r.Next(ctx)).Events; len(events) > 0 {
			if events[0].Key != "1" {
				t.Fatalf("the first event is %s", &events[0])
			}
			return
		}
	}
}

// A checkpoint's token is used only if its stored fingerprint matches, so the same plan must keep its fingerprint.
func TestFingerprintIsStable(t *testing.T) {
	shop := watch.Scope{Database: "shop"}
	p := Plan{
		scope: shop, watched: []pipeline.Namespace{{Database: "shop", Collection: "a"}}, images: true,
		patterns: patternFilters(shop, []pipeline.Need{{Pattern: regexp.MustCompile("^ord"), Except: []*regexp.Regexp{regexp.MustCompile("^orders_old$")}}}, false),
	}
	if got, want := p.Fingerprint(), "cdf906baed57f1e1400aa446"; got != want {
		t.Errorf("the fingerprint is %s, want %s", got, want)
	}
}
