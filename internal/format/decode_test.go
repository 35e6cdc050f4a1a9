package format

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// summarize describes what an event says about its document, and ignores the types of numbers.
func summarize(e *pipeline.Event) string {
	key, _ := bsonjson.AppendKey(nil, e.ID)
	text := fmt.Appendf(nil, "%s %s", e.Op, key)
	for _, doc := range [][]byte{e.Document, e.Before, e.Survivor} {
		text, _, _ = bsonjson.AppendDocument(append(text, '|'), doc, bsonjson.Plain)
	}
	if e.Delta != nil {
		text, _, _ = bsonjson.AppendDocument(text, e.Delta.Updated, bsonjson.Plain)
		text = fmt.Append(text, e.Delta.Removed, e.Delta.Truncated)
	}
	return string(text)
}

func copiedNaN() *pipeline.Event {
	e := inserted(`{"_id": 7, "x": {"$numberDouble": "NaN"}}`)
	e.Op, e.Raw = pipeline.OpCopy, nil
	return e
}

func TestEveryEnvelopeRoundTrips(t *testing.T) {
	for _, opts := range everyFormat() {
		if opts.Unwrap != "" {
			continue
		}
		enc, d := newEncoder(t, opts), new(Decoder)
		for _, e := range []*pipeline.Event{copiedNaN(), inserted(`{"_id": 7, "op": "x"}`), updated(), updatedAndGone(), deleted(), moved()} {
			records, err := encode(enc, e)
			if err != nil {
				t.Fatal(err)
			}
			if e.Op == pipeline.OpMoved && opts.Format != Tidemark {
				e.Op, e.Document, e.Survivor = pipeline.OpReplace, e.Survivor, nil
			}
			var got Decoded
			if err := d.Decode(records[0].Key, records[0].Value, &got); err != nil || summarize(&got.Event) != summarize(e) || got.Key != "7" || got.Namespace != e.Namespace {
				t.Errorf("%+v: got %s, %v\nwant %s", opts, summarize(&got.Event), err, summarize(e))
			}
			if opts.Format != MongoKafka && e.Op != pipeline.OpCopy && (got.ClusterTime != e.ClusterTime || !got.Time.Equal(e.Time)) {
				t.Errorf("%+v: the %s is at %s, %s", opts, e.Op, got.ClusterTime, got.Time)
			}
			if len(records) == 1 {
				continue
			}
			// A tombstone is skipped after its delete, and counts as a delete if compaction has removed that.
			for _, want := range []pipeline.Op{"", pipeline.OpDelete} {
				if err := d.Decode(records[1].Key, nil, &got); err != nil || got.Op != want || (want != "" && got.Key != "7") {
					t.Errorf("%+v: a tombstone gave %s, %v", opts, summarize(&got.Event), err)
				}
			}
		}
	}
}

func TestUnwrappedRecordsAreDecodedOrRejected(t *testing.T) {
	for _, opts := range everyFormat() {
		if opts.Unwrap == "" {
			continue
		}
		enc, d := newEncoder(t, opts), new(Decoder)
		records, _ := encode(enc, inserted(`{"_id": 7, "op": "c", "source": 1}`))
		var got Decoded
		err := d.Decode(records[0].Key, records[0].Value, &got)
		if opts.Format == Debezium && !strings.Contains(fmt.Sprint(err), "ExtractNewDocumentState") {
			t.Errorf("%+v: %v", opts, err)
		}
		if opts.Format == MongoKafka && summarize(&got.Event) != `replace 7|{"_id":7,"op":"c","source":1}||` {
			t.Errorf("%+v: %s, %v", opts, summarize(&got.Event), err)
		}
		if opts.Format == MongoKafka && opts.Unwrap == DeletesTombstone {
			for _, e := range []*pipeline.Event{deleted(), dropped()} {
				records, _ = encode(enc, e)
				if err := d.Decode(records[0].Key, records[0].Value, &got); err != nil || got.Op != e.Op {
					t.Errorf("%+v: the %s gave %s, %v", opts, e.Op, got.Op, err)
				}
			}
		}
	}
}

func TestTombstoneWithoutItsDeleteNamesItsDocument(t *testing.T) {
	const oid = "65a1b2c3d4e5f60718293a4b"
	for _, c := range []struct{ last, key, want string }{
		{"", oid, oid}, {"", `"` + oid + `"`, `"` + oid + `"`}, {"", "ab-7", "ab-7"}, {"", "0.1", "0.1"}, {"", "", ""},
		{"", `{"_id":7}`, `{"_id":7}`}, {"", `{"_id": 7}`, "7"}, {"", `{"id":"7"}`, "7"}, {Tidemark, `{"id":"7"}`, `{"id":"7"}`},
		{Debezium, `Struct{id={"$oid": "` + oid + `"}}`, oid}, {MongoKafka, `"{\"zone\": 1, \"_id\": \"a\"}"`, "a"},
	} {
		var got Decoded
		d := Decoder{State: DecoderState{Format: c.last}}
		if err := d.Decode([]byte(c.key), nil, &got); err != nil || got.Op != pipeline.OpDelete || got.Key != c.want {
			t.Errorf("%+v gave %s, %v", c, summarize(&got.Event), err)
		}
	}
}

var unreadable = []string{
	``, `secret`, `"secret"`, `{}`, `{"secret":1}`, `{"op":"secret","collection":"c"}`, `{"op":"insert","collection":"c","key":{"_id":"secret"}}`,
	`{"op":"delete","collection":"c"}`, `{"op":"c","source":{},"after":"{secret"}`, `{"op":"d","source":{}}`,
	`{"operationType":"update","ns":{},"documentKey":{"_id":1},"updateDescription":{"removedFields":"secret"}}`,
}

func TestDecodeErrorsDoNotQuoteTheRecord(t *testing.T) {
	for _, value := range unreadable {
		if err := new(Decoder).Decode([]byte("secret"), []byte(value), new(Decoded)); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v", value, err)
		}
	}
	records, _ := encode(newEncoder(t, Options{}), deleted())
	if err := (&Decoder{Format: Debezium}).Decode(records[0].Key, records[0].Value, new(Decoded)); err == nil {
		t.Error("a format that was not asked for was read")
	}
}

func FuzzDecode(f *testing.F) {
	for _, value := range unreadable {
		f.Add([]byte(nil), []byte(value))
	}
	for _, opts := range everyFormat() {
		for _, e := range []*pipeline.Event{updated(), deleted(), dropped()} {
			records, _ := encode(newEncoder(f, opts), e)
			for _, r := range records {
				f.Add(r.Key, r.Value)
			}
		}
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		var d Decoder
		var got, next Decoded
		if d.Decode(key, value, &got) != nil || got.Op == "" || !got.Op.OnDocument() {
			return
		}
		before := summarize(&got.Event)
		_ = d.Decode(key, nil, &next)
		clear(d.outer[:cap(d.outer)])
		clear(d.inner[:cap(d.inner)])
		if got.ID.Validate() != nil || summarize(&got.Event) != before {
			t.Fatalf("%s has become %s", before, summarize(&got.Event))
		}
	})
}
