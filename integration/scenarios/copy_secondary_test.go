package scenarios

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestCopyFromSecondaryIsExactWhileItLags(t *testing.T) {
	const documents = 3000
	e, _ := newEnv(t, integration.Members(3))
	tagged, others := e.tagOneSecondary()
	e.config.Start, e.config.CopyFrom, e.config.CopyRate = "", "secondary", documents/2
	e.insertRange(e.orders, 0, documents)
	for _, member := range append(others, tagged) {
		e.must(member.Database(e.db.Name()).RunCommand(e.t.Context(), bson.D{{Key: "profile", Value: 2}}).Err())
	}
	e.useSecondaryTags("use:nothing")
	e.wantText(e.tidemark(0, "check"), "no matching secondary is up", "readPreferenceTags")
	e.useSecondaryTags("use:copy")

	// While the secondary is frozen, the stream says so, copies nothing, and keeps moving.
	thaw := e.freeze(e.t.Context(), tagged)
	stop := e.startCheckedWrites(documents, e.orders)
	p := e.start()
	frozen := e.awaitStatus("the stream warns of the secondary", func(s status) bool {
		return strings.Contains(s.Warning, "no matching secondary has reached the stream's position")
	})
	moved := e.awaitStatus("the mark moves", func(s status) bool { return s.Mark.ClusterTime != frozen.Mark.ClusterTime })
	if moved.Copied != frozen.Copied {
		t.Fatalf("%d documents were copied from a secondary that is behind the stream", moved.Copied-frozen.Copied)
	}
	thaw()

	// It now lags most of the time. A stale chunk would lack the changes that the stream has left to the copy.
	stopLagging := e.repeat(20*time.Millisecond, func(ctx context.Context, _ int) {
		defer e.freeze(ctx, tagged)()
		time.Sleep(400 * time.Millisecond)
	})
	e.awaitStatus("the copy ends", func(s status) bool { return s.Copied > moved.Copied && len(s.Progress) == 0 && s.Warning == "" })
	stopLagging()
	stop()
	e.stop(p)
	e.config.CopyRate = 0
	e.runOnce()
	e.wantMirror(e.orders, "orders")

	copied := e.chunksReadFrom(tagged)
	e.tidemark(0, "verify")
	if all := e.chunksReadFrom(tagged); copied == 0 || all <= copied {
		t.Errorf("the tagged secondary has served %d reads of the copy and %d of the verify", copied, all-copied)
	}
	for _, member := range others {
		if n := e.chunksReadFrom(member); n > 0 {
			t.Errorf("a member without the tag has served %d reads", n)
		}
	}
}

// tagOneSecondary gives one secondary the tag use:copy, and keeps it from being elected. It connects to each member.
func (e *env) tagOneSecondary() (tagged *mongo.Client, others []*mongo.Client) {
	e.t.Helper()
	var current struct {
		Config struct {
			Version int      `bson:"version"`
			Members []bson.M `bson:"members"`
			Rest    bson.M   `bson:",inline"`
		} `bson:"config"`
	}
	e.must(bson.Unmarshal(e.adminCommand(bson.D{{Key: "replSetGetConfig", Value: 1}}), &current))
	primary := e.adminCommand(bson.D{{Key: "hello", Value: 1}}).Lookup("primary").StringValue()
	for _, member := range current.Config.Members {
		host := member["host"].(string)
		client := e.connect("mongodb://" + host + "/?directConnection=true")
		if host != primary && tagged == nil {
			tagged, member["tags"], member["priority"] = client, bson.M{"use": "copy"}, 0
		} else {
			others = append(others, client)
		}
	}
	current.Config.Version++
	delete(current.Config.Rest, "term")
	e.adminCommand(bson.D{{Key: "replSetReconfig", Value: current.Config}})
	return tagged, others
}

func (e *env) useSecondaryTags(tags string) {
	e.config.MongoURL = editURL(e.t, e.mongo.URL(), func(u *url.URL) {
		u.RawQuery += "&readPreference=secondaryPreferred&readPreferenceTags=" + tags
	})
}

// freeze keeps a secondary from replicating until thaw is called. It still answers reads. Any goroutine may call both.
func (e *env) freeze(ctx context.Context, member *mongo.Client) (thaw func()) {
	set := func(mode string) {
		command := bson.D{{Key: "configureFailPoint", Value: "rsSyncApplyStop"}, {Key: "mode", Value: mode}}
		if err := member.Database("admin").RunCommand(ctx, command).Err(); err != nil {
			e.t.Errorf("turn the secondary's fail point %s: %v", mode, err)
		}
	}
	set("alwaysOn")
	return func() { set("off") }
}

// chunksReadFrom counts the queries for a chunk of orders in a member's profiler.
func (e *env) chunksReadFrom(member *mongo.Client) int64 {
	e.t.Helper()
	n, err := member.Database(e.db.Name()).Collection("system.profile").CountDocuments(e.t.Context(),
		bson.M{"command.find": "orders", "command.comment": "tidemark copy", "command.readConcern.level": "snapshot"})
	e.must(err)
	return n
}
