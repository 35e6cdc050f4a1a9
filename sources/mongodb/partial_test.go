package mongodb

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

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
		b := &r.backlog
		takeAll := func() {
			for more := true; more; more = b.ready() > 0 {
				span := must(r.cut(t.Context()))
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
		b.exhausted()
		takeAll()
		if given != len(writes) {
			rt.Fatalf("%d of %d events came without a further write", given, len(writes))
		}
	})
}
