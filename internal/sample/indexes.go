package sample

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// Index is an index of a collection.
type Index struct {
	// Paths has the dotted path of each field.
	Paths []string
	// Special is the kind of index as MongoDB names it, such as text or 2dsphere. It is empty for an index that orders or
	// hashes whole values.
	Special string
}

// indexSpecification is an index as the server lists it.
type indexSpecification struct {
	Key bson.Raw `bson:"key"`
	// Weights names the fields of a text index, whose Key has _fts and _ftsx in their place.
	Weights bson.Raw `bson:"weights"`
}

func listIndexes(ctx context.Context, of *mongo.Collection) (indexes []Index, err error) {
	cursor, err := of.Indexes().List(ctx)
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx) //nolint:errcheck // the server drops an idle cursor by itself
	for cursor.Next(ctx) {
		var specification indexSpecification
		if err := cursor.Decode(&specification); err != nil {
			return nil, err
		}
		indexes = append(indexes, specification.index())
	}
	return indexes, cursor.Err()
}

func (s indexSpecification) index() (index Index) {
	for key := bsonjson.Open(s.Key); key.Next(); {
		kind, isString := key.Value.StringValueOK()
		if isString && kind != "hashed" {
			index.Special = kind
		}
		switch name := string(key.Name); {
		case s.Weights == nil || name != "_fts" && name != "_ftsx":
			index.Paths = append(index.Paths, name)
		case name == "_fts":
			for weight := bsonjson.Open(s.Weights); weight.Next(); {
				index.Paths = append(index.Paths, string(weight.Name))
			}
		}
	}
	return index
}
