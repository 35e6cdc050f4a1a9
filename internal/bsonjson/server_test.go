package bsonjson_test

import (
	"errors"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// The _id index must reject an _id as a duplicate exactly when an earlier one had its key.
func TestKeysAreEqualExactlyWhenMongoDBConsidersIDsEqual(t *testing.T) {
	var ids []bson.RawValue
	for seed := range 3000 {
		ids = append(ids, bsonjson.NearIDs.Example(seed)...)
	}
	docs := make([]bson.D, len(ids))
	for i, id := range ids {
		docs[i] = bson.D{{Key: "_id", Value: id}}
	}
	collection := integration.StartReplicaSet(t, integration.Members(1)).Database().Collection("ids")
	_, err := collection.InsertMany(t.Context(), docs, options.InsertMany().SetOrdered(false))
	writeErr, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok {
		t.Fatalf("no _id was rejected: %v", err)
	}
	codes := map[int]int{}
	for _, rejected := range writeErr.WriteErrors {
		codes[rejected.Index] = rejected.Code
	}

	const duplicateKey = 11000
	first, equalInOtherBytes := map[string]bson.RawValue{}, 0
	for i, id := range ids {
		if codes[i] != 0 && codes[i] != duplicateKey {
			continue // an array or a regular expression, say, which cannot be an _id
		}
		key, err := bsonjson.AppendKey(nil, id)
		earlier, seen := first[string(key)]
		switch {
		case err != nil || seen != (codes[i] == duplicateKey):
			t.Errorf("%s has the key %s (%v), as had %s, but MongoDB gave code %d", id, key, err, earlier, codes[i])
		case !seen:
			first[string(key)] = id
		case !earlier.Equal(id):
			equalInOtherBytes++
		}
	}
	if len(first) < 1000 || equalInOtherBytes < 200 {
		t.Errorf("only %d _ids were distinct, and %d equal in other bytes", len(first), equalInOtherBytes)
	}
}
