package mongodb

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func token(at checkpoint.Time, rest string) bson.Raw {
	return must(bson.Marshal(field("_data", fmt.Sprintf("82%016X%s", uint64(at), rest))))
}

func insertEvent(id bson.Raw, key int, more ...bson.E) bson.D {
	return append(bson.D{
		{Key: "_id", Value: id}, {Key: "operationType", Value: "insert"},
		{Key: "ns", Value: bson.M{"db": "shop", "coll": "orders"}}, {Key: "documentKey", Value: field("_id", key)},
	}, more...)
}

func reply(postBatch bson.Raw, events ...bson.D) batch {
	_, array, err := bson.MarshalValue(append([]bson.D{}, events...))
	return batch{events: must(array, err), token: postBatch}
}

func readerFrom(at checkpoint.Time) *reader {
	r := newReader(offlineFeed(), nil, checkpoint.Checkpoint{Position: after(checkpoint.Position{}, at), Time: at, Through: at})
	r.learnt = true
	return r
}

func TestSpansEndAtClosedTimesHoweverRepliesAreCut(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		const start = checkpoint.Time(100)
		var times []checkpoint.Time // of each event; the first ones are the checkpoint's own
		for i, n := range rapid.SliceOfN(rapid.IntRange(1, 5), 2, 12).Draw(rt, "transactions") {
			times = append(times, slices.Repeat([]checkpoint.Time{start + checkpoint.Time(2*i)}, n)...)
		}
		r := readerFrom(start)
		next := slices.IndexFunc(times, func(at checkpoint.Time) bool { return at > start })
		take := func() {
			span := must(r.cut(t.Context()))
			for _, event := range span.Events {
				if event.Key != fmt.Sprint(next) || event.Position.After(span.Checkpoint.Position) {
					rt.Fatalf("got %s, want event %d within its span", &event, next)
				}
				next++
			}
			c := span.Checkpoint
			if next < len(times) && (times[next] <= c.Through || times[next] < c.Time || times[next] == times[next-1]) {
				rt.Fatalf("the checkpoint %+v is stored before event %d at %s", c, next, times[next])
			}
		}
		for sent := 0; sent < len(times); take() {
			var events []bson.D
			var last bson.Raw
			for range rapid.IntRange(1, min(6, len(times)-sent)).Draw(rt, "reply") {
				last = token(times[sent], fmt.Sprintf("2B%04X04", sent))
				events = append(events, insertEvent(last, sent))
				sent++
			}
			if sent < len(times) && times[sent] > times[sent-1] && rapid.Bool().Draw(rt, "a high-water mark") {
				last = token(times[sent]-checkpoint.Time(rapid.IntRange(0, 1).Draw(rt, "short of the next")), "2B00")
			}
			add(t, r, reply(last, events...))
		}
		r.backlog.exhausted()
		take()
		if next != len(times) || r.last.Through != times[next-1] {
			rt.Fatalf("%d of %d events came, through %s", next, len(times), r.last.Through)
		}
	})
}

func add(t *testing.T, r *reader, reply batch) {
	t.Helper()
	if err := r.backlog.add(reply); err != nil {
		t.Fatal(err)
	}
}

func TestEmptyReplyDoesNotCloseTheTimeAtWhichTheCursorOpened(t *testing.T) {
	r := newReader(offlineFeed(), nil, startingAt(checkpoint.Position{}, 100, server{now: 200}))
	add(t, r, reply(token(100, "2B00")))
	r.backlog.exhausted()
	if c := must(r.cut(t.Context())).Checkpoint; c.Through != 99 {
		t.Fatalf("the checkpoint is through %d, and an event at 100 could still come", c.Through)
	}
}

func TestSplitEventComesWholeAtItsUnsplitPosition(t *testing.T) {
	r := readerFrom(100)
	part := func(n int) bson.E { return bson.E{Key: "splitEvent", Value: bson.M{"fragment": n, "of": 2}} }
	first, second := token(105, "AA2904"), token(105, "AA2B0204")
	add(t, r, reply(first, insertEvent(first, 7, part(1))))
	r.backlog.exhausted()
	if span := must(r.cut(t.Context())); len(span.Events) > 0 || span.Checkpoint.Through >= 105 || span.Checkpoint.Token != "" {
		t.Fatalf("between the fragments the span is %+v", span)
	}
	add(t, r, reply(second, bson.D{{Key: "_id", Value: second}, part(2), {Key: "fullDocument", Value: field("_id", 7)}}))
	r.backlog.exhausted()
	span := must(r.cut(t.Context()))
	order, _, _ := tokenOrder(nil, token(105, "AA04"))
	if len(span.Events) != 1 || span.Events[0].Document == nil || span.Events[0].Op != pipeline.OpInsert ||
		span.Events[0].Position != (checkpoint.Position{}).At(order) || span.Checkpoint.Through != 105 || span.Checkpoint.Token != "" {
		t.Fatalf("the span is %+v", span)
	}
	if err := r.backlog.add(reply(second, bson.D{{Key: "_id", Value: second}, part(2)})); err == nil {
		t.Fatal("a second fragment was taken without its first")
	}
}

func FuzzToken(f *testing.F) {
	f.Add("8200000064000000012B04")
	f.Add(tokenText(must(bson.Marshal(bson.D{{Key: "_data", Value: "8200000064000000012B04"}, {Key: "_typeBits", Value: []byte{0x40}}}))))
	f.Fuzz(func(t *testing.T, text string) {
		raw, err := parseToken(text)
		if err != nil {
			return
		}
		if again, err := parseToken(tokenText(raw)); err != nil || !slices.Equal(again, raw) {
			t.Fatalf("%q is %v, and comes back as %v (%v)", text, []byte(raw), []byte(again), err)
		}
	})
}

func FuzzReply(f *testing.F) {
	id := token(105, "AA04")
	f.Add(reply(id, insertEvent(id, 1), insertEvent(id, 2, bson.E{Key: "splitEvent", Value: bson.M{"fragment": 1, "of": 2}})).events)
	f.Add(reply(id, insertEvent(id, 1, bson.E{Key: "operationType", Value: "update"}, bson.E{Key: "updateDescription", Value: bson.M{
		"updatedFields": bson.M{"a": 1}, "removedFields": bson.A{"b"}, "truncatedArrays": bson.A{bson.M{"field": "c", "newSize": 1}},
	}})).events)
	f.Fuzz(func(t *testing.T, events []byte) {
		b, reply := &readerFrom(100).backlog, batch{events: events, token: id}
		if count, err := reply.count(), b.add(reply); err == nil && (len(b.events) > count || len(b.events) != len(b.details)) {
			t.Fatalf("%d events gave %d, with %d details", count, len(b.events), len(b.details))
		}
	})
}
