package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// shortWindow is the least history that allows an outage at night to wait until the morning.
const shortWindow = 24 * time.Hour

// Check implements pipeline.Checker.
func (f *feed) Check(ctx context.Context, c *pipeline.Checkup) {
	s, err := f.client.Describe(ctx)
	if c.Failed(f.client.Classify(err)) {
		return
	}
	c.OK(fmt.Sprintf("MongoDB %d, %s", s.Version, s.Name))
	f.warnedOfImages = true // checkCollections reports them instead
	c.Failed(f.client.Classify(f.checkCollections(ctx, c)))
	resumes := !c.Mark.Position.IsZero()
	if resumes {
		err = f.checkResume(ctx, c.Mark)
	} else {
		err = f.checkStart(ctx, s)
	}
	readable := !c.Failed(f.client.Classify(err))
	if f.inspected.Warning != "" {
		c.Warn(f.inspected.Warning, "See docs/sharding.md#removed-shards")
	}
	if readable {
		c.OK("the change stream can be read from where the stream goes on")
	}
	f.checkOplog(ctx, c, s, readable && resumes)
	f.checkSecondary(ctx, c, s)
}

// checkSecondary only warns, because the stream's changes need no secondary. checkStart reports what would fail a first start.
func (f *feed) checkSecondary(ctx context.Context, c *pipeline.Checkup, s server.Info) {
	if !f.copier.ReadsSecondary() || len(c.Collections) == 0 {
		return
	}
	first := c.Collections[slices.Min(slices.Collect(maps.Keys(c.Collections)))]
	if err := f.client.Classify(f.copier.ProbeSecondary(ctx, first, s.Now)); err != nil {
		fault := recovery.Classify(err, recovery.SourceFailed)
		c.Warn(fault.Err.Error(), fault.Remedy)
		return
	}
	c.OK("a secondary has caught up, and copies can read from it")
}

func (f *feed) checkCollections(ctx context.Context, c *pipeline.Checkup) (err error) {
	names := f.watched.Namespaces()
	var existing []pipeline.Namespace
	if len(f.watched.Patterns) > 0 {
		existing, err = f.client.ListNamespaces(ctx)
	}
	if errcode.IgnoreUnsupported(err) != nil {
		return err
	}
	listed := err == nil
	for _, ns := range existing {
		if w := f.watched.Find(ns); w != nil && !w.Named {
			names = append(names, ns)
		}
	}
	for _, ns := range names {
		c.Collections[f.watched.Find(ns).Name] = ns
	}
	found, complete, err := f.client.DescribeCollections(ctx, names)
	if err != nil {
		return err
	}
	if !listed || !complete {
		c.Warn("the user may not read the collections' options, so their images were not checked", "Grant it the role read on their database")
		return nil
	}
	for _, ns := range names {
		switch entry, exists := found[ns]; {
		case !exists: // Audit warns of it
		case entry.Type != server.TypeCollection: // Audit reports only the first such collection
			c.Failed(notWatchable(ns, entry.Type))
		case entry.LacksImages() && f.stream.Settings.NeedsPostImage(f.watched.Find(ns)):
			c.Failed(&recovery.Fault{Cause: recovery.MissingImage, Remedy: "Run " + server.EnableImages(ns),
				Err: fmt.Errorf("%s keeps no images, so its first update will halt the stream", ns)})
		}
	}
	return nil
}

func (f *feed) checkStart(ctx context.Context, s server.Info) error {
	start, err := f.Start(ctx)
	if err != nil || f.start.at.IsZero() {
		return err
	}
	err = f.client.CheckStart(ctx, s, start.Time, false)
	if errcode.Of(err) == errcode.HistoryLost {
		return &recovery.Fault{Cause: recovery.HistoryLost, Remedy: "Start from a later time, or with a copy",
			Err: fmt.Errorf("the oplog no longer reaches the start, %s", oplog.FormatTime(start.Time))}
	}
	return err
}

func (f *feed) checkResume(ctx context.Context, mark checkpoint.Checkpoint) error {
	// A run confirms missing history with a linearizable read, which writes to the oplog. A check must not write.
	f.history.HistoryMissing = true
	facts, err := f.Inspect(ctx, mark)
	if err == nil {
		_, err = recovery.Resume(mark, facts)
	}
	if err == nil {
		err = f.client.CheckStart(ctx, f.inspected.Server, mark.Time, f.inspected.V2)
	}
	return err
}

// checkOplog says how long the stream can be stopped. reached is true if the oplog has the checkpoint.
func (f *feed) checkOplog(ctx context.Context, c *pipeline.Checkup, s server.Info, reached bool) {
	const enlarge = "Enlarge it with replSetResizeOplog, or give it minRetentionHours"
	if s.Sharded {
		c.Warn("mongos does not show the shards' oplogs, so their window is not known", "Run rs.printReplicationInfo() on each shard; the shortest window counts")
		return
	}
	oldest, err := f.Oldest(ctx)
	if c.Failed(err) {
		return
	}
	if oldest == 0 {
		c.Warn("the oplog cannot be read, so its window is not known",
			"The stream does not need that. To see the window, grant the user the role read on local, or look in your host's console")
		return
	}
	window := s.Now.Wall().Sub(oldest.Wall())
	text := fmt.Sprintf("the oplog holds %s of history", window)
	headroom := max(0, c.Mark.Time.Wall().Sub(oldest.Wall()))
	if reached {
		text += fmt.Sprintf(", %s of it before the checkpoint", headroom)
	}
	switch {
	case f.oplogHasRoom(ctx):
		c.OK(text + ", and is not full yet")
	case reached && headroom < window/2:
		c.Warn(text, "Run the stream, or let it catch up, before the oplog overtakes it. "+enlarge)
	case window < shortWindow:
		c.Warn(text, "A stream that is stopped for longer must be rebuilt. "+enlarge)
	default:
		c.OK(text)
	}
}

// oplogHasRoom reports whether the window is known to be still growing.
func (f *feed) oplogHasRoom(ctx context.Context) bool {
	stats, err := server.Run[struct {
		Size    float64 `bson:"size"`
		MaxSize float64 `bson:"maxSize"`
	}](ctx, f.client, "local", bson.D{{Key: "collStats", Value: "oplog.rs"}})
	return err == nil && stats.Size < stats.MaxSize/2 // the server trims in large steps, so even a full oplog is below its limit
}
