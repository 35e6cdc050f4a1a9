package integration

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// chunksPerFault is how many chunks of a copy each fault uses: one that commits, and one that the fault interrupts.
const chunksPerFault = 2

// recordedTarget is one collection within one of the sink's targets, for which changes are recorded.
type recordedTarget struct {
	target, collection string
	// named says that the recorder joins the target by its name.
	named, noCopy bool
}

// recordedTargets returns one entry for each collection. Under a copy the targets get different changes, at different
// times, so there is then one for each collection of each target.
func (s *Scenario) recordedTargets() (recordedTargets []recordedTarget) {
	if !s.Copy {
		for _, collection := range s.collections() {
			recordedTargets = append(recordedTargets, recordedTarget{collection: collection, noCopy: true})
		}
		return recordedTargets
	}
	needs := postgres.New(nil, s.Projectors...).Needs()
	for _, need := range needs {
		unnamed := postgres.New(nil, postgres.Project[bson.Raw](need.Collection, nil)).Needs()[0].Target
		t := recordedTarget{target: unnamed, collection: need.Collection}
		if need.Target != unnamed && need.Refill != pipeline.RefillCompare { // nothing can join a Mirror's target
			t.target, t.named = need.Target, true
		}
		t.noCopy = slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Target == t.target && n.NoCopy })
		if !slices.Contains(recordedTargets, t) {
			recordedTargets = append(recordedTargets, t)
		}
	}
	return recordedTargets
}

// initialCopy is what a run knows of its stream's copy. Without one it is the zero value.
type initialCopy struct {
	// existing lists the documents that Setup has left, once for each target that copies them.
	existing []document
	// chunk is the number of documents that the copy may read in half a second, or 0 for any.
	chunk int
	// end is a time by which the copy had ended, and 0 until one is known.
	end atomic.Uint64
}

// planCopy sizes the chunks so that the copy lasts about as long as the faults.
func (run *failoverRun) planCopy(ctx context.Context, faults int) error {
	for _, t := range run.scenario.recordedTargets() {
		if t.noCopy {
			continue
		}
		documents, err := readDocuments(ctx, run.databases.MongoDB.Collection(t.collection), bson.M{})
		if err != nil {
			return fmt.Errorf("list the documents of %s: %w", t.collection, err)
		}
		for key := range documents {
			run.copy.existing = append(run.copy.existing, document{t.target, t.collection, key})
		}
	}
	if len(run.copy.existing) == 0 {
		return errors.New("the Scenario has Copy, but its Setup wrote no document that a projector would be given")
	}
	slices.SortFunc(run.copy.existing, document.compare)
	run.copy.chunk = max(1, len(run.copy.existing)/(chunksPerFault*(faults+1)))
	return nil
}

// watchCopy returns when the copy or ctx has ended.
func (run *failoverRun) watchCopy(ctx context.Context) {
	until(ctx, func() bool {
		status, err := run.status(ctx)
		if err == nil && len(status.Walks) == 0 {
			run.copy.end.Store(uint64(status.Mark.Through))
		}
		return !run.copying()
	})
}

// copying reports whether the copy is still under way. Any goroutine may call it.
func (run *failoverRun) copying() bool { return run.scenario.Copy && run.copy.end.Load() == 0 }

// finishCopy lifts the copy's rate limit, at which it might never overtake the workload's inserts.
func (run *failoverRun) finishCopy(ctx context.Context, lanes int) error {
	if !run.copying() {
		return nil
	}
	run.stopRunners()
	run.copy.chunk = 0
	if err := run.startRunners(ctx, lanes); err != nil {
		return err
	}
	return run.await(ctx, "the copy to end", func() bool { return !run.copying() })
}

// expectedWithCopy returns what the targets should have received, given the source's changes and the copies that they received.
func (run *failoverRun) expectedWithCopy(ctx context.Context, source, got []change) ([]change, error) {
	var all []change
	targets := run.scenario.recordedTargets()
	for _, c := range source {
		for _, t := range targets {
			c.target = t.target
			if t.collection == c.collection {
				all = append(all, c)
			}
		}
	}
	copies := func(d document) bool {
		return slices.ContainsFunc(targets, func(t recordedTarget) bool { return t.target == d.target && !t.noCopy })
	}
	want, err := expectedChanges(run.copy.existing, all, got, copies, checkpoint.Time(run.copy.end.Load()))
	if err == nil {
		err = run.checkSnapshots(ctx)
	}
	return want, err
}

// snapshotGoneCodes are SnapshotTooOld and SnapshotUnavailable. MongoDB keeps snapshots for five minutes.
var snapshotGoneCodes = []int{239, 246}

// readDocuments returns a checksum of each document that matches, by its key. more adds fields to the find command.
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
