package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// comparison is the state of one call of Decide.
type comparison struct {
	ledger  Ledger
	process Process
	// names holds the sorted names of the ledger's targets, and wanted holds the names of the process's targets.
	names  []string
	wanted map[string]bool
	// stored indexes the ledger's PerCollection targets, and selected indexes those of the process. earlier selects
	// everything that such targets have selected in the past.
	stored, selected index
	earlier          Source
	// rebuildsChange says that the process is an operator's rebuild of a change that would stop an ordinary run. It may
	// then drop targets, because the operator cannot run the stream first to do that.
	rebuildsChange bool
	// renamed holds the stored targets that continue under another name.
	renamed  map[string]bool
	decision Decision
}

// Decide compares the ledger with the process. It changes neither.
func Decide(ledger Ledger, process Process) Decision {
	c := newComparison(upgrade(ledger, process), process)
	c.compareDatabases()
	for _, t := range process.Targets {
		if t.PerCollection {
			c.compareCollections(t)
		} else {
			c.compareTarget(t)
		}
	}
	for _, name := range c.names {
		if _, wanted := c.decision.Targets[name]; !wanted && !c.renamed[name] {
			c.decideRemoved(name)
		}
	}
	slices.SortStableFunc(c.decision.Verdicts, func(a, b Verdict) int { return cmp.Compare(a.Reason, b.Reason) })
	return c.decision
}

func newComparison(ledger Ledger, process Process) *comparison {
	c := &comparison{
		ledger: ledger, process: process, names: slices.Sorted(maps.Keys(ledger.Targets)),
		wanted: map[string]bool{}, renamed: map[string]bool{}, decision: Decision{Targets: map[string]TargetState{}},
	}
	for _, t := range process.Targets {
		c.wanted[t.Name] = true
		if t.PerCollection {
			c.selected.add(t.Name, t.Source)
		}
	}
	var earlier []Source
	for _, name := range c.names {
		switch was := c.ledger.Targets[name]; {
		case !was.PerCollection:
		case was.Retired:
			earlier = append(append(earlier, was.Earlier...), was.Source)
		default:
			earlier = append(earlier, was.Earlier...)
			c.stored.add(name, was.Source)
		}
	}
	c.earlier = union(earlier)
	return c
}

func (c *comparison) add(v Verdict) {
	c.decision.Verdicts = append(c.decision.Verdicts, v)
	if v.Requested || (v.Reason == OtherDatabase && v.Action != Refuse) {
		c.rebuildsChange = true
	}
}

// compareDatabases refuses a process that reads a different database, whatever its policy. Otherwise two pipelines that
// share a name by mistake would rebuild each other's targets in turn.
func (c *comparison) compareDatabases() {
	was, now := c.ledger.Database, c.process.Database
	if was == "" || now == "" || was == now {
		return
	}
	v := Verdict{Action: Refuse, Reason: OtherDatabase, Why: fmt.Sprintf("the stream has read the database %s, and this process reads %s", was, now)}
	if !slices.ContainsFunc(c.process.Targets, func(t Target) bool { return !t.RebuildRequested }) {
		v.Action, v.Gap = RecordGap, fmt.Sprintf("The stream has read the database %s until now, and continues with %s.", was, now)
	}
	c.add(v)
}

// compareTarget decides about a target that is filled as a whole, such as a table.
func (c *comparison) compareTarget(t Target) {
	name := c.storedName(t)
	was, known := c.ledger.Targets[name]
	if !known {
		c.store(t, TargetState{})
		c.decideNew(t, nil)
		return
	}
	why := was.difference(t)
	respelled := name != t.Name || (c.ledger.Resolved && c.ledger.Database != c.process.Database)
	if why == "" && respelled && !t.View && (c.ledger.Parked || c.ledger.Unfinished[name]) {
		// Parked events and a copy's cursor hold the names as they were spelled.
		why = "the names of its collections are spelled differently while a copy is unfinished or events are parked"
	}
	c.store(t, was)
	switch {
	case why != "" && c.decideRemapped(t, was, why):
	case was.Retired:
		c.decideReturned(t, was, nil)
	default:
		if t.Origins {
			c.compareSelection(t, was)
		}
		c.compareDestination(t, was)
	}
}

// storedName returns the name under which the ledger has the target. A sink may name a target after its
// collection, as in projector(orders), and that name changes when the collection is spelled with its database.
func (c *comparison) storedName(t Target) string {
	if was, known := c.ledger.Targets[t.Name]; (known && !was.Retired) || len(t.Source.Names) != 1 {
		return t.Name
	}
	qualified := t.Source.Names[0]
	_, bare, _ := strings.Cut(qualified, ".")
	for _, other := range []string{respell(t.Name, bare, qualified), respell(t.Name, qualified, bare)} {
		was, known := c.ledger.Targets[other]
		if known && !c.wanted[other] && !was.Retired && (was.Source.IsZero() || was.Source.equal(t.Source)) {
			c.renamed[other] = true
			return other
		}
	}
	return t.Name
}

func respell(target, from, to string) string {
	return strings.Replace(target, "("+from+")", "("+to+")", 1)
}

// store adds the target's new state to the decision. was is its state until now.
func (c *comparison) store(t Target, was TargetState) {
	next := t.state()
	next.Former, next.Earlier = was.formerAfter(t), was.Earlier
	next.Incarnation, next.Destination, next.Empty = was.Incarnation, was.Destination, was.Empty
	if found := t.Found; found != nil {
		next.Incarnation, next.Destination = found.Incarnation, cmp.Or(found.Destination, was.Destination)
		next.Empty = was.Empty && !found.Occupied
	}
	c.decision.Targets[t.Name] = next
}

// decideNew decides about collections that the target has never had, which usually need a copy.
func (c *comparison) decideNew(t Target, except []Source) {
	first := len(c.ledger.Targets) == 0
	if first && !c.process.CopiesAtStart && !t.View {
		return
	}
	v := Verdict{Target: t.Name, Action: Copy, Reason: Added, Why: t.Name + " is new", Except: except, Occupied: t.Found != nil && t.Found.Occupied}
	if len(except) > 0 {
		v.Why = "the selected collections have changed to " + t.Source.String()
	}
	if t.FirstCopy {
		v.Except = append(v.Except, c.followedWithoutCopy()...)
	}
	if (t.NoCopy && !t.FirstCopy) || (!c.process.Copies && !t.View) {
		v.Action = GoOn
	}
	c.add(v)
}

// followedWithoutCopy returns the collections of all the targets with NoCopy that the stream has ever had. A target's
// name may depend on how its collections are selected, and under a new name it must not get their events again.
func (c *comparison) followedWithoutCopy() (sources []Source) {
	for _, name := range slices.Sorted(maps.Keys(c.ledger.Targets)) {
		if was := c.ledger.Targets[name]; was.NoCopy {
			sources = append(append(sources, was.Source), was.Earlier...)
		}
	}
	return sources
}

// decideRemapped decides about a target that was filled differently from how the process would fill it. It reports
// false if the target can continue without a rebuild.
func (c *comparison) decideRemapped(t Target, was TargetState, why string) bool {
	v := Verdict{Target: t.Name, Action: Halt, Reason: Remapped, Why: why}
	switch {
	case t.View && c.ledger.Failed[t.Name]: // the stored definition has filled nothing, so any other may be the correction
		v.Action = Rebuild
	case was.outdates(t) && !t.RebuildRequested:
		v.Reason = Outdated
	case t.NoCopy:
		if removed := slices.DeleteFunc(slices.Clone(was.Source.Names), t.Source.Selects); len(removed) > 0 {
			v.Action, v.Gap = RecordGap, fmt.Sprintf("%s no longer gets the changes of %s, and no copy can replace them.", t.Name, strings.Join(removed, ", "))
			c.add(v)
		}
		return false
	case t.RebuildRequested, c.process.RebuildsOnChange && t.Rebuilder == Stream:
		v.Action, v.Requested = Rebuild, t.RebuildRequested
	}
	c.add(v)
	return true
}

// decideReturned decides about a target that has missed changes, because the stream has run without it.
func (c *comparison) decideReturned(t Target, was TargetState, except []Source) {
	v := Verdict{Target: t.Name, Action: Rebuild, Reason: Returned, Why: "the stream has run without " + t.Name, Except: except}
	if t.Name == PatternTarget {
		v.Why = "the stream has run without some of " + t.Source.String()
	}
	since := ""
	if was.RetiredAt != 0 {
		since = " since " + was.RetiredAt.Wall().Format("2006-01-02T15:04:05Z")
	}
	switch {
	case t.NoCopy, t.Rebuilder != Stream && !t.RebuildRequested:
		v.Action = RecordGap
		v.Gap = fmt.Sprintf("The stream has run without %s%s, which cannot be rebuilt and so lacks the changes of that time.", t.Name, since)
	case t.KeepsPast:
		v.Gap = fmt.Sprintf("The stream has run without %s%s, which lacks the versions that were replaced or deleted during that time.", t.Name, since)
	case t.KeepsDeleted && was.Retired:
		v.Gap = missedDeletes(t.Source.String(), since)
	}
	c.add(v)
}

func missedDeletes(collections, since string) string {
	return fmt.Sprintf("The stream has run without %s%s. The documents are published again, but the deletes of that time are not.", collections, since)
}

// compareDestination decides about a target whose destination may have lost data.
func (c *comparison) compareDestination(t Target, was TargetState) {
	if t.Found == nil {
		return
	}
	why := t.Found.Damage
	if why == "" && t.Found.Incarnation != was.Incarnation {
		why = t.Name + " was dropped and has been created again"
	}
	if why == "" {
		return
	}
	v := Verdict{Target: t.Name, Action: Rebuild, Reason: Damaged, Why: why}
	if t.KeepsPast {
		v.Gap = fmt.Sprintf("%s has lost what it kept of earlier versions or deleted documents: %s.", t.Name, why)
	}
	switch {
	case t.NoCopy, t.Rebuilder == Nobody:
		v.Action, v.Gap = RecordGap, fmt.Sprintf("%s cannot be rebuilt, so it lacks everything written to it until now: %s.", t.Name, why)
	case t.Rebuilder == Operator && t.RebuildRequested:
		v.Requested = true
	case t.Rebuilder == Operator:
		v.Action = Halt
	}
	c.add(v)
}

// decideRemoved decides about a stored target that the process does not have.
func (c *comparison) decideRemoved(name string) {
	was := c.ledger.Targets[name]
	next := was
	if !was.Retired {
		next.Retired, next.RetiredAt, next.Empty = true, c.ledger.Time, false
	}
	c.decision.Targets[name] = next
	if was.Retired {
		return
	}
	v := Verdict{Target: name, Action: GoOn, Reason: Dropped, Why: "the stream fills " + name + ", and this process does not"}
	first, seen := c.process.FirstSeen[name]
	switch {
	case len(c.process.FirstSeen) > 0 && (!seen || first.Retired):
		v.Action, v.Reason, v.Why = Halt, Superseded, "a newer process has added "+name+" since this one started"
	case was.PerCollection && c.stillSelected(was.Source):
		return
	case c.process.Command && (was.NoCopy || !c.rebuildsChange):
		v.Action, v.Reason = Refuse, MissingTarget
	case was.NoCopy:
		v.Action = RecordGap
		v.Gap = fmt.Sprintf("The stream continues without %s, which takes no copy. If it is added again, it will lack the changes in between.", name)
	}
	c.add(v)
}
