package main

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const codeNamespaceExists = 48

// keepImages has MongoDB keep each order as it was before and after a change.
func keepImages(ctx context.Context, shop *mongo.Database) error {
	err := shop.CreateCollection(ctx, "orders")
	if commandErr, _ := errors.AsType[mongo.CommandError](err); err != nil && commandErr.Code != codeNamespaceExists {
		return err
	}
	command := bson.D{{Key: "collMod", Value: "orders"}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}}}
	return shop.RunCommand(ctx, command).Err()
}
