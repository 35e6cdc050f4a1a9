package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// shortWindow is the least history that lets an outage at night wait for the morning.
const shortWindow = 24 * time.Hour

var _ pipeline.Checker = (*feed)(nil)

// Check implements pipeline.Checker.
func (f *feed) Check(ctx context.Context, c *pipeline.Checkup) {
	var err error
	f.server, err = f.describe(ctx)
	if c.Failed(f.classify(err)) {
		return
	}
	c.OK(fmt.Sprintf("MongoDB %d, %s", f.server.version, f.server.name))
	f.surveyed = true // what it would log becomes remarks
	c.Failed(f.classify(f.checkCollections(ctx, c)))
	var readable bool
	if c.Mark.Position.IsZero() {
		readable = !c.Failed(f.checkStart(ctx))
	} else {
		readable = !c.Failed(f.checkResume(ctx, c.Mark))
	}
	if f.caveat != "" {
		c.Warn(f.caveat, "See docs/sharding.md#removed-shards")
	}
	if readable {
		c.OK("the change stream can be read from where the stream goes on")
	}
	f.checkOplog(ctx, c, readable && !c.Mark.Position.IsZero())
}

func (f *feed) checkCollections(ctx context.Context, c *pipeline.Checkup) error {
	selected, err := f.selected(ctx)
	if optional(err) != nil {
		return err
	}
	listed := err == nil
	names := make([]pipeline.Namespace, len(selected))
	for i, w := range selected {
		names[i], c.Collections[w.match] = w.namespace, w.namespace
	}
	found, complete, err := f.listCollections(ctx, names)
	if err != nil {
		return err
	}
	if !listed || !complete {
		c.Warn("the user may not read the collections' options, so their images were not checked", "Grant it the role read on their database")
		return nil
	}
	for _, w := range selected {
		entry, exists := found[w.namespace]
		switch {
		case !exists: // Audit warns of it
		case c.Failed(entry.refusal(w.namespace)): // Audit finds only the first
		case entry.lacksImagesFor(w):
			c.Failed(&recovery.Fault{Cause: recovery.MissingImage, Remedy: "Run " + enableImages(w.namespace),
				Err: fmt.Errorf("%s keeps no images, so its first update will halt the stream", w.namespace)})
		}
	}
	return nil
}

// selected returns the named collections and, even with an error, those that it found the patterns to select.
func (f *feed) selected(ctx context.Context) (all []*watch, err error) {
	all = slices.Clone(f.watched.all)
	if len(f.watched.patterns) == 0 {
		return all, nil
	}
	databases, err := f.databases(ctx)
	if err != nil {
		return all, err
	}
	matched := map[string]*watch{}
	for _, database := range databases {
		listed, err := f.listNames(ctx, database)
		if err != nil {
			return all, err
		}
		for _, c := range listed {
			if w := f.watched.find(rawNamespace{[]byte(database), []byte(c.Name)}); w != nil && !w.named && c.Type == typeCollection {
				matched[w.match] = w
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(matched)) {
		all = append(all, matched[name])
	}
	return all, nil
}

func (f *feed) checkStart(ctx context.Context) error {
	start, err := f.Start(ctx)
	if err != nil || f.start.at.IsZero() {
		return err
	}
	if err = f.reaches(ctx, start.Time, false); code(err) == codeHistoryLost {
		return &recovery.Fault{Cause: recovery.HistoryLost, Remedy: "Start from a later time, or with a copy",
			Err: fmt.Errorf("the oplog no longer reaches the start, %s", clock(start.Time))}
	}
	return f.classify(err)
}

func (f *feed) checkResume(ctx context.Context, mark checkpoint.Checkpoint) error {
	// A run confirms missing history with a linearizable read, which writes to the oplog.
	f.suspect = true
	facts, err := f.Inspect(ctx, mark)
	if err == nil {
		_, err = recovery.Resume(mark, facts)
	}
	if err == nil {
		err = f.reaches(ctx, mark.Time, f.plan.v2)
	}
	return f.classify(err)
}

// checkOplog says how long the stream can be stopped. reached says that the oplog has the checkpoint.
func (f *feed) checkOplog(ctx context.Context, c *pipeline.Checkup, reached bool) {
	const enlarge = "Enlarge it with replSetResizeOplog, or give it minRetentionHours"
	if f.server.sharded {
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
	window := f.server.now.Wall().Sub(oldest.Wall())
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
	stats, err := run[struct {
		Size    float64 `bson:"size"`
		MaxSize float64 `bson:"maxSize"`
	}](ctx, f, "local", field("collStats", "oplog.rs"))
	return err == nil && stats.Size < stats.MaxSize/2 // it is cut in pieces, so a full one is not at its limit
}
