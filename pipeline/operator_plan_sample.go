package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A target's sample has about sampleDocuments, from its sampleCollections largest collections. No further collection is read
// once the sample has sampleBytes.
const (
	sampleDocuments   = 1000
	sampleCollections = 50
	sampleBytes       = 16 << 20
)

// describeCopy sets the target's Copy. It returns the fault of a sampled document that would halt the stream, if there is one.
func (p *streamPlanner) describeCopy(ctx context.Context, start *dryStart, t *plan.Target, w *plan.Walk, target *TargetPlan) (*recovery.Fault, error) {
	s := p.stream
	ctx, cancel := context.WithTimeout(ctx, 2*checkerTimeout)
	defer cancel()
	sizes, err := s.copier.Collections(ctx, s.needs[t.Name])
	if err != nil {
		return nil, sourceFault(err)
	}
	maps.DeleteFunc(sizes, func(name string, _ int64) bool { return !w.Covers(t, name) || start.next.Omits(w, name) })
	copying := &CopyPlan{
		Collections: append([]string{}, slices.Sorted(maps.Keys(sizes))...), Origins: w.Origins,
		Documents: start.next.Estimate(w, t, sizes), Replays: s.replays, Resumes: w.Begun, Done: w.Done,
	}
	target.Copy = copying
	sampler, samples := s.feed.(Sampler)
	planner, plans := p.sink.real.(WalkPlanner)
	if !samples || !plans {
		return nil, nil
	}
	events, whole, err := takeSample(ctx, sampler, start, sizes, copying.Documents)
	if err != nil {
		return nil, sourceFault(err)
	}
	found, err := planner.PlanWalk(ctx, s.name, publicWalk(w), events)
	switch {
	case errors.Is(err, ErrNotPlanned):
		target.Notes = append(target.Notes, "It has no sample, because a plan runs no projector.")
		return nil, nil
	case err != nil && p.stopFor(err) == nil:
		return nil, sinkFault(err)
	case err != nil:
		return p.stopFor(err), nil
	}
	target.Notes = append(target.Notes, found.Notes...)
	sample := &Sample{Size: int64(len(events)), Exact: whole, Effect: found.Effect, Parks: s.parks()}
	copying.Sample = sample
	if !whole && sample.Size > 0 && copying.Documents > sample.Size {
		sample.scale(float64(copying.Documents) / float64(sample.Size))
	}
	if w.Mode == plan.Repair { // it also removes the rows that no document has
		p.addRowsWithoutDocument(t, sample, found)
	}
	if found.Rejection == nil {
		return nil, nil
	}
	fault := s.commands().inFault(recovery.Classify(found.Rejection, recovery.BadEvent))
	sample.Rejection = fault.Err.Error()
	if sample.Parks {
		return nil, nil
	}
	return fault, nil
}

// takeSample gives each collection a share of the sample that follows its size. total is the sum of the sizes.
func takeSample(ctx context.Context, sampler Sampler, start *dryStart, sizes map[string]int64, total int64) (events []Event, whole bool, err error) {
	names := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b)) })
	whole = true
	var size int
	for i, name := range names {
		if i == sampleCollections || size >= sampleBytes {
			return events, false, nil
		}
		limit := sampleDocuments
		if total > sampleDocuments {
			limit = int(max(1, sampleDocuments*sizes[name]/total))
		}
		part, isAll, err := sampler.Sample(ctx, start.mark, name, limit)
		if err != nil {
			return nil, false, err
		}
		for i := range part {
			size += len(part[i].Document)
		}
		events, whole = append(events, part...), whole && isAll
	}
	return events, whole, nil
}

func (e *Effect) scale(factor float64) {
	scaled := func(n int64) int64 { return int64(math.Round(float64(n) * factor)) }
	for _, count := range []*int64{&e.Added, &e.Changed, &e.Unchanged, &e.Removed, &e.Omitted, &e.Rejected} {
		*count = scaled(*count)
	}
	for name, n := range e.Output {
		e.Output[name] = scaled(n)
	}
}

// addRowsWithoutDocument adds to Removed the rows that the source has no document for. A partial sample can only estimate
// those, as the difference of two large numbers. So it is used only if the target's collections have changed.
func (p *streamPlanner) addRowsWithoutDocument(t *plan.Target, sample *Sample, found WalkPlan) {
	withRows := func(e Effect) int64 { return e.Changed + e.Unchanged + e.Removed }
	switch {
	case sample.Exact:
		sample.Removed += found.Unsampled
	case p.sink.stored.Targets[t.Name].Source.String() != p.stream.sourceOf(t).String():
		sample.Removed += max(0, found.Unsampled+withRows(found.Effect)-withRows(sample.Effect))
	}
}
