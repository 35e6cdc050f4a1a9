package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// The key allows one row only.
const schema = `
create table if not exists revenue (one boolean primary key default true check (one), cents bigint not null);
insert into revenue (cents) values (0) on conflict do nothing`

const codeNamespaceExists = 48

// prepare creates the table, and has MongoDB keep each order as it was before and after a change.
func prepare(ctx context.Context, shop *mongo.Database, pool *pgxpool.Pool) error {
	err := shop.CreateCollection(ctx, "orders")
	if commandErr, _ := errors.AsType[mongo.CommandError](err); err != nil && commandErr.Code != codeNamespaceExists {
		return err
	}
	keepImages := bson.D{{Key: "collMod", Value: "orders"}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}}}
	if err := shop.RunCommand(ctx, keepImages).Err(); err != nil {
		return err
	}
	_, err = pool.Exec(ctx, schema)
	return err
}
