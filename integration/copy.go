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

// chunksPerFault is what a fault takes of a copy: one that commits, and the one that it strikes in.
const chunksPerFault = 2

// tap is where a recorder stands: at one collection, within one of the sink's targets.
type tap struct {
	target, collection string
	// named says that the recorder must ask for the target.
	named, noCopy bool
}

// taps returns one for each collection. Under a copy the targets get different changes, at different
// times, so there is then one for each collection of each target.
func (s *Scenario) taps() (taps []tap) {
	if !s.Copy {
		for _, collection := range s.collections() {
			taps = append(taps, tap{collection: collection, noCopy: true})
		}
		return taps
	}
	needs := postgres.New(nil, s.Projectors...).Needs()
	for _, need := range needs {
		unnamed := postgres.New(nil, postgres.Project[bson.Raw](need.Collection, nil)).Needs()[0].Target
		t := tap{target: unnamed, collection: need.Collection}
		if need.Target != unnamed && need.Refill != pipeline.RefillCompare { // nothing can join a Mirror's target
			t.target, t.named = need.Target, true
		}
		t.noCopy = slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Target == t.target && n.NoCopy })
		if !slices.Contains(taps, t) {
			taps = append(taps, t)
		}
	}
	return taps
}

// initialCopy is what a trial knows of its stream's copy. Without one it is the zero value.
type initialCopy struct {
	// existing lists the documents that Setup has left, for each tap that is to get them.
	existing []document
	// chunk is the number of documents that the copy may read in half a second, or 0 for any.
	chunk int
	// end is a time by which the copy had ended, and 0 until one is known.
	end atomic.Uint64
}

// planCopy sizes the chunks so that the copy lasts about as long as the faults.
func (tr *trial) planCopy(ctx context.Context, faults int) error {
	for _, t := range tr.taps() {
		if t.noCopy {
			continue
		}
		documents, err := readDocuments(ctx, tr.databases.MongoDB.Collection(t.collection), bson.M{})
		if err != nil {
			return fmt.Errorf("list the documents of %s: %w", t.collection, err)
		}
		for key := range documents {
			tr.copy.existing = append(tr.copy.existing, document{t.target, t.collection, key})
		}
	}
	if len(tr.copy.existing) == 0 {
		return errors.New("the Scenario has Copy, but its Setup wrote no document that a projector would be given")
	}
	slices.SortFunc(tr.copy.existing, document.compare)
	tr.copy.chunk = max(1, len(tr.copy.existing)/(chunksPerFault*(faults+1)))
	return nil
}

// watchCopy returns when the copy or ctx has ended.
func (tr *trial) watchCopy(ctx context.Context) {
	until(ctx, func() bool {
		status, err := tr.status(ctx)
		if err == nil && len(status.Walks) == 0 {
			tr.copy.end.Store(uint64(status.Mark.Through))
		}
		return !tr.copying()
	})
}

// copying is for any goroutine.
func (tr *trial) copying() bool { return tr.Copy && tr.copy.end.Load() == 0 }

// finishCopy lifts the copy's rate limit, at which it might never overtake the workload's inserts.
func (tr *trial) finishCopy(ctx context.Context, lanes int) error {
	if !tr.copying() {
		return nil
	}
	tr.stopContenders()
	tr.copy.chunk = 0
	if err := tr.startContenders(ctx, lanes); err != nil {
		return err
	}
	return tr.await(ctx, "the copy to end", func() bool { return !tr.copying() })
}

// owedUnderCopy returns what the taps should have got, given the source's changes and the copies that they did get.
func (tr *trial) owedUnderCopy(ctx context.Context, source, got []change) ([]change, error) {
	var all []change
	taps := tr.taps()
	for _, c := range source {
		for _, t := range taps {
			c.target = t.target
			if t.collection == c.collection {
				all = append(all, c)
			}
		}
	}
	copies := func(d document) bool {
		return slices.ContainsFunc(taps, func(t tap) bool { return t.target == d.target && !t.noCopy })
	}
	want, err := owed(tr.copy.existing, all, got, copies, checkpoint.Time(tr.copy.end.Load()))
	if err == nil {
		err = tr.checkSnapshots(ctx)
	}
	return want, err
}
