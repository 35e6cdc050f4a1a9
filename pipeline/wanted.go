package pipeline

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file puts a process and a ledger into the terms in which package reconcile compares them.

// scope returns where the source looks names up.
func (s *stream) scope() Namespace {
	if resolver, ok := s.feed.(Resolver); ok {
		return resolver.Scope()
	}
	return Namespace{}
}

// qualify turns a collection's name, as a Need spells it, into DATABASE.COLLECTION.
func (s *stream) qualify(name string) string {
	if database := s.scope().Database; database != "" {
		return database + "." + name
	}
	return name
}

func (s *stream) namespaceOf(name string) Namespace {
	database, collection, qualified := strings.Cut(s.qualify(name), ".")
	if !qualified {
		return Namespace{Collection: name}
	}
	return Namespace{Database: database, Collection: collection}
}

// nameOf returns what a Need would call a collection, or "" if the source cannot read it.
func (s *stream) nameOf(ns Namespace) string {
	switch scope := s.scope(); {
	case scope.Database == "":
		return ns.String()
	case scope.Database != ns.Database, scope.Collection != "" && scope.Collection != ns.Collection:
		return ""
	}
	return ns.Collection
}

// respell gives an event that was stored its collection's name as this process spells it.
func (s *stream) respell(e *Event) {
	if _, resolves := s.feed.(Resolver); resolves && !s.targets.replay() && e.Namespace.Database != "" {
		e.Match = s.nameOf(e.Namespace)
	}
}

// sourceOf returns the collections that a target reads.
func (s *stream) sourceOf(t *target) (source reconcile.Source) {
	if t.replays {
		return reconcile.Source{Names: []string{s.qualify(s.partition.Collection)}}
	}
	scope := s.scope()
	for _, need := range t.needs {
		switch {
		case !need.isPattern():
			if !need.Excludes(s.namespaceOf(need.Collection), need.Collection) {
				source.Names = append(source.Names, s.qualify(need.Collection))
			}
		case scope.Collection != "" && need.Selects(scope.Collection) && !need.Excludes(scope, scope.Collection):
			source.Names = append(source.Names, scope.String())
		default:
			pattern := reconcile.Pattern{Database: scope.Database, Match: need.Pattern.String()}
			for _, except := range need.Except {
				pattern.Except = append(pattern.Except, except.String())
			}
			pattern.Except = distinct(pattern.Except)
			pattern.Without = s.exclusionsOf([]Need{need}, false)
			source.Patterns = append(source.Patterns, pattern)
		}
	}
	source.Names = distinct(source.Names)
	slices.SortStableFunc(source.Patterns, func(a, b reconcile.Pattern) int { return strings.Compare(a.Match, b.Match) })
	return source
}

// exclusionsOf returns the exclusions of fields, or else those of whole collections, in an order that does not depend
// on the configuration's.
func (s *stream) exclusionsOf(needs []Need, ofFields bool) (excluded []reconcile.Exclusion) {
	byKey := map[string]reconcile.Exclusion{}
	for _, need := range needs {
		for _, e := range need.Exclusions {
			if (len(e.Paths) > 0) != ofFields {
				continue
			}
			own := reconcile.Exclusion{Collection: e.Collection}
			if e.Pattern != nil {
				own = reconcile.Exclusion{Pattern: e.Pattern.String(), Qualified: s.scope().Database == ""}
			}
			key := own.Collection + "\x00" + own.Pattern
			own.Paths = distinct(slices.Concat(byKey[key].Paths, e.Paths))
			byKey[key] = own
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		excluded = append(excluded, byKey[key])
	}
	return excluded
}

// process returns what this process wants. Own is the request that it was started for, if that is due: only the
// operator's own process overrules a policy, since a posted request may be older than it looks.
func (s *stream) process(own *request, fresh bool) reconcile.Process {
	process := reconcile.Process{
		Database: s.scope().Database, Command: s.request != nil, RebuildsOnChange: s.Policy.OnMappingChange == recovery.Rebuild,
		Copies: s.documents != nil, CopiesAtStart: fresh && s.documents != nil && s.documents.CopiesAtStart(),
	}
	for _, t := range s.targets {
		var excluded []reconcile.Exclusion
		if t.perCollection() { // a named target's masks are part of its mapping
			excluded = s.exclusionsOf(t.needs, true)
		}
		process.Targets = append(process.Targets, reconcile.Target{
			Name: t.name, Design: t.design, Source: s.sourceOf(t), Excluded: excluded,
			PerCollection: t.perCollection(), NoCopy: t.noCopy, Publishes: t.publishes(),
			Rebuilder: s.rebuilderOf(t), KeepsDeleted: t.refill == RefillRepeat && !t.replays,
			Overruled: own != nil && own.rebuilds(t),
		})
	}
	return process
}

func (s *stream) rebuilderOf(t *target) reconcile.Rebuilder {
	switch {
	case s.canRebuildAlone(targets{t}) == nil:
		return reconcile.Stream
	case s.canRebuild(targets{t}) == nil:
		return reconcile.Operator
	}
	return reconcile.Nobody
}

// factsOf returns what a record says of the targets.
func (s *stream) factsOf(record Record) reconcile.Ledger {
	p, mark := planOf(record.Ledger), record.Ledger.Mark()
	facts := reconcile.Ledger{
		Targets: p.Targets, Resolved: p.Format >= 2 && len(p.Targets) > 0, Database: p.Database,
		Unfinished: map[string]bool{}, Parked: record.Parked > 0, Time: mark.Time,
	}
	if resolver, ok := s.feed.(Resolver); ok && !facts.Resolved && len(record.Ledger) > 0 {
		_, facts.Database = resolver.Origin(mark)
	}
	for _, w := range p.Walks {
		if w.Stale || w.Rebuild {
			facts.Unfinished[w.Target] = true
		}
	}
	return facts
}

// compareWith decides about a record without asking any server. With asWriter it heeds what this process first
// saw of the stream, and may then only be called from the goroutine that runs it.
func (s *stream) compareWith(record Record, own *request, asWriter bool) reconcile.Decision {
	process := s.process(own, false)
	if asWriter {
		process.FirstSeen = s.firstSeen()
	}
	return reconcile.Decide(s.factsOf(record), process)
}

func (s *stream) firstSeen() map[string]reconcile.Filled {
	if s.firstPlan == nil {
		return nil
	}
	return s.firstPlan.Targets
}

// listIfNeeded returns the collections that the patterns select, if the decision depends on them.
func (s *stream) listIfNeeded(ctx context.Context, facts reconcile.Ledger, process reconcile.Process) (names []string, err error) {
	patterns := s.targets.find(patternTarget)
	if patterns == nil || s.documents == nil || !reconcile.NeedsListing(facts, process) {
		return nil, nil
	}
	collections, err := s.documents.Collections(ctx, patterns.needs)
	if err != nil {
		return nil, sourceFault(err)
	}
	for name := range collections {
		names = append(names, s.qualify(name))
	}
	return names, nil
}
