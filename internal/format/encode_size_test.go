package format

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// A control character takes six bytes in JSON.
func TestRecordAboveTheLimitIsABadEvent(t *testing.T) {
	e := copied()
	var err error
	e.Document, err = bson.Marshal(bson.M{"text": strings.Repeat("\x01", bsonjson.MaxTextSize/6+1)})
	if err != nil {
		t.Fatal(err)
	}
	for _, opts := range []Options{{}, {Format: Debezium, TopicPrefix: "cdc"}} {
		wantBadEvent(t, newEncoder(t, opts), e, "64 MiB")
	}
}
