package pipeline

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/internal/origins"
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// The files origins*.go serve the targets that keep many collections apart by their origin. Whatever happens to one
// collection as a whole, be it a drop, a rename or an edit of the configuration, is made up for by a repair of its
// origin. This file finds the collections and origins that such a repair is about.

// originRulesOf returns the rules of a target's needs, or nil if the target has no origins.
func originRulesOf(target string, needs []Need) (*origins.Rules, error) {
	if !slices.ContainsFunc(needs, func(n Need) bool { return n.Origins }) {
		return nil, nil
	}
	var names []string
	var patterns []*regexp.Regexp
	for _, need := range needs {
		switch {
		case !need.Origins || need.Target == "" || need.Refill != RefillCompare || need.NoCopy || len(need.Except) > 0:
			return nil, fmt.Errorf("%s has origins, so each of its needs must have Origins, a Target and RefillCompare, and neither NoCopy nor Except", target)
		case need.isPattern():
			patterns = append(patterns, need.Pattern)
		default:
			names = append(names, need.Collection)
		}
	}
	return origins.New(names, patterns), nil
}

func hasOrigins(t *plan.Target) bool { return t.Origins != nil }

func mayRepeatOrigins(t *plan.Target) bool { return hasOrigins(t) && !t.Origins.Unique() }

// checkOriginsArePossible rejects a source or a sink that lacks what a target with origins needs.
func (s *stream) checkOriginsArePossible() error {
	_, lists := s.copier.(CollectionLister)
	_, keeps := s.sink.(OriginKeeper)
	if slices.ContainsFunc(s.targets, hasOrigins) && (!keeps || (!lists && !s.replays)) {
		return errors.New("a target has origins, so the sink must be an OriginKeeper, and the source a CollectionLister or a Replayer")
	}
	return nil
}

// listCollections is CollectionLister.ListCollections. A log lists none.
func (s *stream) listCollections(ctx context.Context, names []string) ([]string, error) {
	lister, ok := s.copier.(CollectionLister)
	if !ok {
		return nil, nil
	}
	existing, err := lister.ListCollections(ctx, names)
	if err != nil {
		return nil, sourceFault(err)
	}
	return existing, nil
}

// collectionsWithOrigins returns the collections that exist and have one of these origins, which must be sorted.
func (s *stream) collectionsWithOrigins(ctx context.Context, t *plan.Target, wanted []string) ([]string, error) {
	var candidates []string
	if t.Origins.Unique() {
		candidates = t.Origins.Collections(wanted)
		if len(candidates) == 0 {
			return nil, nil
		}
	}
	existing, err := s.listCollections(ctx, candidates)
	return slices.DeleteFunc(existing, func(name string) bool {
		_, found := slices.BinarySearch(wanted, t.Origins.Of(name))
		return !found
	}), err
}

// storedOrigins returns the origins of which a target has any document.
func (s *stream) storedOrigins(ctx context.Context, target string) ([]string, error) {
	keeper, ok := s.sink.(OriginKeeper)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return keeper.Origins(ctx, target)
}

// repairReselected plans a repair of the origins that a change of the configuration has added, removed or given to other
// collections.
func (s *stream) repairReselected(ctx context.Context, p *plan.Plan, verdicts []reconcile.Verdict) error {
	for _, v := range verdicts {
		if v.Action != reconcile.RepairOrigins {
			continue
		}
		changed, err := s.changedOrigins(ctx, v)
		if err != nil {
			return err
		}
		s.repairOrigins(p, s.targets.Find(v.Target), changed, "other collections are selected")
	}
	return nil
}

func (s *stream) changedOrigins(ctx context.Context, v reconcile.Verdict) (_ []string, err error) {
	var existing, stored []string
	if v.Reselection.NeedsListing() {
		existing, err = s.listCollections(ctx, nil)
	}
	if err == nil && v.Reselection.NeedsStored() {
		stored, err = s.storedOrigins(ctx, v.Target)
	}
	if err != nil {
		return nil, err
	}
	for i, name := range existing {
		existing[i] = s.qualify(name)
	}
	return v.Reselection.Origins(existing, stored), nil
}

// repairOrigins plans a repair of the origins, if there are any, and logs why.
func (s *stream) repairOrigins(p *plan.Plan, t *plan.Target, changed []string, why string) {
	if len(changed) > 0 {
		s.log.Info("repairing some origins", "target", t.Name, "origins", namelist.Join(changed), "why", why)
		p.RepairOrigins(t, changed)
	}
}

// originsOfBarrier returns the origins whose documents a drop or a rename takes away or brings.
func originsOfBarrier(t *plan.Target, e *Event) (changed []string) {
	from, to := e.Names()
	if e.Op != OpDropDatabase {
		changed = append(changed, t.Origins.Of(from))
	}
	if e.Op == OpRename {
		changed = append(changed, t.Origins.Of(to))
	}
	return slices.DeleteFunc(distinct(changed), func(origin string) bool { return origin == "" })
}

// originSource describes a target with origins for a Reservation.
func (s *stream) originSource(t *plan.Target) OriginSource {
	selection := s.selectionOf(t)
	return OriginSource{Selection: selection.String(), OriginOf: func(ns Namespace) string {
		if name := s.nameOf(ns); name != "" {
			return t.Origins.Of(name)
		}
		return ""
	}}
}

// selectionOf returns the names and the patterns of a target with origins. The patterns keep their order, since the first
// that matches gives the origin.
func (s *stream) selectionOf(t *plan.Target) (source reconcile.Source) {
	for _, need := range s.needs[t.Name] {
		if need.isPattern() {
			source.Patterns = append(source.Patterns, reconcile.Pattern{Database: s.scope().Database, Match: need.Pattern.String()})
		} else {
			source.Names = append(source.Names, s.qualify(need.Collection))
		}
	}
	source.Names = distinct(source.Names)
	return source
}

// rebuildOriginCommand returns the command that rebuilds one origin in all of the stream's targets.
func (s *stream) rebuildOriginCommand(origin string) string {
	if !s.settings.FromFile {
		return fmt.Sprintf("pipeline.Rebuild with pipeline.OnlyOrigins(%q)", origin)
	}
	return strings.TrimSuffix(s.rebuildCommand(nil), "`") + " --origin " + shell.Quote(origin) + "`"
}
