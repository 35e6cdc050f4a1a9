package server

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// ShardKeys caches the fields of each collection's document keys on a sharded cluster. A cache belongs to one cursor,
// whose reader deletes an entry when it sees an event on the collection itself.
type ShardKeys map[pipeline.Namespace]dockey.Fields

// KeyFields returns the fields of a collection's document keys, as the sharded cluster has them now. If the server will
// not say, the result is a fault if the fields are required, and otherwise nil.
func (c *Client) KeyFields(ctx context.Context, cache ShardKeys, ns pipeline.Namespace, required bool) (fields dockey.Fields, err error) {
	fields, known := cache[ns]
	if !known {
		// The catalog needs more than the role read on the watched database.
		entry, err := c.findOne(ctx, "config", "collections", bson.E{Key: "filter", Value: bson.M{"_id": ns.String()}})
		fields = dockey.FieldsOf(rawbson.Document(entry.Lookup("key")))
		if errcode.Unsupported(err) {
			fields, err = c.probeShardKey(ctx, ns)
		}
		if errcode.IgnoreUnsupported(err) != nil {
			return nil, fmt.Errorf("read the shard key of %s: %w", ns, err)
		}
		if len(cache) >= watchlist.MaxCached {
			clear(cache)
		}
		cache[ns] = fields
	}
	if fields == nil && required {
		delete(cache, ns)
		err = &recovery.Fault{Cause: recovery.SourceRefused, Remedy: "Grant the user the role read on the database config",
			Err: fmt.Errorf("the shard key of %s is needed to tell its documents apart, and the user may not read it", ns)}
	}
	return fields, err
}

// probeShardKey finds a shard key with only the role read. A shard key is a prefix of an index, and mongos rejects a
// dataSize command with any other key pattern than the shard key. The range is empty, so no document is read. On an
// unsharded collection every index is accepted, which is why _id is tried first.
func (c *Client) probeShardKey(ctx context.Context, ns pipeline.Namespace) (dockey.Fields, error) {
	// A shard answers with these codes if it has no index for the range, as under a collation. mongos has accepted the
	// key pattern by then.
	noIndexCodes := []int32{8, 96}

	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	indexes, err := runAll[struct {
		Key bson.D `bson:"key"`
	}](ctx, c, ns.Database, bson.D{{Key: "listIndexes", Value: ns.Collection}})
	if errcode.Of(err) == errcode.NamespaceNotFound {
		return dockey.OnlyID, nil
	}
	if err != nil {
		return nil, err
	}
	candidates := []bson.D{{{Key: "_id", Value: 1}}}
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
		_, err := Run[bson.Raw](ctx, c, ns.Database, bson.D{
			{Key: "dataSize", Value: ns.String()}, {Key: "keyPattern", Value: pattern},
			{Key: "min", Value: bound}, {Key: "max", Value: bound}, {Key: "estimate", Value: true},
		})
		if err == nil || slices.Contains(noIndexCodes, errcode.Of(err)) {
			raw, err := bson.Marshal(pattern)
			return dockey.FieldsOf(raw), err
		}
		if errcode.Retryable(err) || errcode.Unsupported(err) {
			return nil, err
		}
	}
	return nil, nil
}
