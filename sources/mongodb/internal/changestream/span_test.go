package changestream

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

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
			span := must(r.cutSpan(t.Context()))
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
		r.buffer.markExhausted()
		take()
		if next != len(times) || r.last.Through != times[next-1] {
			rt.Fatalf("%d of %d events came, through %s", next, len(times), r.last.Through)
		}
	})
}

func TestEmptyReplyDoesNotCloseTheTimeAtWhichTheCursorOpened(t *testing.T) {
	r := newReader(ordersStream(nil), Plan{}, checkpoint.Checkpoint{Position: oplog.Before(checkpoint.Position{}, 100), Time: 100, Through: 99})
	add(t, r, reply(token(100, "2B00")))
	r.buffer.markExhausted()
	if c := must(r.cutSpan(t.Context())).Checkpoint; c.Through != 99 {
		t.Fatalf("the checkpoint is through %d, and an event at 100 could still come", c.Through)
	}
}

func TestSplitEventComesWholeAtItsUnsplitPosition(t *testing.T) {
	r := readerFrom(100)
	part := func(n int) bson.E { return bson.E{Key: "splitEvent", Value: bson.M{"fragment": n, "of": 2}} }
	first, second := token(105, "AA2904"), token(105, "AA2B0204")
	add(t, r, reply(first, insertEvent(first, 7, part(1))))
	r.buffer.markExhausted()
	if span := must(r.cutSpan(t.Context())); len(span.Events) > 0 || span.Checkpoint.Through >= 105 || span.Checkpoint.Token != "" {
		t.Fatalf("between the fragments the span is %+v", span)
	}
	add(t, r, reply(second, bson.D{{Key: "_id", Value: second}, part(2), {Key: "fullDocument", Value: bson.M{"_id": 7}}}))
	r.buffer.markExhausted()
	span := must(r.cutSpan(t.Context()))
	order, _, _ := oplog.TokenOrder(nil, token(105, "AA04"))
	if len(span.Events) != 1 || span.Events[0].Document == nil || span.Events[0].Op != pipeline.OpInsert ||
		span.Events[0].Position != (checkpoint.Position{}).At(order) || span.Checkpoint.Through != 105 || span.Checkpoint.Token != "" {
		t.Fatalf("the span is %+v", span)
	}
	if err := r.buffer.add(reply(second, bson.D{{Key: "_id", Value: second}, part(2)})); err == nil {
		t.Fatal("a second fragment was taken without its first")
	}
}

func TestSpanIsPartialExactlyWhenItEndsInsideATransaction(t *testing.T) {
	type write struct {
		at            checkpoint.Time
		inTransaction bool
	}
	rapid.Check(t, func(rt *rapid.T) {
		var writes []write
		for i, n := range rapid.SliceOfN(rapid.IntRange(1, 9), 1, 6).Draw(rt, "events at each time") {
			w := write{checkpoint.Time(102 + 2*i), rapid.Bool().Draw(rt, "a transaction")}
			for range n {
				writes = append(writes, w)
			}
		}
		r, given := readerFrom(101), 0
		b := &r.buffer
		takeAll := func() {
			for more := true; more; more = b.ready() > 0 {
				span := must(r.cutSpan(t.Context()))
				given += len(span.Events)
				inside := given > 0 && given < len(writes) && writes[given].inTransaction && writes[given].at == writes[given-1].at
				if span.Partial != inside {
					rt.Fatalf("a span of %d events that ends after event %d has Partial %t", len(span.Events), given, span.Partial)
				}
			}
		}
		for i, w := range writes {
			id := token(w.at, fmt.Sprintf("2B%04X04", i))
			event := insertEvent(id, i)
			if w.inTransaction {
				event = append(event, bson.E{Key: "txnNumber", Value: 1})
			}
			add(t, r, reply(id, event))
			weight := rapid.SampledFrom([]int{0, maxTimeBytes / 3, maxTimeBytes}).Draw(rt, "weight")
			b.details[len(b.details)-1].size += weight
			b.bytes += weight
			if rapid.Bool().Draw(rt, "the reply ends") {
				takeAll()
			}
		}
		b.markExhausted()
		takeAll()
		if given != len(writes) {
			rt.Fatalf("%d of %d events came without a further write", given, len(writes))
		}
	})
}

func FuzzReply(f *testing.F) {
	id := token(105, "AA04")
	f.Add(arrayOf(insertEvent(id, 1), insertEvent(id, 2, bson.E{Key: "splitEvent", Value: bson.M{"fragment": 1, "of": 2}})))
	f.Add(arrayOf(insertEvent(id, 1, bson.E{Key: "operationType", Value: "update"}, bson.E{Key: "updateDescription", Value: bson.M{
		"updatedFields": bson.M{"a": 1}, "removedFields": bson.A{"b"}, "truncatedArrays": bson.A{bson.M{"field": "c", "newSize": 1}},
	}})))
	f.Fuzz(func(t *testing.T, events []byte) {
		reply, err := server.ParseBatch(events)
		if err != nil {
			return
		}
		reply.Token = id
		b := &readerFrom(100).buffer
		if count, err := reply.Count(), b.add(reply); err == nil && (len(b.events) > count || len(b.events) != len(b.details)) {
			t.Fatalf("%d events gave %d, with %d details", count, len(b.events), len(b.details))
		}
	})
}

func BenchmarkReplyToSpan(b *testing.B) {
	var events []bson.D
	var last bson.Raw
	for i := range server.MaxBatch {
		last = token(checkpoint.Time(102+i), "2B0404")
		events = append(events, insertEvent(last, i, bson.E{Key: "fullDocument", Value: bson.M{"_id": i}}))
	}
	full := reply(last, events...)
	b.ReportAllocs()
	for b.Loop() {
		r := readerFrom(100)
		if err := r.buffer.add(full); err != nil {
			b.Fatal(err)
		}
		r.buffer.markExhausted()
		must(r.cutSpan(b.Context()))
	}
}
