package parking_test

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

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
