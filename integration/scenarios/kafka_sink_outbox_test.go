package scenarios

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// addOutboxSink adds the sink messages, which publishes the collection outbox as text.
func (e *env) addOutboxSink(brokers []string, routeKeys string) {
	e.config.Extra += fmt.Sprintf("  messages:\n    kafka: {brokers: %q, partitions: 3, collections: [outbox], key_converter: string, value_converter: string, "+
		"routes: [{from: outbox, outbox: {}, %s}]}\n", strings.Join(brokers, ","), routeKeys)
}

func (e *env) outboxTopic() string { return "outbox.event." + e.db.Name() }

// outboxEvent returns an event whose payload is its number among the events of its key.
func (e *env) outboxEvent(id int, key string, n int) bson.M {
	return bson.M{"_id": id, "aggregatetype": e.db.Name(), "aggregateid": key, "payload": n}
}

// insertAndDelete writes an event as an application does that keeps its outbox empty.
func insertAndDelete(ctx context.Context, outbox *mongo.Collection, event bson.M) error {
	if _, err := outbox.InsertOne(ctx, event); err != nil {
		return err
	}
	_, err := outbox.DeleteOne(ctx, bson.M{"_id": event["_id"]})
	return err
}

// startOutboxWrites keeps inserting events, each in a transaction that deletes it again. Its stop returns how many
// events each key has had.
func (e *env) startOutboxWrites() (stop func() map[string]int) {
	e.must(e.db.CreateCollection(e.t.Context(), "outbox"))
	var mu sync.Mutex
	var failed error
	counts := map[string]int{}
	stopWriter := e.repeat(10*time.Millisecond, func(ctx context.Context, round int) {
		mu.Lock()
		defer mu.Unlock()
		key := fmt.Sprint("key-", round%7)
		event := e.outboxEvent(round, key, counts[key])
		err := e.mongo.Client().UseSession(ctx, func(ctx context.Context) error {
			_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
				return nil, insertAndDelete(ctx, e.db.Collection("outbox"), event)
			})
			return err
		})
		counts[key]++
		if failed == nil {
			failed = err
		}
	})
	return func() map[string]int {
		e.t.Helper()
		stopWriter()
		e.must(failed)
		return counts
	}
}

// wantEachEventOnce checks that the outbox's topic has that many events of each key, once and in order.
func (e *env) wantEachEventOnce(want map[string]int) {
	e.t.Helper()
	seen := map[string]int{}
	for _, r := range e.kafka.Records(e.outboxTopic()) {
		key := string(r.Key)
		if string(r.Value) != fmt.Sprint(seen[key]) {
			e.t.Fatalf("record %d of %s is its event %q", seen[key], key, r.Value)
		}
		seen[key]++
	}
	if fmt.Sprint(seen) != fmt.Sprint(want) {
		e.t.Fatalf("the keys have %v records, want %v", seen, want)
	}
}

func outboxIsCopiedFirstAndOnlyOnce(e *env) {
	const existing = 500
	outbox := e.db.Collection("outbox")
	var events []any
	for n := range existing {
		events = append(events, e.outboxEvent(100+n, "a", n))
	}
	e.insertInto("outbox", events...)
	e.config.Start, e.config.CopyRate, e.config.Extra = "", 1, ""
	e.addOutboxSink(e.kafka.Brokers(), "")
	p := e.start()
	e.awaitStatus("the copy to begin", func(s status) bool { return s.Copied > 0 })
	// The first of these is behind the copy's cursor. The others are beyond it, and the copy cannot read the second.
	e.insertInto("outbox", e.outboxEvent(1, "a", existing))
	e.transact(func(ctx context.Context) error {
		return insertAndDelete(ctx, outbox, e.outboxEvent(2000, "a", existing+1))
	})
	e.insertInto("outbox", e.outboxEvent(1000, "a", existing+2))
	e.update(outbox, 1000, bson.M{"$set": bson.M{"sent": true}})
	copied := e.status().Copied
	e.awaitStatus("the copy to go on", func(s status) bool { return s.Copied > copied+1 })
	e.stop(p)
	e.wantUnfinishedCopy()
	e.config.CopyRate = 0
	e.wantText(e.tidemark(0, "run", "--once"), "on_update: ignore")
	want := map[string]int{"a": existing + 3}
	e.wantEachEventOnce(want)

	e.remove(outbox, 100)
	e.wantText(e.tidemark(0, "verify", "--repair"), "an outbox, or a route without a copy, is never compared")
	e.wantText(e.tidemark(0, "rebuild"), "rebuilt everything\noutbox(outbox) was left as it is")
	e.config.Extra = strings.NewReplacer("from: outbox", "from: /^outbox$/", "[outbox]", "[/^outbox$/]").Replace(e.config.Extra)
	e.insertInto("outbox", e.outboxEvent(3000, "b", 0))
	e.runOnce() // The target has another name now, and still takes no second copy.
	want["b"]++
	e.wantEachEventOnce(want)

	e.deleteTopic(e.outboxTopic())
	e.awaitOutput("cannot be rebuilt", 0, "run", "--once")
}

func outboxIsCopiedInTheOrderOfItsSequence(e *env) {
	_, err := e.db.Collection("outbox").Indexes().CreateOne(e.t.Context(), mongo.IndexModel{
		Keys: bson.D{{Key: "aggregateid", Value: 1}, {Key: "payload", Value: 1}}, Options: options.Index().SetUnique(true),
	})
	e.must(err)
	e.insertInto("outbox", e.outboxEvent(9, "a", 0), e.outboxEvent(8, "a", 1))
	e.config.Start, e.config.Extra = "", ""
	e.addOutboxSink(e.kafka.Brokers(), "sequence: payload")
	e.runOnce()
	e.must(insertAndDelete(e.t.Context(), e.db.Collection("outbox"), e.outboxEvent(7, "a", 2)))
	e.runOnce()
	e.wantEachEventOnce(map[string]int{"a": 3})
}

func runsTheOutboxOfTheManual(e *env) {
	enter, _ := e.shellFor("docs/outbox.md", "KAFKA_BROKERS="+e.brokers())
	var event bson.D
	e.must(bson.UnmarshalExtJSON([]byte(e.codeBlocks("docs/outbox.md", "json")[0]), false, &event))
	e.insertInto("outbox", event)
	e.awaitExit(enter("bin/tidemark run --once"), 0)
	records := e.kafka.Records("outbox.event.order")
	if len(records) != 1 {
		e.t.Fatalf("the topic has %d records", len(records))
	}
	r := records[0]
	got := fmt.Sprintf("topic    %s\nkey      %s\nvalue    %s\nheaders ", r.Topic, r.Key, r.Value)
	for _, h := range r.Headers {
		got += fmt.Sprintf(" %s=%s", h.Key, h.Value)
	}
	e.wantText(e.codeBlocks("docs/outbox.md", "text")[0], got+"\n")
}
