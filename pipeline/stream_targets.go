package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file turns a sink's needs into targets, resolves the names of their collections, and describes the process
// and the ledger in the form in which package reconcile compares them.

// targetsOf groups needs into targets. It returns the targets, and the needs of each by its name.
func targetsOf(needs []Need) (plan.Targets, map[string][]Need, error) {
	// A collection that a need names is its own target, so the patterns must not select it too.
	var named []*regexp.Regexp
	for _, need := range needs {
		if need.Target == "" && !need.isPattern() && slices.ContainsFunc(needs, Need.isPattern) {
			named = append(named, regexp.MustCompile("^"+regexp.QuoteMeta(strings.ToValidUTF8(need.Collection, "\uFFFD"))+"$"))
		}
	}
	byTarget := map[string][]Need{}
	for _, need := range needs {
		name := cmp.Or(need.Target, need.Collection)
		if need.Target == "" && need.isPattern() {
			name, need.Except = reconcile.PatternTarget, slices.Concat(need.Except, named)
		}
		byTarget[name] = append(byTarget[name], need)
	}
	var targets plan.Targets
	for _, name := range slices.Sorted(maps.Keys(byTarget)) {
		t, err := newTarget(name, byTarget[name])
		if err != nil {
			return nil, nil, err
		}
		targets = append(targets, t)
	}
	return targets, byTarget, nil
}

func newTarget(name string, needs []Need) (*plan.Target, error) {
	first := needs[0]
	t := &plan.Target{Name: name, Mapping: reconcile.MappingVersion{Mapping: first.Mapping, Version: first.Version}, Refill: plan.Refill(first.Refill), NoCopy: true}
	t.Selects = func(collection string) bool {
		return slices.ContainsFunc(needs, func(n Need) bool { return n.Selects(collection) })
	}
	t.Swaps, t.KeepsPast, t.HistoryOf = first.Swaps, first.KeepsPast, first.HistoryOf
	t.FirstCopy = first.FirstCopy
	rules, err := originRulesOf(name, needs)
	if err != nil {
		return nil, err
	}
	if rules != nil {
		t.Origins, t.Selects = rules, rules.Selects
	}
	if rules == nil && !slices.ContainsFunc(needs, Need.isPattern) {
		for _, need := range needs {
			t.Named = append(t.Named, need.Collection)
		}
		t.Named = distinct(t.Named)
	}
	var mappings []string
	for _, need := range needs {
		if need.Mapping != "" {
			mappings = append(mappings, need.Mapping)
		}
		if need.Target == "" { // several projectors may publish one collection, each with its own mapping
			t.Mapping.Mapping = strings.Join(distinct(mappings), "+")
		}
		if need.Version != first.Version || need.Refill != first.Refill || (need.Target != "" && need.Mapping != t.Mapping.Mapping) {
			return nil, fmt.Errorf("the sink's needs for %s differ in their mapping, version or refill", name)
		}
		t.NoCopy, t.ReadsLog = t.NoCopy && need.NoCopy, t.ReadsLog || need.EventLog != nil
	}
	t.Mapping.Mapping += logMapping(needs)
	return t, nil
}

// distinct returns the strings sorted and without duplicates.
func distinct(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

// targetsOfBarrier returns the targets that a drop or a rename affects.
func (s *stream) targetsOfBarrier(e *Event) plan.Targets {
	from, to := e.Names()
	return s.targets.WithoutViews().Where(func(t *plan.Target) bool {
		return e.Op == OpDropDatabase || t.Selects(from) || (to != "" && t.Selects(to))
	})
}

// checkRebuild returns an error if not even an operator can rebuild the targets.
func (s *stream) checkRebuild(targets plan.Targets) error {
	if s.copier == nil && len(targets.WithoutViews()) > 0 {
		return errors.New("the source cannot read the documents that exist")
	}
	return targets.CheckRefill()
}

// checkAutomaticRebuild returns an error if the stream cannot rebuild the targets without an operator.
func (s *stream) checkAutomaticRebuild(targets plan.Targets) error {
	p := s.settings.Policy
	if s.replays && slices.Contains([]recovery.Action{p.OnInvalidate, p.OnHistoryLost, p.OnShardRemoved}, recovery.Rebuild) {
		return errors.New("replaying a log cannot restore changes that the log lacks; only a changed mapping may be rebuilt")
	}
	emptied := targets.Where(func(t *plan.Target) bool { return t.Refill == plan.RefillReset && !t.NoCopy })
	if s.partitioned && len(emptied) > 0 {
		return fmt.Errorf("every partition fills %s, so only an operator's rebuild can empty it", emptied)
	}
	return s.checkRebuild(targets)
}

// scope returns where the source looks up the names of collections.
func (s *stream) scope() Namespace {
	if resolver, ok := s.feed.(Resolver); ok {
		return resolver.Scope()
	}
	return Namespace{}
}

// origin returns where a checkpoint was read, as far as the source can tell.
func (s *stream) origin(mark checkpoint.Checkpoint) (cluster, database string) {
	if resolver, ok := s.feed.(Resolver); ok && !mark.Position.IsZero() {
		return resolver.Origin(mark)
	}
	return "", ""
}

// qualify turns a collection's name, as a Need spells it, into DATABASE.COLLECTION.
func (s *stream) qualify(name string) string { return plan.Qualify(s.scope().Database, name) }

func (s *stream) namespaceOf(name string) Namespace {
	database, collection, qualified := strings.Cut(s.qualify(name), ".")
	if !qualified {
		return Namespace{Collection: name}
	}
	return Namespace{Database: database, Collection: collection}
}

// nameOf returns a collection's name as a Need spells it, or "" if the source cannot read that collection.
func (s *stream) nameOf(ns Namespace) string {
	switch scope := s.scope(); {
	case scope.Database == "":
		return ns.String()
	case scope.Database != ns.Database, scope.Collection != "" && scope.Collection != ns.Collection:
		return ""
	}
	return ns.Collection
}

// sourceOf returns the collections from which this stream fills a target.
func (s *stream) sourceOf(t *plan.Target) (source reconcile.Source) {
	if s.partitioned {
		source.Names = []string{s.qualify(s.partition.Collection)}
		if hasOrigins(t) {
			source.Origin = t.Origins.Of(s.partition.Collection)
		}
		return source
	}
	if hasOrigins(t) {
		return s.selectionOf(t)
	}
	scope := s.scope()
	for _, need := range s.needs[t.Name] {
		switch {
		case !need.isPattern():
			if !need.Excludes(s.namespaceOf(need.Collection), need.Collection) {
				source.Names = append(source.Names, s.qualify(need.Collection))
			}
		case scope.Collection != "" && need.Selects(scope.Collection) && !need.Excludes(scope, scope.Collection):
			source.Names = append(source.Names, scope.String())
		default:
			pattern := reconcile.Pattern{Database: scope.Database, Match: need.Pattern.String(), Without: s.exclusionsOf([]Need{need}, false)}
			for _, except := range need.Except {
				pattern.Except = append(pattern.Except, except.String())
			}
			pattern.Except = distinct(pattern.Except)
			source.Patterns = append(source.Patterns, pattern)
		}
	}
	source.Names = distinct(source.Names)
	slices.SortStableFunc(source.Patterns, func(a, b reconcile.Pattern) int { return strings.Compare(a.Match, b.Match) })
	return source
}

// exclusionsOf returns the needs' exclusions of fields, or else those of whole collections. Their order does not
// depend on the order in the configuration.
func (s *stream) exclusionsOf(needs []Need, ofFields bool) (excluded []reconcile.Exclusion) {
	byKey := map[string]reconcile.Exclusion{}
	for _, need := range needs {
		for _, e := range need.Exclusions {
			if (len(e.Paths) > 0) != ofFields {
				continue
			}
			stored := reconcile.Exclusion{Collection: e.Collection}
			if e.Pattern != nil {
				stored = reconcile.Exclusion{Pattern: e.Pattern.String(), Qualified: s.scope().Database == ""}
			}
			key := stored.Collection + "\x00" + stored.Pattern
			stored.Paths = distinct(slices.Concat(byKey[key].Paths, e.Paths))
			byKey[key] = stored
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		excluded = append(excluded, byKey[key])
	}
	return excluded
}

// describeProcess returns this process's side of the comparison. local is its own request, or nil. Only that may
// override a policy, because a posted request may be older than it looks. isNew says that the ledger is new.
func (s *stream) describeProcess(local *plan.Request, isNew bool) reconcile.Process {
	process := reconcile.Process{
		Database: s.scope().Database, Command: s.request != nil, RebuildsOnChange: s.settings.Policy.OnMappingChange == recovery.Rebuild,
		Copies: s.copier != nil, CopiesAtStart: isNew && s.copier != nil && s.copier.CopiesAtStart(),
	}
	for _, t := range s.targets {
		if t.IsView() {
			process.Targets = append(process.Targets, s.describeView(t, local))
			continue
		}
		described := reconcile.Target{
			Name: t.Name, Mapping: t.Mapping.Mapping, Version: t.Mapping.Version, Source: s.sourceOf(t),
			PerCollection: s.needs[t.Name][0].Target == "" && t.Refill != plan.RefillReset && t.Refill != plan.RefillCompare,
			NoCopy:        t.NoCopy, Publishes: t.Publishes(), KeepsDeleted: t.Refill == plan.RefillRepeat && !t.Replayed,
			RebuildRequested: local.Rebuilds(t), FirstCopy: t.FirstCopy, KeepsPast: t.KeepsPast, Origins: hasOrigins(t) && !s.partitioned,
		}
		if described.PerCollection { // a named target's masks are part of its mapping
			described.Excluded = s.exclusionsOf(s.needs[t.Name], true)
		}
		if s.checkAutomaticRebuild(plan.Targets{t}) == nil {
			described.Rebuilder = reconcile.Stream
		} else if s.checkRebuild(plan.Targets{t}) == nil {
			described.Rebuilder = reconcile.Operator
		}
		process.Targets = append(process.Targets, described)
	}
	return process
}

// describeWriter is describeProcess for a process that means to write. It adds the targets that the process first
// saw, so only the goroutine that runs the stream may call it.
func (s *stream) describeWriter(local *plan.Request, isNew bool) reconcile.Process {
	process := s.describeProcess(local, isNew)
	if first := s.history.firstPlan; first != nil {
		process.FirstSeen = first.Targets
	}
	return process
}

// describeLedger returns the ledger's side of the comparison.
func (s *stream) describeLedger(record Record) reconcile.Ledger {
	facts, mark := plan.Of(record.Ledger).Facts(), record.Ledger.Mark()
	facts.Parked, facts.Time = record.Parked > 0, mark.Time
	if !facts.Resolved {
		_, facts.Database = s.origin(mark)
	}
	return facts
}

// compare compares the process's configuration with a record, without asking any server.
func (s *stream) compare(record Record) reconcile.Decision {
	return reconcile.Decide(s.describeLedger(record), s.describeProcess(nil, false))
}

func (s *stream) compareAsWriter(record Record, local *plan.Request) reconcile.Decision {
	return reconcile.Decide(s.describeLedger(record), s.describeWriter(local, false))
}

func readsOtherDatabase(decision reconcile.Decision) bool {
	stops := decision.Stops()
	return len(stops) > 0 && stops[0].Reason == reconcile.OtherDatabase
}

// listIfNeeded returns the collections that the patterns select now, if the comparison depends on them.
func (s *stream) listIfNeeded(ctx context.Context, facts reconcile.Ledger, process reconcile.Process) (names []string, err error) {
	if s.targets.Find(reconcile.PatternTarget) == nil || s.copier == nil || !reconcile.NeedsListing(facts, process) {
		return nil, nil
	}
	collections, err := s.copier.Collections(ctx, s.needs[reconcile.PatternTarget])
	if err != nil {
		return nil, sourceFault(err)
	}
	for name := range collections {
		names = append(names, s.qualify(name))
	}
	return names, nil
}

// inspectDestinations asks the sink about the targets' destinations. It returns nothing unless that is an Inspector.
func (s *stream) inspectDestinations(ctx context.Context, p *plan.Plan) (map[string]Destination, error) {
	inspector, ok := s.sink.(Inspector)
	if !ok {
		return nil, nil
	}
	stored := map[string]string{}
	for name, state := range p.Targets {
		if state.Destination != "" {
			stored[name] = state.Destination
		}
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	destinations, err := inspector.Inspect(ctx, s.name, stored)
	// A partition's stream has only some of the sink's targets.
	maps.DeleteFunc(destinations, func(name string, _ Destination) bool { return s.targets.Find(name) == nil })
	if err != nil {
		return destinations, err
	}
	return s.inspectViews(ctx, p, destinations)
}

// reserve completes a reservation with the stream's names and sources, and sends it if the sink is a Reserver.
func (s *stream) reserve(ctx context.Context, ledger checkpoint.Ledger, r Reservation) error {
	reserver, ok := s.sink.(Reserver)
	if !ok {
		return nil
	}
	r.Stream, r.Group, r.Sources = s.name, s.group, map[string][]Namespace{}
	r.Cluster, _ = s.origin(ledger.Mark())
	r.Origins = map[string]OriginSource{}
	for _, t := range s.targets {
		if hasOrigins(t) {
			r.Origins[t.Name] = s.originSource(t)
		}
		var sources []Namespace
		for _, need := range s.needs[t.Name] {
			if !need.isPattern() && !need.Origins {
				sources = append(sources, s.namespaceOf(need.Collection))
			}
		}
		if s.partitioned && !t.IsView() {
			sources = []Namespace{s.namespaceOf(s.partition.Collection)}
		}
		r.Sources[t.Name] = sources
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return reserver.Reserve(ctx, r)
}

// reservedByAnother reports whether reserve has failed because another stream fills one of the destinations.
func reservedByAnother(err error) bool {
	return faultWithCause(err, recovery.DestinationTaken, recovery.Misconfigured) != nil
}
