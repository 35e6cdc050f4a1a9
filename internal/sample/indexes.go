package sample

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// listIndexes returns the paths of each index that orders or hashes whole values. That leaves out text and geospatial
// indexes, for which a B-tree is no substitute.
func listIndexes(ctx context.Context, of *mongo.Collection) (indexes [][]string, err error) {
	specifications, err := of.Indexes().ListSpecifications(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range specifications {
		var paths []string
		ordinary := true
		for key := bsonjson.Open(s.KeysDocument); key.Next(); {
			kind, isSpecial := key.Value.StringValueOK()
			ordinary = ordinary && (!isSpecial || kind == "hashed")
			paths = append(paths, string(key.Name))
		}
		if ordinary {
			indexes = append(indexes, paths)
		}
	}
	return indexes, nil
}
