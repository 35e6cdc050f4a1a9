package reconcile

import (
	"fmt"
	"slices"
	"strings"
)

// maxEarlier bounds the earlier sources that are remembered for a target. Beyond it they count as everything.
const maxEarlier = 16

// NeedsListing reports whether Decide needs Process.Existing: a pattern has changed, and may bring back a
// collection that was published before.
func NeedsListing(ledger Ledger, process Process) bool {
	return ledger.Resolved && slices.ContainsFunc(process.Targets, func(t Target) bool {
		was := ledger.Targets[t.Name]
		return t.PerCollection && len(t.Source.Patterns) > 0 && (was.Retired || !was.Source.equal(t.Source))
	})
}

// compareCollections decides about a PerCollection target. A collection is known by what it is, and not by the
// target that selects it. So one that any stored target has kept complete needs no copy.
func (c *comparison) compareCollections(t Target) {
	own := c.Targets[t.Name]
	var complete, unfinished []Source
	var replaced *Filled
	why := ""
	for _, name := range c.stored.overlapping(t.Source) {
		was := c.Targets[name]
		if differs := was.recordDifference(t); differs != "" && why == "" {
			why, replaced = differs, &was
		}
		if own.Retired || own.Source.IsZero() {
			own.Former = was.Former
		}
		if c.Unfinished[name] && (name != t.Name || !was.Source.equal(t.Source)) {
			unfinished = append(unfinished, was.Source) // its cursor is of no use to another selection
		} else {
			complete = append(complete, was.Source)
		}
	}
	c.keepCollections(t, own, replaced)
	if len(complete) > 1 {
		complete = []Source{union(complete)} // a walk asks it about every collection
	}

	unchanged := !own.Retired && own.Source.equal(t.Source)
	covered := len(t.Source.Patterns) == 0 && !slices.ContainsFunc(t.Source.Names, func(name string) bool { return !AnySelects(complete, name) })
	if t.KeepsDeleted && !t.NoCopy && !unchanged && c.publishedBefore(t, slices.Concat(complete, unfinished)) {
		c.add(Verdict{Target: t.Name, Action: RecordGap, Reason: Returned, Why: "the stream has run without some of " + t.Source.String(),
			Gap: missedDeletes("some of "+t.Source.String(), "")})
	}
	switch {
	case replaced != nil && c.remap(t, *replaced, why):
	case !unchanged && c.stopsForSelection(t, own):
	case unchanged && own.outdates(t) && !t.Overruled:
		c.remap(t, own, remapped(t.Name)) // it lacks an exclusion for a collection that is still to come
	case unchanged, t.Found != nil && t.Found.Damage != "":
		c.compareDestination(t, own)
	case covered:
	case len(unfinished) > 0:
		c.refill(t, Filled{}, complete)
	case c.publishedBefore(t, complete):
		c.refill(t, Filled{RetiredAt: own.RetiredAt}, complete)
	default:
		c.copyNew(t, complete)
	}
}

// keepCollections is keep for a target that may take over collections which were filled as replaced says.
func (c *comparison) keepCollections(t Target, own Filled, replaced *Filled) {
	if !own.Source.IsZero() && (own.Retired || !own.Source.equal(t.Source)) && !slices.ContainsFunc(own.Earlier, own.Source.equal) {
		own.Earlier = append(slices.Clone(own.Earlier), own.Source)
	}
	if len(own.Earlier) > maxEarlier {
		own.Earlier = []Source{everything}
	}
	if replaced != nil {
		own.Design, own.Former, own.Source, own.Excluded, own.PerCollection = replaced.Design, replaced.Former, replaced.Source, replaced.Excluded, true
	}
	c.keep(t, own)
}

// stopsForSelection stops a process that may not change which collections a pattern selects: one that has seen
// a newer process change them, or a command that is not their rebuild.
func (c *comparison) stopsForSelection(t Target, own Filled) bool {
	if own.Retired || len(own.Source.Patterns) == 0 || t.Overruled {
		return false
	}
	first, seen := c.process.FirstSeen[t.Name]
	switch {
	case seen && !first.Source.IsZero() && !first.Source.equal(own.Source):
		c.add(Verdict{Target: t.Name, Action: Halt, Reason: Superseded, Why: "a newer one has changed the selected collections since it started"})
	case c.process.Command:
		c.add(Verdict{Target: t.Name, Action: Refuse, Reason: Lacking, Why: fmt.Sprintf("the stream selects %s, and this process selects %s", own.Source, t.Source)})
	default:
		return false
	}
	return true
}

// publishedBefore reports whether the target has a collection that is not complete, and that the stream has
// selected at some time.
func (c *comparison) publishedBefore(t Target, complete []Source) bool {
	names := t.Source.Names
	if len(t.Source.Patterns) > 0 {
		if !c.Resolved {
			return !c.earlier.IsZero() // nobody has listed the collections
		}
		names = slices.Concat(names, c.process.Existing, c.earlier.Names) // the last may have been dropped since
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return t.Source.Selects(name) && !AnySelects(complete, name) && c.earlier.Selects(name)
	})
}

// stillSelected reports whether the process's PerCollection targets have all that a source names.
func (c *comparison) stillSelected(s Source) bool {
	return len(s.Patterns) == 0 && !slices.ContainsFunc(s.Names, func(name string) bool {
		return len(c.selected.overlapping(Source{Names: []string{name}})) == 0
	})
}

// recordDifference says how the records of the collections that f and t share would differ, or returns "".
func (f Filled) recordDifference(t Target) string {
	if f.mapping() != t.mapping() {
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

// splitExclusions returns the collections that some exclusions name, and a sorted line for each path of the
// others, which may cover any number of collections.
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
