package changestream

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/timeslice"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

const (
	// maxAheadBytes bounds the replies that have been read ahead.
	maxAheadBytes = 20 << 20
	// slicesInASecond is about how many slices a fast sink applies while a new cursor of mongos begins.
	slicesInASecond = 16
)

// sliceEvents is the planned size of a slice. At this size, opening its cursor and reading a little into the next slice
// add only a few percent. Only tests change it.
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
	cursors, openEarly, await := r.stream.Settings.Cursors, 0, closingAwait
	if !plan.readsAhead() {
		cursors = 1
	}
	if plan.source.Server.Sharded {
		// A new cursor of mongos gives nothing until the config server's next write, which is a second or more away. mongos
		// also replies when the time is up, whether or not its shards have.
		openEarly, await = slicesInASecond, idleAwait
	}
	return timeslice.New(ctx, timeslice.Config[*server.Cursor, server.Batch]{
		Cursors: cursors, OpenEarly: openEarly, SliceEvents: sliceEvents, MaxBytes: maxAheadBytes,
		Joined: &r.stream.JoinedSlices, Log: client.Log,
		Open: func(ctx context.Context, at checkpoint.Time) (*server.Cursor, error) {
			return server.OpenCursor[bson.D](ctx, client, plan.scope, plan.aggregate(server.StartAt(at), client.Stream))
		},
		Read: func(ctx context.Context, cursor *server.Cursor, size int) (server.Batch, error) {
			return nextReply(ctx, client, cursor, size, await)
		},
		Close: func(ctx context.Context, cursor *server.Cursor) { cursor.Close(ctx) },
		Head:  client.Newest,
	}, first)
}
