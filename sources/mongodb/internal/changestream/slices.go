package changestream

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/timeslice"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// maxAheadBytes bounds the replies that have been read ahead.
const maxAheadBytes = 32 << 20

// sliceEvents is so many that opening a slice's cursor, and reading a little into the next slice, adds only a few percent.
// Only tests change it.
var sliceEvents = 8192

// readsAhead reports whether further cursors that start at later times would give the same events as the plan's first.
func (p *Plan) readsAhead() bool {
	switch {
	case p.sampling: // such a cursor is for a scan that finds little
		return false
	case p.split: // two cursors may split one event in different ways
		return false
	}
	// A cursor that is opened after a shard's removal must fail, and not omit that shard's changes.
	return !p.ignoreRemovedShards && !p.source.IgnoresRemovals()
}

// newCursors returns what holds the reader's first cursor, and any that read a backlog ahead of it.
func (r *Reader) newCursors(ctx context.Context, first *server.Cursor) *timeslice.Reader[*server.Cursor, server.Batch] {
	client, plan := r.client, r.plan
	cursors := r.stream.Settings.Cursors
	if !plan.readsAhead() {
		cursors = 1
	}
	return timeslice.New(ctx, timeslice.Config[*server.Cursor, server.Batch]{
		Cursors: cursors, SliceEvents: sliceEvents, MaxBytes: maxAheadBytes, Joined: &r.stream.JoinedSlices, Log: client.Log,
		Open: func(ctx context.Context, at checkpoint.Time) (*server.Cursor, error) {
			return server.OpenCursor[bson.D](ctx, client, plan.scope, plan.aggregate(server.StartAt(at), client.Stream))
		},
		Read: func(ctx context.Context, cursor *server.Cursor, size int) (server.Batch, error) {
			if plan.source.Server.Sharded {
				return nextFromShards(ctx, client, cursor, size)
			}
			return nextReply(ctx, client, cursor, size, closingAwait)
		},
		Close: func(ctx context.Context, cursor *server.Cursor) { cursor.Close(ctx) },
		Head:  client.Newest,
	}, first)
}

// nextFromShards returns an empty reply only after several in a row, because mongos replies when the time is up, whether
// or not its shards have. One long wait would not do: mongos passes it on, and holds every event back until the shards
// that have none have waited so long.
func nextFromShards(ctx context.Context, client *server.Client, cursor *server.Cursor, size int) (reply server.Batch, err error) {
	const tries = 25
	for range tries {
		reply, err = nextReply(ctx, client, cursor, size, server.ProbeAwait)
		if err != nil || !reply.Empty() || reply.Last {
			break
		}
	}
	return reply, err
}
