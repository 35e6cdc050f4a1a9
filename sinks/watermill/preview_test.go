package watermill_test

import (
	"context"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func tailShowsMessagesAndWritesNothing(f *fixture) {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	previewOfInsert := func(id string, sink pipeline.Sink) pipeline.Preview {
		previews, err := pipeline.Tail(ctx, f.stream, mongodb.Watch(f.db), sink, quiet)
		f.must(err)
		_, err = f.db.Collection("orders").InsertOne(ctx, bson.M{"_id": id, "card": "secret"})
		f.must(err)
		for p, err := range previews {
			f.must(err)
			return p
		}
		f.t.Fatal("the tail has ended without a change")
		return pipeline.Preview{}
	}
	p := previewOfInsert("a", f.sink(watermill.Config{Collections: []string{"orders"}, ExcludeFields: map[string][]string{"orders": {"card"}}}))
	if value := string(p.Records[0].Value); p.Key != "a" || !strings.Contains(value, `"_id":"a"`) || strings.Contains(value, "secret") {
		f.t.Errorf("the message of %s is shown as %s", p.Key, value)
	}
	write := func(context.Context, []atleastonce.Change[bson.Raw]) error {
		f.t.Error("the tail has called the sink's function")
		return nil
	}
	p = previewOfInsert("b", atleastonce.New(write, f.ledger, atleastonce.Config{Collections: []string{"orders"}}))
	if p.Target != "orders" || !strings.Contains(string(p.Document), `"_id":"b"`) {
		f.t.Errorf("the change to %s is shown as %s", p.Target, p.Document)
	}
	record, err := f.ledger.Read(ctx, f.stream)
	if err != nil || len(record.Ledger) > 0 || record.Owner != "" || len(f.broker.all()) > 0 {
		f.t.Errorf("the tail has stored or published something: %+v, %v", record, err)
	}
}
