package changestream_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

type deployment interface {
	Database() *mongo.Database
	StepDown()
	WrapOplog()
}

func TestSeveralCursorsGiveTheEventsOfOne(t *testing.T) {
	t.Parallel()
	rs := integration.StartReplicaSet(t, integration.SmallOplog())
	compareCursors(t, rs, func(*mongo.Collection) {})
}

// compareCursors reads one backlog, which has a drop in its middle, with one cursor and then with four under each fault.
func compareCursors(t *testing.T, source deployment, shard func(*mongo.Collection)) {
	db := source.Database()
	orders := db.Collection("orders")
	newFeed := func(cursors int) pipeline.Feed {
		return feedOf(mongodb.Watch(db, mongodb.StartNow(), mongodb.WithDocuments(mongodb.None), mongodb.WithCursors(cursors)), "orders")
	}
	shard(orders)
	start := must(newFeed(1).Start(t.Context()))
	written := writeTransactions(t, orders, 0)
	if err := orders.Drop(t.Context()); err != nil {
		t.Fatal(err)
	}
	shard(orders)
	written += 1 + writeTransactions(t, orders, written)

	var want []pipeline.Event
	if err := follow(t, newFeed(1), start, func(span pipeline.Span) { want = append(want, span.Events...) }); err != nil || len(want) < written {
		t.Fatalf("one cursor gave %d of %d events: %v", len(want), written, err)
	}

	// read causes a fault once cursors have begun to take over. It returns how many events came, all of which are right.
	read := func(name string, fault func()) (count int, err error) {
		feed, faulted := newFeed(4), false
		err = follow(t, feed, start, func(span pipeline.Span) {
			count = wantNext(t, name, want, count, span)
			if !faulted && feed.(pipeline.Counter).Counters()["backlog_slices"] > 0 {
				faulted = true
				fault()
			}
		})
		t.Logf("%s: %d events, and %d cursors took over", name, count, feed.(pipeline.Counter).Counters()["backlog_slices"])
		if !faulted {
			t.Errorf("%s: no cursor took over", name)
		}
		return count, err
	}
	for name, fault := range map[string]func(){"no fault": func() {}, "a step-down": source.StepDown} {
		if count, err := read(name, fault); err != nil || count != len(want) {
			t.Errorf("%s: %d of %d events came: %v", name, count, len(want), err)
		}
	}
	// mongos may hold all the rest already, for the cursors that were opened early.
	count, err := read("lost history", source.WrapOplog)
	if complete := err == nil && count == len(want); !complete && !isHistoryLost(err) {
		t.Errorf("after history was lost, %d of %d events came, and the error is %v", count, len(want), err)
	}
	err = follow(t, newFeed(4), start, func(span pipeline.Span) {
		if len(span.Events) > 0 {
			t.Fatalf("%s came after a gap", &span.Events[0])
		}
	})
	if !isHistoryLost(err) {
		t.Errorf("a reader that starts in lost history gives %v", err)
	}
}

// wantNext requires a span to have the wanted events from an index on, and its checkpoint to lie before the rest. It
// returns the index after them.
func wantNext(t *testing.T, name string, want []pipeline.Event, next int, span pipeline.Span) int {
	t.Helper()
	var last checkpoint.Time
	for _, got := range span.Events {
		if next == len(want) || got.Position != want[next].Position || !bytes.Equal(got.Raw, want[next].Raw) {
			t.Fatalf("%s: event %d of %d is %s, unlike that of one cursor", name, next, len(want), &got)
		}
		next, last = next+1, got.ClusterTime
	}
	if next == len(want) {
		return next
	}
	rest := &want[next]
	if !rest.Position.After(span.Checkpoint.Position) || rest.ClusterTime <= span.Checkpoint.Through {
		t.Fatalf("%s: a checkpoint has passed event %d, which has not come", name, next)
	}
	if rest.ClusterTime == last && rest.Raw.Lookup("txnNumber").Type != 0 && want[next-1].Raw.Lookup("txnNumber").Type != 0 {
		t.Fatalf("%s: a span ends inside a transaction, before event %d", name, next)
	}
	return next
}

// writeTransactions writes about 1,500 changes. Nearly all are in transactions, some of which are longer than a slice.
func writeTransactions(t *testing.T, orders *mongo.Collection, firstID int) (changes int) {
	dice := rand.New(rand.NewPCG(uint64(firstID), 0))
	session := must(orders.Database().Client().StartSession())
	defer session.EndSession(t.Context())
	for changes < 1500 {
		id := firstID + changes
		docs := make([]bson.M, 1+dice.IntN(30))
		if dice.IntN(30) == 0 {
			docs = make([]bson.M, 200)
		}
		for i := range docs {
			docs[i] = bson.M{"_id": id + i}
		}
		must(session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
			if _, err := orders.InsertMany(ctx, docs); err != nil {
				return nil, err
			}
			return orders.UpdateByID(ctx, id, bson.M{"$set": bson.M{"paid": true}})
		}))
		changes += len(docs) + 1
		if dice.IntN(4) == 0 {
			must(orders.DeleteOne(t.Context(), bson.M{"_id": id}))
			changes++
		}
	}
	return changes
}
