package audit_test

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/audit"
)

func TestTheNearestPathIsNeverInsideAHiddenValue(t *testing.T) {
	var doc bson.Raw
	const text = `{"heirs": {"alice": {"pin": 1}}, "wills": [{"bob": {"pin": 1}}], "a.b": {"carol": {"pin": 1}}, "heirship": {"phone": 1}}`
	if err := bson.UnmarshalExtJSON([]byte(text), false, &doc); err != nil {
		t.Fatal(err)
	}
	var fields audit.Fields
	fields.Add(doc)
	hidden := audit.Exclusions{{Paths: []string{"heirs", "wills.0"}}, {Paths: []string{`a\.b`}}}
	for path, want := range map[string]string{"pin": "", "alise": "", "phone": "heirship.phone", "will": "wills"} {
		if got, _ := fields.Nearest(path, hidden); got != want {
			t.Errorf("%s: the nearest is %q, want %q", path, got, want)
		}
	}
}
