package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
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

// recordedTargets returns one for each collection. Under a copy the targets get different changes, at different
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
