package kafka

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func TestOneCollectionOfASharedTopicIsReadInAvro(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fake := srfake.New()
	defer fake.Close()
	source := Read(Config{SchemaRegistry: &schemaregistry.Config{URL: fake.URL()}})
	defer source.Close()
	document, err := bson.Marshal(bson.M{"_id": 7})
	must(err)
	for _, name := range format.Names {
		records, err := format.New(format.Options{
			Format: name, TopicPrefix: "cdc", Avro: true, Routes: []route.Route{{Collections: []string{"a", "b"}, Topic: name}},
		})
		must(err)
		encoder := avro.NewEncoder(source.registry)
		decoder := source.newDecoder(format.Decoder{Collection: pipeline.Namespace{Database: "shop", Collection: "a"}})
		var got []string
		for _, collection := range []string{"b", "a", "b"} {
			e := &pipeline.Event{
				Op: pipeline.OpCopy, Namespace: pipeline.Namespace{Database: "shop", Collection: collection}, Match: collection,
				Key: "7", ID: bson.Raw(document).Lookup("_id"), Document: document,
			}
			must(records.Encode(e, func(r format.Record) error {
				r, err := encoder.Encode(t.Context(), r)
				must(err)
				for _, value := range [][]byte{bytes.Clone(r.Value), nil} {
					var stored kafkawire.Stored
					var decoded format.Decoded
					stored.Key, stored.Value = r.Key, value
					unreadable, err := decoder.decode(t.Context(), &stored, &decoded)
					must(unreadable)
					must(err)
					got = append(got, string(decoded.Op)+decoded.Key)
				}
				return nil
			}))
		}
		if fmt.Sprintf("%q", got) != `["" "" "copy7" "delete7" "" ""]` {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
