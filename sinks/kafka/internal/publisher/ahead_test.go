package publisher

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func TestRecordsEncodedAheadEqualTheAttemptsOwn(t *testing.T) {
	marshal := func(doc bson.M) bson.Raw {
		data, err := bson.Marshal(doc)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	eventOf := func(i int, collection string, op pipeline.Op, version int) pipeline.Event {
		e := pipeline.Event{
			Op: op, Match: collection, Namespace: pipeline.Namespace{Database: "shop", Collection: collection}, Time: time.UnixMilli(int64(i)),
			Position: checkpoint.Position{}.At(fmt.Appendf(nil, "%06d", i)), Key: fmt.Sprint(i), ID: marshal(bson.M{"_id": i}).Lookup("_id"),
			Raw: marshal(bson.M{"_id": bson.M{"_data": fmt.Sprint("token", i)}}),
		}
		if op != pipeline.OpDelete {
			e.Document = marshal(bson.M{"version": version})
		}
		return e
	}
	every := []*regexp.Regexp{regexp.MustCompile(".")}
	options := format.Options{TopicPrefix: "cdc", Routes: []route.Route{{Collections: []string{"orders"}, Headers: map[string]string{"from": "shop"}}}}
	spec := (&Projector{Bridge: true, Format: options, Destinations: options.Destinations(), Needs: options.Needs(nil, every, nil)}).Indexed()
	bridges, err := activate([]Projector{spec, spec})
	if err != nil {
		t.Fatal(err)
	}
	cached, plain := bridges[0], bridges[1]
	outcome := func(encode encodeFunc, e pipeline.Event) (text []string) {
		err := encode(&e, func(r format.Record) error {
			text = append(text, fmt.Sprintf("%s %q %t %q %q", r.Topic, r.Key, r.Value == nil, r.Value, r.Headers))
			return nil
		})
		return append(text, fmt.Sprint(err))
	}
	compare := func(e pipeline.Event) {
		t.Helper()
		if got, want := outcome(cached.encodeOrReuse, e), outcome(plain.encoder.Encode, e); !slices.Equal(got, want) {
			t.Fatalf("for the event %s, got %q, want %q", e.Key, got, want)
		}
	}
	compare(eventOf(0, "a.b", pipeline.OpInsert, 1)) // Only the bridges' own encoders know that a_b collides with this.

	var events []pipeline.Event
	for i := 1; i <= minAheadEvents; i++ {
		events = append(events, eventOf(i, []string{"orders", "items", "a_b"}[i%3], []pipeline.Op{pipeline.OpInsert, pipeline.OpDelete}[i%2], 1))
	}
	(&Publisher{projectors: bridges[:1]}).EncodeAhead(t.Context(), events)
	compare(events[0])
	compare(eventOf(6, "orders", pipeline.OpInsert, 2)) // It was read again, and the ones before it were applied already.
	for _, e := range events[6 : len(events)-1] {
		compare(e)
	}
	if _, found := cached.ahead.recordsOf(&events[len(events)-1]); !found {
		t.Error("the last event was not encoded ahead")
	}
}
