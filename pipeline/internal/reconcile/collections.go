package reconcile

import (
	"fmt"
	"slices"
	"strings"
)

// maxEarlier bounds the earlier sources that are stored for a target. With more, it counts as having selected every
// collection.
const maxEarlier = 16

// NeedsListing reports whether Decide needs Process.Existing. It does if a pattern has changed, because the new one may
// select a collection that was published before.
func NeedsListing(ledger Ledger, process Process) bool {
	return ledger.Resolved && slices.ContainsFunc(process.Targets, func(t Target) bool {
		was := ledger.Targets[t.Name]
		return t.PerCollection && len(t.Source.Patterns) > 0 && (was.Retired || !was.Source.equal(t.Source))
	})
}

// compareCollections decides about a PerCollection target. A collection is identified by its full name, and not by the
// target that selects it. So it needs no copy if any stored target has kept it complete.
func (c *comparison) compareCollections(t Target) {
	own := c.ledger.Targets[t.Name]
	var complete, unfinished []Source
	var replaced *TargetState
	why := ""
	for _, name := range c.stored.overlapping(t.Source) {
		was := c.ledger.Targets[name]
		if differs := was.recordDifference(t); differs != "" && why == "" {
			why, replaced = differs, &was
		}
		if own.Retired || own.Source.IsZero() {
			own.Former = was.Former
		}
		if c.ledger.Unfinished[name] && (name != t.Name || !was.Source.equal(t.Source)) {
			unfinished = append(unfinished, was.Source) // its copy's cursor is useless for a different selection
		} else {
			complete = append(complete, was.Source)
		}
	}
	c.storeCollections(t, own, replaced)
	if len(complete) > 1 {
		complete = []Source{union(complete)} // one source is faster, and a walk consults it for every collection
	}

	unchanged := !own.Retired && own.Source.equal(t.Source)
	covered := len(t.Source.Patterns) == 0 && !slices.ContainsFunc(t.Source.Names, func(name string) bool { return !AnySelects(complete, name) })
	if t.KeepsDeleted && !t.NoCopy && !unchanged && c.publishedBefore(t, slices.Concat(complete, unfinished)) {
		c.add(Verdict{Target: t.Name, Action: RecordGap, Reason: Returned, Why: "the stream has run without some of " + t.Source.String(),
			Gap: missedDeletes("some of "+t.Source.String(), "")})
	}
	switch {
	case replaced != nil && c.decideRemapped(t, *replaced, why):
	case !unchanged && c.stopsForSelection(t, own):
	case unchanged && own.outdates(t) && !t.RebuildRequested:
		c.decideRemapped(t, own, remapped(t.Name)) // this process lacks an exclusion for a collection that does not exist yet
	case unchanged, t.Found != nil && t.Found.Damage != "":
		c.compareDestination(t, own)
	case covered:
	case len(unfinished) > 0:
		c.decideReturned(t, TargetState{}, complete)
	case c.publishedBefore(t, complete):
		c.decideReturned(t, TargetState{RetiredAt: own.RetiredAt}, complete)
	default:
		c.decideNew(t, complete)
	}
}

// storeCollections is like store, for a target that may take over collections from another target. replaced is that
// target's state if it filled them differently, and otherwise nil.
func (c *comparison) storeCollections(t Target, own TargetState, replaced *TargetState) {
	if !own.Source.IsZero() && (own.Retired || !own.Source.equal(t.Source)) && !slices.ContainsFunc(own.Earlier, own.Source.equal) {
		own.Earlier = append(slices.Clone(own.Earlier), own.Source)
	}
	if len(own.Earlier) > maxEarlier {
		own.Earlier = []Source{everything}
	}
	if replaced != nil {
		own.MappingVersion, own.Former, own.Source, own.Excluded, own.PerCollection = replaced.MappingVersion, replaced.Former, replaced.Source, replaced.Excluded, true
	}
	c.store(t, own)
}

// stopsForSelection reports whether the process may not change which collections a pattern or a target with origins
// selects, and if so adds the verdict. That applies if a newer process has changed them since, and to any command but
// their rebuild.
func (c *comparison) stopsForSelection(t Target, own TargetState) bool {
	if own.Retired || (len(own.Source.Patterns) == 0 && !own.Origins) || t.RebuildRequested {
		return false
	}
	first, seen := c.process.FirstSeen[t.Name]
	switch {
	case seen && !first.Source.IsZero() && !first.Source.equal(own.Source):
		c.add(Verdict{Target: t.Name, Action: Halt, Reason: Superseded, Why: "a newer process has changed the selected collections since this one started"})
	case c.process.Command:
		c.add(Verdict{Target: t.Name, Action: Refuse, Reason: MissingTarget, Why: fmt.Sprintf("the stream selects %s, and this process selects %s", own.Source, t.Source)})
	default:
		return false
	}
	return true
}

// publishedBefore reports whether the target selects an incomplete collection that the stream has selected before.
func (c *comparison) publishedBefore(t Target, complete []Source) bool {
	names := t.Source.Names
	if len(t.Source.Patterns) > 0 {
		if !c.ledger.Resolved {
			return !c.earlier.IsZero() // the collections were not listed
		}
		names = slices.Concat(names, c.process.Existing, c.earlier.Names) // the earlier ones may have been dropped since
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return t.Source.Selects(name) && !AnySelects(complete, name) && c.earlier.Selects(name)
	})
}

// stillSelected reports whether the process's PerCollection targets select every collection of a source.
func (c *comparison) stillSelected(s Source) bool {
	return len(s.Patterns) == 0 && !slices.ContainsFunc(s.Names, func(name string) bool {
		return len(c.selected.overlapping(Source{Names: []string{name}})) == 0
	})
}

// recordDifference says how the records of the collections that f and t share would differ, or returns "".
func (f TargetState) recordDifference(t Target) string {
	if f.mapping() != t.mappingVersion().mapping() {
		return remapped(t.Name) + ": its topics, keys or values would be different"
	}
	if f.Version != t.Version {
		return remapped(t.Name)
	}
	names := slices.Concat(f.Source.Names, t.Source.Names)
	if len(f.Source.Patterns) > 0 && len(t.Source.Patterns) > 0 {
		wasNamed, wasWide := splitExclusions(f.Excluded, f.Source)
		named, wide := splitExclusions(t.Excluded, t.Source)
		if !slices.Equal(wasWide, wide) {
			return remapped(t.Name) + ": other fields are excluded"
		}
		names = slices.Concat(names, wasNamed, named)
	}
	for _, name := range names {
		if f.Source.Selects(name) && t.Source.Selects(name) && !slices.Equal(excludedPaths(f.Excluded, name), excludedPaths(t.Excluded, name)) {
			return fmt.Sprintf("%s: other fields of %s are excluded", remapped(t.Name), name)
		}
	}
	return ""
}

// splitExclusions divides exclusions into two kinds. For those that name one collection, it returns the collections.
// For those that may cover any number of collections, it returns one line for each path, sorted.
func splitExclusions(all []Exclusion, of Source) (named, wide []string) {
	for _, e := range all {
		switch database := of.Patterns[0].Database; {
		case e.Collection != "" && database != "" && !strings.HasPrefix(e.Collection, database+"."):
			named = append(named, database+"."+e.Collection)
		case strings.Contains(e.Collection, "."):
			named = append(named, e.Collection)
		default:
			for _, path := range e.Paths {
				wide = append(wide, fmt.Sprintf("%q %q %q", e.Collection, e.Pattern, path))
			}
		}
	}
	slices.Sort(wide)
	return named, slices.Compact(wide)
}
