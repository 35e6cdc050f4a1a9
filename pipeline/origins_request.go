package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// OnlyOrigins limits Verify, Repair and Rebuild to the documents with these origins, such as those of one tenant. They
// then leave alone the targets that have no origins. Such a rebuild does not switch a target to a new mapping. The other
// functions ignore this option.
func OnlyOrigins(origins ...string) Option {
	return func(s *runconfig.Settings[Status]) { s.Origins = distinct(origins) }
}

// chooseByOrigin returns those of the targets that a request for the origins of OnlyOrigins is about, or all of them
// without that option. It rejects an origin that no collection, no row and no name in the configuration has, since that is
// probably misspelled. collections returns the collections of the source that have one of those origins in a target.
func (s *stream) chooseByOrigin(ctx context.Context, targets plan.Targets, collections func(*plan.Target) ([]string, error)) (chosen plan.Targets, err error) {
	wanted := s.settings.Origins
	if len(wanted) == 0 {
		return targets, nil
	}
	if !slices.ContainsFunc(targets, hasOrigins) {
		return nil, s.unknownOrigin(errors.New("no table of those that were asked for has an origin column"))
	}
	found := map[string]bool{}
	for _, t := range targets.Where(hasOrigins) {
		known, err := s.storedOrigins(ctx, t.Name)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.name, err)
		}
		existing, err := collections(t)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.name, err)
		}
		for _, name := range slices.Concat(existing, t.Origins.Names()) {
			known = append(known, t.Origins.Of(name))
		}
		known = slices.DeleteFunc(known, func(origin string) bool { return !slices.Contains(wanted, origin) })
		for _, origin := range known {
			found[origin] = true
		}
		if len(known) > 0 {
			chosen = append(chosen, t)
		}
	}
	for _, origin := range wanted {
		if !found[origin] {
			return nil, s.unknownOrigin(fmt.Errorf("no collection and no row has the origin %q", origin))
		}
	}
	return chosen, nil
}

func (s *stream) unknownOrigin(err error) error {
	return fmt.Errorf("stream %s: %w", s.name, &recovery.Fault{Cause: recovery.Misconfigured, Err: err,
		Remedy: "Nothing was done. Spell an origin as the table's origin column holds it"})
}

// chooseFromSource is chooseByOrigin for a source that can list its collections.
func (s *stream) chooseFromSource(ctx context.Context, targets plan.Targets) (plan.Targets, error) {
	return s.chooseByOrigin(ctx, targets, func(t *plan.Target) ([]string, error) {
		return s.collectionsWithOrigins(ctx, t, s.settings.Origins)
	})
}

// repairsBarrier reports whether this process's request is a rebuild of every origin that a drop or a rename affects in
// the target. The event may be nil.
func (s *stream) repairsBarrier(t *plan.Target, e *Event) bool {
	r := s.request
	return e != nil && !s.replays && r.Kind == plan.KindRebuild && r.Includes(t) && hasOrigins(t) &&
		!slices.ContainsFunc(originsOfBarrier(t, e), func(origin string) bool { return !slices.Contains(r.Origins, origin) })
}

// withOrigins returns those of the partitions that fill one of the targets under the origins of OnlyOrigins, or all of them
// without that option.
func (g *partitionGroup) withOrigins(partitions []Partition, targets plan.Targets) []Partition {
	return slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool {
		return len(g.whole.settings.Origins) > 0 && len(g.rebuiltFrom(p, targets)) == 0
	})
}

// rebuiltFrom returns those of the targets that a rebuild fills again from the partition.
func (g *partitionGroup) rebuiltFrom(p Partition, targets plan.Targets) plan.Targets {
	wanted := g.whole.settings.Origins
	return targets.Selecting(p.Collection).Where(func(t *plan.Target) bool {
		return len(wanted) == 0 || slices.Contains(wanted, t.Origins.Of(p.Collection))
	})
}

// prepareOrigins returns those of the targets that a rebuild from the partitions is about. It removes the rows of the origins
// that have no partition, which is all that their rebuild has to do.
func (g *partitionGroup) prepareOrigins(ctx context.Context, targets plan.Targets) (plan.Targets, error) {
	if !slices.ContainsFunc(targets, hasOrigins) && len(g.whole.settings.Origins) == 0 {
		return targets, nil
	}
	partitions, err := g.list(ctx)
	if err != nil {
		return nil, err
	}
	if err := g.checkOrigins(partitions); err != nil {
		return nil, fmt.Errorf("stream %s: %w", g.whole.name, err)
	}
	chosen, err := g.whole.chooseByOrigin(ctx, targets, func(*plan.Target) ([]string, error) { return collectionsOf(partitions), nil })
	if err != nil {
		return nil, err
	}
	return chosen, g.removeOriginsWithoutPartition(ctx, partitions, chosen)
}

// removeOriginsWithoutPartition removes the rows of those origins of OnlyOrigins that no partition fills. Only the holder
// of a lease may write, so the stream of one of the target's other partitions does it.
func (g *partitionGroup) removeOriginsWithoutPartition(ctx context.Context, partitions []Partition, targets plan.Targets) error {
	for _, t := range targets {
		unfilled := slices.DeleteFunc(slices.Clone(g.whole.settings.Origins), func(origin string) bool {
			return slices.ContainsFunc(partitions, func(p Partition) bool { return t.Origins.Of(p.Collection) == origin })
		})
		if len(unfilled) == 0 {
			continue
		}
		other := slices.IndexFunc(partitions, func(p Partition) bool { return t.Selects(p.Collection) })
		if other < 0 {
			return notRebuilt(g.whole.name, fmt.Errorf("no topic fills %s, so no stream can remove its rows; delete them with SQL", t.Name))
		}
		s, err := g.newStream(partitions[other])
		if err != nil {
			return err
		}
		request := plan.NewRequest(plan.KindRebuild, plan.Targets{t}).Limit(unfilled)
		if err := (&streamRunner{stream: s}).runRequest(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

// checkOrigins returns a fault if the collections of two partitions have the same origin.
func (g *partitionGroup) checkOrigins(partitions []Partition) error {
	for _, t := range g.whole.targets.Where(hasOrigins) {
		if _, err := t.Origins.Owners(t.Name, collectionsOf(partitions)); err != nil {
			return err
		}
	}
	return nil
}

// checkOriginsAtStart is checkOrigins for the partitions that exist. If those cannot be listed now, or appear later, the
// sink's Reserver refuses the second of the two.
func (g *partitionGroup) checkOriginsAtStart(ctx context.Context) error {
	if !slices.ContainsFunc(g.whole.targets, mayRepeatOrigins) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	partitions, _ := g.list(ctx)
	return g.checkOrigins(partitions)
}

func collectionsOf(partitions []Partition) (collections []string) {
	for _, p := range partitions {
		collections = append(collections, p.Collection)
	}
	return collections
}
