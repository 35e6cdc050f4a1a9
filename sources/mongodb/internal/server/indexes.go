package server

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
)

// Index is an entry of listIndexes.
type Index struct {
	Name      string   `bson:"name"`
	Key       bson.Raw `bson:"key"`
	Collation bson.Raw `bson:"collation"`
	Partial   bson.Raw `bson:"partialFilterExpression"`
	// The server returns these options as they were written, which may be as numbers. The driver decodes those too.
	Unique bool `bson:"unique"`
	Sparse bool `bson:"sparse"`
	Hidden bool `bson:"hidden"`
}

// ListIndexes returns a collection's finished indexes, and none if the collection does not exist.
func (c *Client) ListIndexes(ctx context.Context, ns pipeline.Namespace) ([]Index, error) {
	indexes, err := RunAll[Index](ctx, c, ns.Database, bson.D{{Key: "listIndexes", Value: ns.Collection}})
	if errcode.Of(err) == errcode.NamespaceNotFound {
		return nil, nil
	}
	return indexes, err
}
