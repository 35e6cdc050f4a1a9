package copier

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// This file compares values as the server sorts them. Only the server knows every type's order and every collation.

// sortAfter reports, for each _id, whether the collection sorts it after last.
func (c *Copier) sortAfter(ctx context.Context, ns pipeline.Namespace, ids []bson.RawValue, last bson.RawValue) ([]bool, error) {
	signs, err := c.compareAll(ctx, ns, ids, last, compare)
	after := make([]bool, len(signs))
	for i, sign := range signs {
		after[i] = sign > 0
	}
	return after, err
}

// comparer returns the sign of a comparison, if that is known without the server.
type comparer func(a, b bson.RawValue) (sign int, known bool)

// compare is the comparer for the most common kinds of _id, whose order no collation changes.
func compare(a, b bson.RawValue) (sign int, known bool) {
	integer := func(v bson.RawValue) bool { return v.Type == bson.TypeInt32 || v.Type == bson.TypeInt64 }
	switch {
	case a.Type == bson.TypeObjectID && b.Type == bson.TypeObjectID:
		return bytes.Compare(a.Value, b.Value), true
	case integer(a) && integer(b):
		return cmp.Compare(a.AsInt64(), b.AsInt64()), true
	}
	return 0, false
}

// compareAll compares each value with another. It asks the server about those that locally cannot compare, in a command
// with the given options.
func (c *Copier) compareAll(ctx context.Context, ns pipeline.Namespace, values []bson.RawValue, with bson.RawValue, locally comparer, options ...bson.E) ([]int, error) {
	signs := make([]int, len(values))
	var forServer []bson.RawValue
	var indexes []int
	for i, value := range values {
		var known bool
		signs[i], known = locally(value, with)
		if !known {
			forServer, indexes = append(forServer, value), append(indexes, i)
		}
	}
	for len(forServer) > 0 {
		array, n := rawbson.IDArray(forServer)
		answers, err := c.compareOnServer(ctx, ns, array, with, options)
		if err == nil && len(answers) != n {
			err = fmt.Errorf("the server compared %d of %d values", len(answers), n)
		}
		if err != nil {
			return nil, err
		}
		for i, answer := range answers {
			signs[indexes[i]] = answer
		}
		forServer, indexes = forServer[n:], indexes[n:]
	}
	return signs, nil
}

// compareOnServer compares in an aggregate on the collection, so that its collation applies unless the options have
// another. That reads no document, because $facet gives one result even for no input.
func (c *Copier) compareOnServer(ctx context.Context, ns pipeline.Namespace, values, with bson.RawValue, options []bson.E) ([]int, error) {
	signs := bson.M{"$map": bson.M{"input": bson.M{"$literal": values}, "in": bson.M{"$cmp": bson.A{"$$this", bson.M{"$literal": with}}}}}
	results, err := server.RunAll[struct {
		Signs []int `bson:"signs"`
	}](ctx, c.client, ns.Database, append(bson.D{
		{Key: "aggregate", Value: ns.Collection},
		{Key: "pipeline", Value: []bson.M{
			{"$match": bson.M{"_id": bson.MinKey{}}},
			{"$facet": bson.M{"none": []bson.M{{"$count": "n"}}}},
			{"$replaceWith": bson.M{"signs": signs}},
		}},
		{Key: "cursor", Value: bson.D{}}, {Key: "comment", Value: server.CopyComment},
	}, options...))
	if err != nil || len(results) != 1 {
		return nil, err
	}
	return results[0].Signs, nil
}
