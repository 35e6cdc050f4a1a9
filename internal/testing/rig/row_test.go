package rig

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func marshal[Document Order | bson.D](t *testing.T, doc Document) bson.Raw {
	t.Helper()
	raw, err := bson.Marshal(doc)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func TestRowIsSpelledAsDocumented(t *testing.T) {
	row, err := RowOf(marshal(t, bson.D{
		{Key: "_id", Value: OrderID(255)},
		{Key: "at", Value: time.Date(2026, 1, 2, 3, 4, 5, 600e6, time.UTC)},
		{Key: "list", Value: bson.A{int32(1), int64(1<<53 + 1), 0.1, true, bson.D{}}},
		{Key: `a"b`, Value: "ü\\\n"},
	}))
	const id = "6955b90000000000000000ff"
	const want = `{"_id":"` + id + `","at":"2026-01-02T03:04:05.600Z","list":[1,9007199254740993,0.1,true,{}],"a\u0022b":"ü\u005c\u000a"}`
	if err != nil || row.ID != id || string(row.Doc) != want {
		t.Fatalf("got %s, %s, %v; want %s, %s", row.ID, row.Doc, err, id, want)
	}
}

func TestRowOfAnUnknownTypeIsAnError(t *testing.T) {
	for _, doc := range []bson.D{
		{{Key: "_id", Value: 7}},
		{{Key: "_id", Value: OrderID(1)}, {Key: "list", Value: bson.A{bson.MinKey{}}}},
	} {
		if row, err := RowOf(marshal(t, doc)); err == nil {
			t.Errorf("%v gave %s, want an error", doc, row.Doc)
		}
	}
}

func TestOrdersHaveAbout470Bytes(t *testing.T) {
	const count = 1000
	var total int
	for n := range count {
		total += len(marshal(t, NewOrder(n, 0)))
	}
	if mean := total / count; mean < 460 || mean > 480 {
		t.Fatalf("the mean is %d bytes", mean)
	}
}
