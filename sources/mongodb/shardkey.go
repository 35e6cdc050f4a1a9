package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const codeNamespaceNotFound = 26

// noIndexCodes are a shard's answers to a dataSize that it has no index for, as under a collation. mongos has
// accepted the key pattern by then.
var noIndexCodes = []int32{8, 96}

// keyFieldsOf returns the fields of a collection's document keys, as the cluster has them now. It returns nil
// if the server will not say. An answer is kept until the cursor shows a change to the collection itself.
func (f *feed) keyFieldsOf(ctx context.Context, ns pipeline.Namespace) (keyFields, error) {
	if !f.server.sharded {
		return onlyID, nil
	}
	if fields, known := f.shardKeys[ns]; known {
		return fields, nil
	}
	fields, err := f.readShardKey(ctx, ns)
	if err != nil && optional(err) == nil {
		fields, err = f.probeShardKey(ctx, ns)
	}
	if optional(err) != nil {
		return nil, fmt.Errorf("read the shard key of %s: %w", ns, err)
	}
	if len(f.shardKeys) >= maxMatched {
		clear(f.shardKeys)
	}
	f.shardKeys[ns] = fields
	return fields, nil
}

// requireKeyFields is keyFieldsOf for work that cannot be done without the answer.
func (f *feed) requireKeyFields(ctx context.Context, ns pipeline.Namespace) (keyFields, error) {
	fields, err := f.keyFieldsOf(ctx, ns)
	if err == nil && fields == nil {
		delete(f.shardKeys, ns)
		err = &recovery.Fault{Cause: recovery.SourceRefused, Remedy: "Grant the user the role read on the database config",
			Err: fmt.Errorf("the shard key of %s is needed to tell its documents apart, and the user may not read it", ns)}
	}
	return fields, err
}

// readShardKey asks the cluster's catalog, which the role read on the watched database does not cover.
func (f *feed) readShardKey(ctx context.Context, ns pipeline.Namespace) (keyFields, error) {
	reply, err := run[bson.Raw](ctx, f, "config", bson.D{
		{Key: "find", Value: "collections"}, {Key: "filter", Value: field("_id", ns.String())}, {Key: "singleBatch", Value: true},
	})
	if err != nil {
		return nil, err
	}
	pattern, _ := reply.Lookup("cursor", "firstBatch", "0", "key").DocumentOK()
	return fieldsOfPattern(pattern), nil
}

// probeShardKey needs only the role read. A shard key is a prefix of an index, and mongos refuses a dataSize
// whose key pattern is any other than the shard key. The range is empty, so no document is read. On an unsharded
// collection every index is accepted, which is why _id is tried first.
func (f *feed) probeShardKey(ctx context.Context, ns pipeline.Namespace) (keyFields, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var indexes []struct {
		Key bson.D `bson:"key"`
	}
	listed, err := f.client.Database(ns.Database).RunCommandCursor(ctx, field("listIndexes", ns.Collection))
	if code(err) == codeNamespaceNotFound {
		return onlyID, nil
	}
	if err == nil {
		err = listed.All(ctx, &indexes)
	}
	if err != nil {
		return nil, err
	}
	candidates := []bson.D{field("_id", 1)}
	for _, index := range indexes {
		for n := range index.Key {
			candidates = append(candidates, index.Key[:n+1])
		}
	}
	for _, pattern := range candidates {
		bound := slices.Clone(pattern)
		for i := range bound {
			bound[i].Value = bson.MinKey{}
		}
		_, err := run[bson.Raw](ctx, f, ns.Database, bson.D{
			{Key: "dataSize", Value: ns.String()}, {Key: "keyPattern", Value: pattern},
			{Key: "min", Value: bound}, {Key: "max", Value: bound}, {Key: "estimate", Value: true},
		})
		if err == nil || slices.Contains(noIndexCodes, code(err)) {
			raw, err := bson.Marshal(pattern)
			return fieldsOfPattern(raw), err
		}
		if resumable(err) || unsupported(err) {
			return nil, err
		}
	}
	return nil, nil
}
