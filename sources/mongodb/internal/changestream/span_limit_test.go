package changestream

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func TestLimitedSpansDivideABulkWriteButNoTransaction(t *testing.T) {
	r := readerFrom(101)
	// One insert, a transaction of four, and a bulk write of five.
	for i, at := range []checkpoint.Time{102, 104, 104, 104, 104, 106, 106, 106, 106, 106} {
		id := token(at, fmt.Sprintf("2B%04X04", i))
		event := insertEvent(id, i)
		if at == 104 {
			event = append(event, bson.E{Key: "txnNumber", Value: 1})
		}
		add(t, r, reply(id, event))
	}
	r.buffer.markExhausted()
	r.LimitSpans(2)
	var sizes []int
	for r.buffer.ready() > 0 {
		span := must(r.cutSpan(t.Context()))
		if sizes = append(sizes, len(span.Events)); span.Partial {
			t.Errorf("after the sizes %v a span is Partial", sizes)
		}
	}
	if got := fmt.Sprint(sizes); got != "[5 2 2 1]" {
		t.Errorf("the spans have the sizes %s", got)
	}
}
