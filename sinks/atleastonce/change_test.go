package atleastonce

import (
	"regexp"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

func TestEachEventHasOneObviousAction(t *testing.T) {
	type order struct{ Cents int }
	document, _ := bson.Marshal(order{Cents: 5})
	in := func(database, collection string) pipeline.Namespace {
		return pipeline.Namespace{Database: database, Collection: collection}
	}
	enc := encoder[order]{needs: Config{Patterns: []*regexp.Regexp{regexp.MustCompile("^orders")}}.needs()}
	for name, c := range map[string]struct {
		event pipeline.Event
		want  Action
	}{
		"a copy":                            {pipeline.Event{Op: pipeline.OpCopy, Document: document}, Upsert},
		"an update":                         {pipeline.Event{Op: pipeline.OpUpdate, Document: document}, Upsert},
		"a move to another shard":           {pipeline.Event{Op: pipeline.OpMoved, Survivor: document}, Upsert},
		"an update of a deleted document":   {pipeline.Event{Op: pipeline.OpUpdate}, ""},
		"a delete with an image":            {pipeline.Event{Op: pipeline.OpDelete, Before: document}, Delete},
		"a drop":                            {pipeline.Event{Op: pipeline.OpDrop}, Drop},
		"the drop of a database":            {pipeline.Event{Op: pipeline.OpDropDatabase}, ""},
		"a rename to a selected name":       {pipeline.Event{Op: pipeline.OpRename, To: in("shop", "orders2")}, Rename},
		"a rename to another name":          {pipeline.Event{Op: pipeline.OpRename, To: in("shop", "old")}, Drop},
		"a rename out of the only database": {pipeline.Event{Op: pipeline.OpRename, To: in("archive", "orders")}, Drop},
	} {
		c.event.Match, c.event.Namespace = "orders", in("shop", "orders")
		encoded, err := enc.encode(t.Context(), &c.event)
		var got Change[order]
		if len(encoded.Items) == 1 {
			got = encoded.Items[0]
		}
		if err != nil || got.Action != c.want || (got.Document != nil && got.Document.Cents == 5) != (c.want == Upsert) {
			t.Errorf("%s gave %+v (%v), want the action %q", name, got, err, c.want)
		}
	}
}

func TestReplayGivesAChangeANewID(t *testing.T) {
	raw, _ := bson.Marshal(bson.M{"_id": bson.M{"_data": "8269AB"}})
	live := pipeline.Event{Op: pipeline.OpDelete, Key: "a", Raw: raw}
	replayed := live
	replayed.Walk, replayed.LogPosition = &pipeline.Walk{ID: "rebuild"}, "0:01:0"
	bid := pipeline.Bid{Stream: "s/orders-0", Partition: true}
	if first, second := batchsink.EventID(bid, &live), batchsink.EventID(bid, &replayed); first != "8269AB" || second == first {
		t.Errorf("the change has the id %s, and in a replay %s", first, second)
	}
}
