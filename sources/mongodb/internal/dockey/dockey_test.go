package dockey

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestOnlyAShardKeyWithFieldsOutsideTheIDAllowsDuplicates(t *testing.T) {
	for pattern, want := range map[string]bool{
		`{}`: false, `{"_id": "hashed"}`: false, `{"_id.tenant": 1}`: false,
		`{"t": 1}`: true, `{"_id": 1, "t": 1}`: true, `{"_idea": 1}`: true,
	} {
		var raw bson.Raw
		if err := bson.UnmarshalExtJSON([]byte(pattern), false, &raw); err != nil {
			t.Fatal(err)
		}
		if got := FieldsOf(raw).AllowDuplicates(); got != want {
			t.Errorf("%s allows duplicates: %t, want %t", pattern, got, want)
		}
	}
}
