package copier

import (
	"bytes"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// A copy's cursor is stored as this byte, then the BSON type and the bytes of the last _id that was read.
const cursorFormat = 1

func encodeCursor(id bson.RawValue) []byte {
	return append([]byte{cursorFormat, byte(id.Type)}, id.Value...)
}

// decodeCursor returns a zero value for the nil cursor, which is before all documents.
func decodeCursor(cursor []byte) (id bson.RawValue, err error) {
	if len(cursor) >= 2 && cursor[0] == cursorFormat {
		id = bson.RawValue{Type: bson.Type(cursor[1]), Value: cursor[2:]}
	}
	if cursor != nil && id.Validate() != nil {
		err = recovery.Classify(fmt.Errorf("%w: the copy's cursor is not one that this MongoDB source can read", checkpoint.ErrFormat), "")
	}
	return id, err
}

// AfterCursor reports, for each id, whether the copy has yet to reach it.
func (c *Copier) AfterCursor(ctx context.Context, w *watch.Collection, cursor []byte, ids []bson.RawValue) ([]bool, error) {
	last, err := decodeCursor(cursor)
	if err != nil {
		return nil, err
	}
	return c.sortAfter(ctx, w.Namespace, plainIDs(w, ids), last)
}

// sortAfter reports, for each _id, whether the collection sorts it after last.
func (c *Copier) sortAfter(ctx context.Context, ns pipeline.Namespace, ids []bson.RawValue, last bson.RawValue) ([]bool, error) {
	after := make([]bool, len(ids))
	var forServer []bson.RawValue
	var indexes []int
	for i, id := range ids {
		var known bool
		after[i], known = greater(id, last)
		if !known {
			forServer, indexes = append(forServer, id), append(indexes, i)
		}
	}
	for len(forServer) > 0 {
		array, n := rawbson.IDArray(forServer)
		answers, err := c.greaterOnServer(ctx, ns, array, last)
		if err == nil && len(answers) != n {
			err = fmt.Errorf("the server compared %d of %d _ids", len(answers), n)
		}
		if err != nil {
			return nil, err
		}
		for i, answer := range answers {
			after[indexes[i]] = answer
		}
		forServer, indexes = forServer[n:], indexes[n:]
	}
	return after, nil
}

// greater compares the most common kinds of _id, whose order no collation changes.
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

// greaterOnServer has the server compare, in an aggregate on the collection so that its collation applies.
// That reads no document, because $facet gives one result even for no input.
func (c *Copier) greaterOnServer(ctx context.Context, ns pipeline.Namespace, ids, than bson.RawValue) ([]bool, error) {
	compare := bson.M{"$map": bson.M{"input": bson.M{"$literal": ids}, "in": bson.M{"$gt": bson.A{"$$this", bson.M{"$literal": than}}}}}
	reply, err := server.Run[struct {
		Cursor struct {
			Batch []struct {
				Greater []bool `bson:"greater"`
			} `bson:"firstBatch"`
		} `bson:"cursor"`
	}](ctx, c.client, ns.Database, bson.D{
		{Key: "aggregate", Value: ns.Collection},
		{Key: "pipeline", Value: []bson.M{
			{"$match": bson.M{"_id": bson.MinKey{}}},
			{"$facet": bson.M{"none": []bson.M{{"$count": "n"}}}},
			{"$replaceWith": bson.M{"greater": compare}},
		}},
		{Key: "cursor", Value: bson.D{}}, {Key: "comment", Value: server.CopyComment},
	})
	if err != nil || len(reply.Cursor.Batch) != 1 {
		return nil, err
	}
	return reply.Cursor.Batch[0].Greater, nil
}
