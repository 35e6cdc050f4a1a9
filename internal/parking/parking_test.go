package parking_test

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestReasonFitsEveryLedger(t *testing.T) {
	long := strings.Repeat("a", limits.MaxReasonBytes-1)
	for text, want := range map[string]string{
		"no price":   "no price",
		"a\x00b\xff": "a\uFFFDb\uFFFD",
		long + "b":   long + "b",
		long + "bc":  long + "b...",
		long + "é":   long + "\uFFFD...",
	} {
		got := parking.Reason(pipeline.Permanent(errors.New(text)))
		if got != want {
			t.Errorf("the reason is %q, want %q", got, want)
		}
		if again := parking.Shorten(got); again != got {
			t.Errorf("shortening %q again gave %q", got, again)
		}
	}
}

func TestOnlyAWholeDocumentOrADeleteSupersedesAnEntry(t *testing.T) {
	document := bsonOf(t, `{"_id":7}`)
	for _, c := range []struct {
		op                 pipeline.Op
		document           bson.Raw
		canPark, supersede bool
	}{
		{pipeline.OpInsert, document, true, true},
		{pipeline.OpUpdate, document, true, true},
		{pipeline.OpUpdate, nil, true, false},
		{pipeline.OpDelete, nil, true, true},
		{pipeline.OpDrop, nil, false, false},
		{pipeline.OpRename, nil, false, false},
	} {
		e := &pipeline.Event{Op: c.op, Document: c.document}
		if canPark, supersedes := parking.CanPark(e), parking.Supersedes(e); canPark != c.canPark || supersedes != c.supersede {
			t.Errorf("%s with document %s: CanPark is %t and Supersedes is %t", c.op, c.document, canPark, supersedes)
		}
	}
}

// Sinks hold the BSON of these forms, and every later release must read it. Add literals; change none.
const (
	head = `{"format":1,"op":"update","match":"orders","database":"shop","collection":"orders","key":"7","id":{"$numberLong":"7"},` +
		`"cluster_time":{"$timestamp":{"t":1798189494,"i":3}},"time":{"$date":"2026-12-25T09:04:54.005Z"}`
	storedKey   = head + `}`
	storedWhole = head + `,"whole":{"document":{"$binary":{"base64":"AQ==","subType":"00"}},"before":{"$binary":{"base64":"Ag==","subType":"00"}},` +
		`"survivor":{"$binary":{"base64":"Aw==","subType":"00"}},"raw":{"$binary":{"base64":"BA==","subType":"00"}},` +
		`"delta":{"updated":{"$binary":{"base64":"BQ==","subType":"00"}},"removed":["a"],"truncated":[{"path":"b","size":2}]},` +
		`"walk":{"id":"W","target":"orders","mode":"copy"}}}`
)

func bsonOf(tb testing.TB, text string) []byte {
	tb.Helper()
	var raw bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(text), false, &raw); err != nil {
		tb.Fatal(err)
	}
	return raw
}

func TestStoredFormsNeverChange(t *testing.T) {
	key := pipeline.Event{
		Op: pipeline.OpUpdate, Match: "orders", Namespace: pipeline.Namespace{Database: "shop", Collection: "orders"},
		Key: "7", ID: bson.RawValue{Type: bson.TypeInt64, Value: []byte{7, 0, 0, 0, 0, 0, 0, 0}},
		ClusterTime: checkpoint.NewTime(1798189494, 3), Time: time.Date(2026, 12, 25, 9, 4, 54, 5e6, time.UTC),
	}
	whole := key
	whole.Document, whole.Before, whole.Survivor, whole.Raw = bson.Raw{1}, bson.Raw{2}, bson.Raw{3}, bson.Raw{4}
	whole.Delta = &pipeline.Delta{Updated: bson.Raw{5}, Removed: []string{"a"}, Truncated: []pipeline.Truncation{{Path: "b", Size: 2}}}
	whole.Walk = &pipeline.Walk{ID: "W", Target: "orders", Mode: pipeline.WalkCopy}
	for _, c := range []struct {
		whole  bool
		stored string
		want   pipeline.Event
	}{{false, storedKey, key}, {true, storedWhole, whole}} {
		if data, err := parking.Encode(&whole, c.whole); err != nil || !bytes.Equal(data, bsonOf(t, c.stored)) {
			t.Errorf("stored as %s, %v\nwant      %s", bson.Raw(data), err, c.stored)
		}
		if got, isWhole, err := parking.Decode(bsonOf(t, c.stored)); err != nil || isWhole != c.whole || !reflect.DeepEqual(got, c.want) {
			t.Errorf("read as %#v, %t, %v\nwant    %#v", got, isWhole, err, c.want)
		}
	}
}

func TestUnreadableEventIsRefused(t *testing.T) {
	for _, c := range []struct {
		data []byte
		want string
	}{
		{bsonOf(t, `{"format":4,"key":{"shape":"new"}}`), "format 4"},
		{bsonOf(t, `{"key":"7"}`), "format 0"},
		{bsonOf(t, storedKey)[:20], "a parked event"},
		{nil, "a parked event"},
	} {
		if _, _, err := parking.Decode(c.data); !errors.Is(err, checkpoint.ErrFormat) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%x gave %v, want %q", c.data, err, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(bsonOf(f, storedKey))
	f.Add(bsonOf(f, storedWhole))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, _, err := parking.Decode(data); err != nil && !errors.Is(err, checkpoint.ErrFormat) {
			t.Errorf("%v does not wrap ErrFormat", err)
		}
	})
}
