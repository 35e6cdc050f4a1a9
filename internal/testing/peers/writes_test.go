//go:build peers

package peers

import (
	"context"
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	database = "shop"

	warmUp  = "warmup" // written to until every connector is reading, and not compared
	orders  = "orders"
	rare    = "rare" // values that Debezium cannot unwrap
	oddName = "año 😀 x"
	scratch = "scratch"
	renamed = "renamed"
	finish  = "finish" // gets the last change
)

const oddText = "q\" b\\ /<&> \b\f\n\r\t \x00\x1f\x7f \u0085\u00a0\u00ad é e\u0301 ー 漢 \u2028 \ufeff\ufffd 😀"

var oddIDs = []string{
	`{"$oid": "65a1b2c3d4e5f60718293a4b"}`, `"ab-7 é\"😀"`, `""`, `{"$numberLong": "70"}`, `9007199254740993`, `71.0`, `1.5e20`,
	`{"r": "eu", "n": [1, 2]}`, `{"$binary": {"base64": "ABEiM0RVZneImaq7zN3u/w==", "subType": "04"}}`,
	`{"$date": "2026-01-02T03:04:05.600Z"}`, `{"$numberDecimal": "72.50"}`, `true`, `null`,
}

func extJSON(t *testing.T, text string) (doc bson.D) {
	t.Helper()
	must(t, bson.UnmarshalExtJSON([]byte(text), false, &doc))
	return doc
}

func createCollections(t *testing.T, db *mongo.Database) {
	images := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true})
	for _, name := range []string{warmUp, orders, rare, oddName, scratch, finish} {
		must(t, db.CreateCollection(t.Context(), name, images))
	}
}

func commonValues(t *testing.T) bson.D {
	return append(extJSON(t, `{"int": -7, "long": {"$numberLong": "7"}, "big": 9007199254740993, "yes": true, "nothing": null,
		"oid": {"$oid": "65a1b2c3d4e5f60718293a4b"}, "stamp": {"$timestamp": {"t": 1767323045, "i": 3}},
		"dates": [{"$date": "2026-01-02T03:04:05.600Z"}, {"$date": "2026-01-02T03:04:00Z"}, {"$date": {"$numberLong": "0"}},
			{"$date": {"$numberLong": "-5"}}, {"$date": {"$numberLong": "253402300800000"}}],
		"decimals": [{"$numberDecimal": "9.90"}, {"$numberDecimal": "-1E+400"}, {"$numberDecimal": "NaN"}, {"$numberDecimal": "-0"}],
		"bytes": [{"$binary": {"base64": "AQI=", "subType": "8a"}}, {"$binary": {"base64": "AQI=", "subType": "02"}},
			{"$binary": {"base64": "ABEiM0RVZneImaq7zN3u/w==", "subType": "04"}}, {"$binary": {"base64": "", "subType": "00"}}],
		"regex": {"$regularExpression": {"pattern": "^a\\d/", "options": "im"}}, "code": {"$code": "f()"},
		"empty": {}, "none": [], "nested": {"a": {"b": [1, 2]}}, "grid": [[1, 2], [3]], "cells": [[{"x": 1}], [{"x": 2}]],
		"lines": [{"sku": "a", "n": 1, "at": {"x": 1}}, {"sku": "b", "note": "late", "at": {"x": 2}}]}`),
		bson.E{Key: "text", Value: oddText}, bson.E{Key: "naïve \"😀\"", Value: ""},
		bson.E{Key: "doubles", Value: []float64{
			0, math.Copysign(0, -1), 7, 0.1, 0.001, 0.0001, 9999999, 1e7, 12345678.5, -1.5e-300, 1e100,
			math.MaxFloat64, math.SmallestNonzeroFloat64, math.NaN(), math.Inf(1), math.Inf(-1),
		}})
}

func rareValues(t *testing.T) bson.D {
	return extJSON(t, `{"min": {"$minKey": 1}, "max": {"$maxKey": 1}, "symbol": {"$symbol": "s"}, "undefined": {"$undefined": true},
		"scoped": {"$code": "g()", "$scope": {"n": {"$numberLong": "1"}, "m": 2}}, "mixed": [1, "a", null, {"b": []}, [2.5]],
		"pointer": {"$dbPointer": {"$ref": "shop.orders", "$id": {"$oid": "65a1b2c3d4e5f60718293a4b"}}},
		"late": {"$timestamp": {"t": 4000000000, "i": 4000000000}}}`)
}

// write makes the changes that are compared. No document changes again after an update has
// committed, so that it does not matter when each side looks it up.
func write(t *testing.T, db *mongo.Database) {
	ctx, c := t.Context(), db.Collection(orders)
	byID := func(id int) bson.D { return bson.D{{Key: "_id", Value: id}} }
	insert := func(collection string, doc bson.D) {
		_, err := db.Collection(collection).InsertOne(ctx, doc)
		must(t, err)
	}
	for collection, values := range map[string]bson.D{orders: commonValues(t), rare: rareValues(t)} {
		insert(collection, append(byID(1), values...))
		insert(collection, byID(2))
		_, err := db.Collection(collection).UpdateOne(ctx, byID(2), bson.M{"$set": values})
		must(t, err)
	}
	for _, id := range oddIDs {
		key := extJSON(t, `{"_id": `+id+`}`)
		insert(orders, append(key, bson.E{Key: "n", Value: 1}))
		_, err := c.DeleteOne(ctx, key)
		must(t, err)
	}

	// The padding makes the server record the pipeline's result as a delta, not as a replacement.
	insert(orders, append(extJSON(t, `{"_id": 3, "tags": ["a", "b", "c", "d"], "gone": 1}`), bson.E{Key: "pad", Value: make([]byte, 300)}))
	_, err := c.UpdateOne(ctx, byID(3), bson.A{extJSON(t, `{"$set": {"tags": ["a", "b"]}}`), extJSON(t, `{"$unset": "gone"}`)})
	must(t, err)
	insert(orders, extJSON(t, `{"_id": 4, "a": {"b": 1, "0": 1}, "lines": [{"n": 1}]}`))
	_, err = c.UpdateOne(ctx, byID(4), extJSON(t, `{"$set": {"lines.0.n": 2, "a.0": 2}, "$unset": {"a.b": 1}}`))
	must(t, err)
	insert(orders, byID(5))
	_, err = c.ReplaceOne(ctx, byID(5), bson.M{"s": "new"})
	must(t, err)

	insert(orders, byID(6))
	must(t, db.Client().UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			return c.BulkWrite(ctx, []mongo.WriteModel{
				mongo.NewInsertOneModel().SetDocument(byID(7)),
				mongo.NewUpdateOneModel().SetFilter(byID(7)).SetUpdate(extJSON(t, `{"$set": {"n": 1}}`)),
				// This update's document is gone by the time anyone can look it up.
				mongo.NewUpdateOneModel().SetFilter(byID(6)).SetUpdate(extJSON(t, `{"$set": {"n": {"$numberLong": "1"}}}`)),
				mongo.NewDeleteOneModel().SetFilter(byID(6)),
			})
		})
		return err
	}))

	insert(oddName, byID(1))
	insert(scratch, byID(1))
	rename := bson.D{{Key: "renameCollection", Value: database + "." + scratch}, {Key: "to", Value: database + "." + renamed}}
	must(t, db.Client().Database("admin").RunCommand(ctx, rename).Err())
	must(t, db.Collection(renamed).Drop(ctx))
}
