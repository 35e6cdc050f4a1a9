package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/changestream"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/copier"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// feed is one stream's view of a Source. It joins the internal packages into the interfaces that the pipeline calls.
type feed struct {
	start      start
	client     *server.Client
	watched    *watchlist.List
	history    *history.Checker
	stream     *changestream.Stream
	copier     *copier.Copier
	auditor    *auditor
	duplicates dockey.Duplicates
	logs       []pipeline.Need // those with an EventLog

	warnedOfImages bool
	hasImages      bool                        // checkRequiredImages has succeeded
	lacksImages    map[pipeline.Namespace]bool // for each collection that auditImages has asked about
	indexedLogs    map[pipeline.Namespace]bool // the logs of patterns that have been seen with their index

	// Inspect sets these for the next cursor.
	inspected history.Inspection
	plan      changestream.Plan
	// These belong to the newest cursor, at whose checkpoints the copier reads.
	reader    *changestream.Reader
	shardKeys server.ShardKeys
}

var (
	_ pipeline.Auditor      = (*feed)(nil)
	_ pipeline.Checker      = (*feed)(nil)
	_ pipeline.Copier       = (*feed)(nil)
	_ pipeline.OldestReader = (*feed)(nil)
	_ pipeline.Resolver     = (*feed)(nil)
	_ pipeline.Seeker       = (*feed)(nil)
)

func newFeed(s *Source, request pipeline.Request, watched *watchlist.List, secondaries *server.Secondaries) *feed {
	client := &server.Client{
		Mongo: s.client, Scope: s.scope, Stream: request.Stream, Reader: string(s.reader), Log: cmp.Or(request.Logger, slog.Default()),
	}
	f := &feed{start: s.start, client: client, watched: watched, auditor: newAuditor(client, watched, request), shardKeys: server.ShardKeys{}}
	f.history = &history.Checker{Client: client, Watched: watched, OnCollections: f.warnOfImages}
	f.logs = slices.DeleteFunc(slices.Clone(request.Needs), func(n pipeline.Need) bool { return n.EventLog == nil })
	f.copier = copier.New(client, &f.duplicates, secondaries)
	nudge := s.nudge
	if request.ReadOnly {
		nudge = 0
	}
	f.stream = changestream.New(changestream.Settings{
		Client: client, Watched: watched, Lookup: s.documents == Lookup, Images: s.documents == Images,
		NudgeInterval: nudge, Cursors: s.cursors, Hurry: request.Hurry, AmongMany: request.AmongMany,
		Duplicates: &f.duplicates, CheckEvents: f.auditor.checkEvents,
	})
	return f
}

// Start implements pipeline.Feed.
func (f *feed) Start(ctx context.Context) (checkpoint.Checkpoint, error) {
	// A checkpoint is permanent, so none is stored for names that would have to be corrected.
	if _, err := f.Audit(ctx); err != nil {
		return checkpoint.Checkpoint{}, err
	}
	if f.start.copies {
		if err := f.copier.CheckMember(ctx); err != nil {
			return checkpoint.Checkpoint{}, f.client.Classify(err)
		}
	}
	switch {
	case f.start.copies, f.start.now:
		return f.Now(ctx)
	case f.start.token != nil || f.start.clusterTime != 0:
		return f.history.Import(ctx, f.start.token, f.start.clusterTime)
	}
	return f.At(ctx, f.start.at)
}

// Inspect implements pipeline.Feed.
func (f *feed) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (_ recovery.Facts, err error) {
	f.inspected, err = f.history.Inspect(ctx, mark)
	if err != nil || f.inspected.Identity != mark.Source {
		return recovery.Facts{Source: f.inspected.Identity}, f.client.Classify(err)
	}
	f.plan = f.stream.Plan(f.inspected, mark)
	return recovery.Facts{Source: mark.Source, Fingerprint: f.plan.Fingerprint(), Head: oplog.After(mark.Position, f.inspected.Server.Now)}, nil
}

// Reader implements pipeline.Feed.
func (f *feed) Reader(intent recovery.Intent) (_ pipeline.Reader, err error) {
	f.shardKeys = server.ShardKeys{}
	f.reader, err = f.stream.NewReader(f.plan, intent, f.shardKeys)
	if err != nil {
		return nil, err
	}
	return f.reader, nil
}

// warnOfImages logs, once, which named collections lack the images that the stream needs.
func (f *feed) warnOfImages(collections map[pipeline.Namespace]server.Collection) {
	for _, w := range f.watched.Named {
		if !f.warnedOfImages && f.stream.Settings.NeedsPostImage(w) && collections[w.Namespace].LacksImages() {
			f.client.Log.Warn("the collection keeps no images, so its first update will halt the stream; run "+server.EnableImages(w.Namespace),
				"collection", w.Namespace.String())
		}
	}
	f.warnedOfImages = true
}

// At implements pipeline.Seeker.
func (f *feed) At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error) {
	return f.history.At(ctx, t)
}

// Past implements pipeline.Seeker.
func (f *feed) Past(ctx context.Context, cause recovery.Cause, mark checkpoint.Checkpoint) (checkpoint.Checkpoint, string, error) {
	to, lost, err := f.history.Past(ctx, cause, mark)
	return to, lost, f.client.Classify(err)
}

// Head implements pipeline.HeadReader.
func (f *feed) Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error) {
	s, err := f.client.Describe(ctx)
	return oplog.After(mark.Position, s.Now), f.client.Classify(err)
}

// Nudge implements pipeline.HeadReader. Only a sharded cluster needs it.
func (f *feed) Nudge(ctx context.Context) {
	if f.inspected.Server.Name == "" { // a process that only waits for the stream never inspects the source
		ctx, cancel := context.WithTimeout(ctx, server.NudgeTimeout)
		defer cancel()
		f.inspected.Server, _ = f.client.Hello(ctx) // after an error, the next call asks again
	}
	if f.inspected.Server.Sharded {
		f.client.Nudge(ctx)
	}
}

// Oldest implements pipeline.OldestReader. It uses only the client's fixed fields, so it is safe beside the reader.
func (f *feed) Oldest(ctx context.Context) (checkpoint.Time, error) {
	oldest, err := f.client.OldestOplogEntry(ctx)
	return oldest, f.client.Classify(err)
}

// Scope implements pipeline.Resolver.
func (f *feed) Scope() pipeline.Namespace { return pipeline.Namespace(f.watched.Scope) }

// Origin implements pipeline.Resolver.
func (*feed) Origin(mark checkpoint.Checkpoint) (cluster, database string) {
	return history.Origin(mark)
}

// Counters implements pipeline.Counter.
func (f *feed) Counters() map[string]int64 {
	return map[string]int64{
		"late_lookups": f.stream.LateLookups.Load(), "duplicate_ids": f.duplicates.Count.Load(), "backlog_slices": f.stream.JoinedSlices.Load(),
	}
}

// The remaining methods, and those in chunks.go, implement pipeline.Copier.

func (f *feed) CopiesAtStart() bool { return f.start.copies }

func (f *feed) Now(ctx context.Context) (checkpoint.Checkpoint, error) { return f.history.Now(ctx) }

func (f *feed) Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (map[string]bson.Raw, int, error) {
	ns, err := f.watched.Resolve(collection)
	w := f.watched.Find(ns)
	if err != nil || w == nil {
		return nil, len(ids), err
	}
	found, n, err := f.copier.Find(ctx, f.snapshot(at), w, ids)
	return found, n, f.copyFault(ns, err)
}

func (f *feed) Beyond(ctx context.Context, collection string, cursor []byte, ids []bson.RawValue) ([]bool, error) {
	ns, err := f.watched.Resolve(collection)
	if err != nil {
		return nil, err
	}
	after, err := f.copier.AfterCursor(ctx, cmp.Or(f.watched.Find(ns), &watch.Collection{Namespace: ns}), cursor, ids)
	return after, f.copyFault(ns, err)
}

func (f *feed) snapshot(at checkpoint.Checkpoint) copier.Snapshot {
	return copier.Snapshot{Checkpoint: at, Sharded: f.inspected.Server.Sharded, ShardKeys: f.shardKeys, LateUntil: f.stream.LateUntil}
}

func (f *feed) copyFault(ns pipeline.Namespace, err error) error {
	if err == nil || errors.Is(err, pipeline.ErrNoSnapshot) {
		return err
	}
	return f.client.Classify(fmt.Errorf("read the documents of %s: %w", ns, err))
}
