package format

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// readableFormats leaves out Debezium's unwrapped documents, which no Decoder reads, and the formats that lose deletes.
func readableFormats() []Options {
	return slices.DeleteFunc(everyFormat(), func(o Options) bool { return o.Unwrap != "" && (o.Format == Debezium || o.Unwrap == DeletesDrop) })
}

// recordsOf returns the records of some events, which it moves to a collection.
func recordsOf(t *testing.T, enc *Encoder, collection string, events ...*pipeline.Event) (all []Record) {
	t.Helper()
	for _, e := range events {
		e.Namespace.Collection, e.Match, e.Raw = collection, collection, raw(fmt.Sprintf(
			`{"_id": {"_data": "82AB"}, "operationType": %q, "ns": {"db": %q, "coll": %q}, "documentKey": {"_id": 7}, "fullDocument": {"_id": 7}}`,
			e.Op, e.Namespace.Database, collection))
		records, err := encode(enc, e)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, records...)
	}
	return all
}

func TestOneCollectionOfASharedTopicIsRead(t *testing.T) {
	for _, opts := range readableFormats() {
		for _, name := range []string{"", "origin"} {
			opts.Routes = []route.Route{{Collections: []string{"a", "b"}, Topic: "all", CollectionKeyName: name}}
			enc := newEncoder(t, opts)
			own, others := recordsOf(t, enc, "a", inserted(`{"_id": 7}`), deleted()), recordsOf(t, enc, "b", inserted(`{"_id": 7}`), deleted())
			// Compaction can leave a tombstone without its delete.
			records := slices.Concat(others, own[:1], others, []Record{{Key: others[0].Key}}, own[1:], own[:1], []Record{{Key: own[0].Key}})
			d := Decoder{Collection: pipeline.Namespace{Database: deleted().Namespace.Database, Collection: "a"}}
			var got []string
			for _, r := range records {
				var e Decoded
				if err := d.Decode(r.Key, r.Value, &e); err != nil {
					t.Fatalf("%+v: %s: %v", opts, r.Key, err)
				}
				if e.Op != "" {
					got = append(got, fmt.Sprint(e.Op == pipeline.OpDelete, " ", e.Key))
				}
			}
			if fmt.Sprint(got) != "[false 7 true 7 false 7 true 7]" {
				t.Errorf("%+v: got %v", opts, got)
			}
		}
	}
}

func TestKeysThatOnlyLookSharedAreRead(t *testing.T) {
	const id = `{"collection":"shop.b","id":"7"}`
	for want, record := range map[string][2]string{
		id:  {id, `{"op":"insert","database":"shop","collection":"a","key":{"_id":` + id + `},"document":{"_id":` + id + `}}`},
		"7": {`{"_id": 7, "email": "a@b.example"}`, `{"_id": 7, "email": "a@b.example"}`},
	} {
		d := Decoder{Collection: pipeline.Namespace{Database: "shop", Collection: "a"}}
		for _, value := range [][]byte{[]byte(record[1]), nil} {
			var e Decoded
			if err := d.Decode([]byte(record[0]), value, &e); err != nil || e.Key != want {
				t.Errorf("%s: got the key %q and %v", record[0], e.Key, err)
			}
		}
	}
}

// The tombstone of the customer 8 must not delete the order 8.
func TestRecordsKeyedByAnotherFieldAreRejected(t *testing.T) {
	for _, opts := range readableFormats() {
		opts.Routes = []route.Route{{Collections: []string{"a"}, Key: "customer"}}
		insert := recordsOf(t, newEncoder(t, opts), "a", inserted(`{"_id": 7, "customer": 8}`))[0]
		var d Decoder
		for _, value := range [][]byte{insert.Value, nil} {
			err := d.Decode(insert.Key, value, new(Decoded))
			if err == nil || (value != nil && !errors.Is(err, ErrOtherKey)) {
				t.Errorf("%+v: %s with a value of %d bytes gave %v", opts, insert.Key, len(value), err)
			}
		}
	}
}
