package integration

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// SnapshotTooOld and SnapshotUnavailable. MongoDB keeps snapshots for five minutes.
var snapshotGoneCodes = []int{239, 246}

// readDocuments returns a checksum of each document that matches, by its key. More are fields of the find command.
func readDocuments(ctx context.Context, collection *mongo.Collection, filter bson.M, more ...bson.E) (map[string]uint32, error) {
	cursor, err := collection.Database().RunCommandCursor(ctx, append(bson.D{{Key: "find", Value: collection.Name()}, {Key: "filter", Value: filter}}, more...))
	if err != nil {
		return nil, err
	}
	defer func() { _ = cursor.Close(ctx) }() // a cursor that is not closed times out
	contents := map[string]uint32{}
	for cursor.Next(ctx) {
		key, err := bsonjson.AppendKey(nil, cursor.Current.Lookup("_id"))
		if err != nil {
			return nil, err
		}
		contents[string(key)] = crc32.ChecksumIEEE(cursor.Current)
	}
	return contents, cursor.Err()
}

// chunkRecord is the copies in the record that share a collection and a time.
type chunkRecord struct {
	Collection string
	At         checkpoint.Time
	Keys       []string
	IDs        [][]byte // each a type's byte and then a value
	Contents   []uint32
}

// checkSnapshots compares each copy with its document as it was at the time that the copy names.
func (run *failoverRun) checkSnapshots(ctx context.Context) error {
	rows, _ := run.applied.pool.Query(ctx, `select collection, at, array_agg(key), array_agg(id), array_agg(content) from `+ // rows has the error
		run.applied.table+` where op = 'copy' group by collection, at order by at`)
	chunks, err := pgx.CollectRows(rows, pgx.RowToStructByPos[chunkRecord])
	if err != nil {
		return fmt.Errorf("read the record of copies: %w", err)
	}
	for _, chunk := range chunks {
		ids := make([]bson.RawValue, len(chunk.IDs))
		for i, id := range chunk.IDs {
			ids[i] = bson.RawValue{Type: bson.Type(id[0]), Value: id[1:]}
		}
		then, err := readDocuments(ctx, run.databases.MongoDB.Collection(chunk.Collection), bson.M{"_id": bson.M{"$in": ids}},
			bson.E{Key: "readConcern", Value: bson.M{"level": "snapshot", "atClusterTime": bson.Timestamp{T: chunk.At.Seconds(), I: chunk.At.Increment()}}})
		if server, ok := errors.AsType[mongo.ServerError](err); ok && slices.ContainsFunc(snapshotGoneCodes, server.HasErrorCode) {
			run.t.Logf("MongoDB no longer has its snapshot at %s, so the content of %d copies is not compared", chunk.At, len(ids))
			continue
		} else if err != nil {
			return fmt.Errorf("read %s as it was at %s: %w", chunk.Collection, chunk.At, err)
		}
		for i, key := range chunk.Keys {
			if then[key] != chunk.Contents[i] {
				return fmt.Errorf("invented: the copy of %s %s at %s took effect, but is not the document as it was then", chunk.Collection, key, chunk.At)
			}
		}
	}
	return nil
}
