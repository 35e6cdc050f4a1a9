package mongodb

import (
	"bytes"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A copy's cursor is stored as this byte, then the BSON type and the bytes of the last _id that was read.
const cursorFormat = 1

func cursorAfter(id bson.RawValue) []byte {
	return append([]byte{cursorFormat, byte(id.Type)}, id.Value...)
}

func idOf(cursor []byte) (bson.RawValue, error) {
	if len(cursor) >= 2 && cursor[0] == cursorFormat {
		if id := (bson.RawValue{Type: bson.Type(cursor[1]), Value: cursor[2:]}); id.Validate() == nil {
			return id, nil
		}
	}
	return bson.RawValue{}, recovery.Classify(fmt.Errorf("%w: the copy's cursor is not one that this MongoDB source can read", checkpoint.ErrFormat), "")
}

// Beyond implements pipeline.Copier.
func (f *feed) Beyond(ctx context.Context, collection string, cursor []byte, ids []bson.RawValue) ([]bool, error) {
	ns, err := f.scope.resolve(collection)
	if err != nil {
		return nil, err
	}
	last, err := idOf(cursor)
	if err != nil {
		return nil, err
	}
	beyond, err := f.compare(ctx, ns, f.watched.of(ns).idsOf(ids), last)
	if err != nil {
		return nil, f.walkFault(ns, err)
	}
	return beyond, nil
}

// compare reports, for each _id, whether the collection sorts it after last.
func (f *feed) compare(ctx context.Context, ns pipeline.Namespace, ids []bson.RawValue, last bson.RawValue) ([]bool, error) {
	beyond := make([]bool, len(ids))
	var hard []bson.RawValue
	var places []int
	for i, id := range ids {
		var known bool
		beyond[i], known = greater(id, last)
		if !known {
			hard, places = append(hard, id), append(places, i)
		}
	}
	for len(hard) > 0 {
		array, n := idArray(hard)
		answers, err := f.askGreater(ctx, ns, array, last)
		if err == nil && len(answers) != n {
			err = fmt.Errorf("the server compared %d of %d _ids", len(answers), n)
		}
		if err != nil {
			return nil, err
		}
		for i, answer := range answers {
			beyond[places[i]] = answer
		}
		hard, places = hard[n:], places[n:]
	}
	return beyond, nil
}

// greater compares the commonest _ids, whose order no collation changes.
func greater(a, b bson.RawValue) (is, known bool) {
	integer := func(v bson.RawValue) bool { return v.Type == bson.TypeInt32 || v.Type == bson.TypeInt64 }
	switch {
	case a.Type == bson.TypeObjectID && b.Type == bson.TypeObjectID:
		return bytes.Compare(a.Value, b.Value) > 0, true
	case integer(a) && integer(b):
		return a.AsInt64() > b.AsInt64(), true
	}
	return false, false
}

// askGreater has the server compare, in an aggregate on the collection so that its collation applies.
// That reads no document: $facet gives one result even for no input.
func (f *feed) askGreater(ctx context.Context, ns pipeline.Namespace, ids, than bson.RawValue) ([]bool, error) {
	compare := field("$map", bson.D{
		{Key: "input", Value: field("$literal", ids)},
		{Key: "in", Value: field("$gt", bson.A{"$$this", field("$literal", than)})},
	})
	reply, err := run[struct {
		Cursor struct {
			Batch []struct {
				Greater []bool `bson:"greater"`
			} `bson:"firstBatch"`
		} `bson:"cursor"`
	}](ctx, f, ns.Database, bson.D{
		{Key: "aggregate", Value: ns.Collection},
		{Key: "pipeline", Value: []bson.D{
			field("$match", field("_id", bson.MinKey{})),
			field("$facet", field("none", []bson.D{field("$count", "n")})),
			field("$replaceWith", field("greater", compare)),
		}},
		{Key: "cursor", Value: bson.D{}}, {Key: "comment", Value: "tidemark copy"},
	})
	if err != nil || len(reply.Cursor.Batch) != 1 {
		return nil, err
	}
	return reply.Cursor.Batch[0].Greater, nil
}
