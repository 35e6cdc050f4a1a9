package sim

import (
	"context"
	"maps"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// contents is what the sink of a World with files holds. Its maps are replaced and never changed.
type contents struct {
	// cells holds each row of the table, and the last record of each key in the topics.
	cells map[location]cell
	// met holds what the walks that compare have met, by target.
	met map[seenKey]bool
	// truncations counts how often somebody has emptied the table.
	truncations int
	// writer is the File of the last process that has written the ledger. Only the checks read it.
	writer *File
}

// location is a row, which has no collection, or a key in a collection's topic.
type location id

type seenKey struct {
	walk string
	location
}

type cell struct {
	version *entry
	// mapping says how it was written.
	mapping string
	// excused says that a gap has said that its delete may be missing.
	excused bool
}

// wanted returns where a File puts a document and how, by target.
func (f *File) wanted(d id) map[string]placement {
	all := map[string]placement{}
	if d.collection == f.From {
		all[tableTarget] = placement{location{key: d.key}, f.TableMapping}
	}
	if target := f.topicTarget(d.collection); target != "" {
		all[target] = placement{location(d), f.TopicMapping + "/" + strconv.FormatBool(d.collection == f.WithExcludedField)}
	}
	return all
}

type placement struct {
	location
	mapping string
}

// Truncate empties the table behind the stream's back.
func (w *World) Truncate() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note("the table is truncated")
	w.db.save()
	c := &w.db.contents
	c.cells, c.truncations = cloneMap(c.cells), c.truncations+1
	maps.DeleteFunc(c.cells, func(p location, _ cell) bool { return p.collection == "" })
}

// fileSink is the sink of a World with files.
type fileSink struct{ targetSink }

var _ pipeline.Inspector = fileSink{}

func (s fileSink) Needs() []pipeline.Need { return s.p.file.needs() }

func (s fileSink) Fit(ctx context.Context, target string, _ bool) (shape pipeline.Shape, err error) {
	err = s.p.call(ctx, Call{Op: Fit}, func(Behavior) error {
		for p := range s.p.w.db.contents.cells {
			shape.Occupied = shape.Occupied || (target == tableTarget && p.collection == "")
		}
		return nil
	})
	return shape, err
}

func (s fileSink) Inspect(ctx context.Context, _ string, stored map[string]string) (map[string]pipeline.Destination, error) {
	var table pipeline.Destination
	err := s.p.call(ctx, Call{Op: Look}, func(Behavior) error {
		table.Description = strconv.Itoa(s.p.w.db.contents.truncations)
		return nil
	})
	if was, known := stored[tableTarget]; known && was != table.Description {
		table.Damage = "the table was truncated"
	}
	return map[string]pipeline.Destination{tableTarget: table}, err
}

// fileAttempt is an attempt in a World with files.
type fileAttempt struct {
	*attempt
	writes []func(*contents)
}

var _ interface {
	pipeline.Walker
	pipeline.TargetReader
} = (*fileAttempt)(nil)

// write queues a change that is made on commit.
func (a *fileAttempt) write(ctx context.Context, change func(*contents)) error {
	return a.p.call(ctx, Call{Op: Walk, Lane: a.lane}, func(Behavior) error {
		if a.tx.ended {
			return errEnded
		}
		a.writes = append(a.writes, change)
		return nil
	})
}

func documentOf(e *pipeline.Event) id { return id{e.Namespace.Collection, e.Key} }

func (a *fileAttempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.write(ctx, func(c *contents) {
		for i := range events {
			e := &events[i]
			for target, to := range a.p.file.wanted(documentOf(e)) {
				if e.For(target) {
					c.apply(e, a.p.w.log.entryOf(e), to)
				}
			}
		}
	})
}

func (c *contents) apply(e *pipeline.Event, version *entry, to placement) {
	switch {
	case verifies(e):
	case version.Delete:
		delete(c.cells, to.location)
	default:
		c.cells[to.location] = cell{version: version, mapping: to.mapping}
	}
	if e.Walk != nil {
		c.met[seenKey{e.Walk.Target, to.location}] = true
	}
}

func (a *fileAttempt) BeginWalk(ctx context.Context, walk pipeline.Walk) error {
	return a.write(ctx, func(c *contents) {
		maps.DeleteFunc(c.met, func(m seenKey, _ bool) bool { return m.walk == walk.Target })
	})
}

// ReadTarget counts the keys of collections that the walk does not cover as met, so that its sweep leaves them.
func (a *fileAttempt) ReadTarget(ctx context.Context, walk pipeline.Walk, coverage pipeline.Coverage) (pipeline.ReadTargetResult, error) {
	result := pipeline.ReadTargetFinished
	err := a.p.call(ctx, Call{Op: Walk, Lane: a.lane}, func(behavior Behavior) error {
		if a.tx.ended {
			return errEnded
		}
		if behavior.Unreadable {
			result = pipeline.ReadTargetFailed
		}
		a.writes = append(a.writes, func(c *contents) {
			for _, collection := range Collections {
				_, covered := coverage.Covers(pipeline.Namespace{Database: namespace.Database, Collection: collection})
				c.met[seenKey{walk.Target, location{collection: collection}}] = !covered || behavior.Unreadable
			}
		})
		return nil
	})
	return result, err
}

func (a *fileAttempt) Met(ctx context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	return a.write(ctx, func(c *contents) {
		for _, e := range events {
			c.met[seenKey{walk.Target, a.p.file.wanted(documentOf(e))[walk.Target].location}] = true
		}
	})
}

func (a *fileAttempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	return true, a.write(ctx, func(c *contents) {
		maps.DeleteFunc(c.cells, func(p location, _ cell) bool {
			own := (p.collection == "") == (walk.Target == tableTarget)
			spared := c.met[seenKey{walk.Target, p}] || (p.collection != "" && c.met[seenKey{walk.Target, location{collection: p.collection}}])
			return walk.Mode == pipeline.WalkRepair && own && !spared
		})
	})
}

func (a *fileAttempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	w := a.p.w
	return a.commit(ctx, func() {
		c := &w.db.contents
		c.cells, c.met, c.writer = cloneMap(c.cells), cloneMap(c.met), a.p.file
		for _, change := range a.writes {
			change(c)
		}
		w.storeWrites(a.tx, a.lane, lane, nil, nil)
	})
}
