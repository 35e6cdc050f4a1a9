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
	Ledger
	process Process
	// names holds the keys of Targets, sorted, and wanted those of the process's targets.
	names  []string
	wanted map[string]bool
	// stored finds the PerCollection targets that the stream fills, and selected the process's. earlier holds
	// what such targets have selected at some time before.
	stored, selected index
	earlier          Source
	// rebuildsChange says that the process is an operator's rebuild of something that would stop a run. The
	// operator then cannot first run the stream in order to drop a target.
	rebuildsChange bool
	// renamed holds the stored targets that go on under another name.
	renamed  map[string]bool
	decision Decision
}

// Decide compares the ledger with the process. It changes neither.
func Decide(ledger Ledger, process Process) Decision {
	c := newComparison(adopt(ledger, process), process)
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
			c.retire(name)
		}
	}
	slices.SortStableFunc(c.decision.Verdicts, func(a, b Verdict) int { return cmp.Compare(a.Reason, b.Reason) })
	return c.decision
}

func newComparison(ledger Ledger, process Process) *comparison {
	c := &comparison{
		Ledger: ledger, process: process, names: slices.Sorted(maps.Keys(ledger.Targets)),
		wanted: map[string]bool{}, renamed: map[string]bool{}, decision: Decision{Targets: map[string]Filled{}},
	}
	for _, t := range process.Targets {
		c.wanted[t.Name] = true
		if t.PerCollection {
			c.selected.add(t.Name, t.Source)
		}
	}
	var earlier []Source
	for _, name := range c.names {
		switch was := c.Targets[name]; {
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
	if v.Overruled || (v.Reason == OtherDatabase && v.Action != Refuse) {
		c.rebuildsChange = true
	}
}

// compareDatabases refuses a process that reads another database, under any policy: two pipelines that share a
// name by mistake would otherwise rebuild each other's targets in turn.
func (c *comparison) compareDatabases() {
	was, now := c.Database, c.process.Database
	if was == "" || now == "" || was == now {
		return
	}
	v := Verdict{Action: Refuse, Reason: OtherDatabase, Why: fmt.Sprintf("the stream has read the database %s, and this process reads %s", was, now)}
	if !slices.ContainsFunc(c.process.Targets, func(t Target) bool { return !t.Overruled }) {
		v.Action, v.Gap = RecordGap, fmt.Sprintf("The stream has read the database %s until now, and goes on with %s.", was, now)
	}
	c.add(v)
}

// compareTarget decides about a target that is filled as a whole, such as a table.
func (c *comparison) compareTarget(t Target) {
	name := c.storedName(t)
	was, known := c.Targets[name]
	if !known {
		c.keep(t, Filled{})
		c.copyNew(t, nil)
		return
	}
	why := was.difference(t)
	respelt := name != t.Name || (c.Resolved && c.Database != c.process.Database)
	if why == "" && respelt && (c.Parked || c.Unfinished[name]) {
		// Parked events and a copy's cursor hold the names as they were spelt.
		why = "the names of its collections are spelt differently while a copy is unfinished or events are parked"
	}
	c.keep(t, was)
	switch {
	case why != "" && c.remap(t, was, why):
	case was.Retired:
		c.refill(t, was, nil)
	default:
		c.compareDestination(t, was)
	}
}

// storedName returns the name under which the ledger has the target. A sink may name a target after its
// collection, as in projector(orders), and that name changes when the collection is spelt with its database.
func (c *comparison) storedName(t Target) string {
	if was, known := c.Targets[t.Name]; (known && !was.Retired) || len(t.Source.Names) != 1 {
		return t.Name
	}
	qualified := t.Source.Names[0]
	_, bare, _ := strings.Cut(qualified, ".")
	for _, other := range []string{respell(t.Name, bare, qualified), respell(t.Name, qualified, bare)} {
		was, known := c.Targets[other]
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

// keep notes what to store of a target that was filled as was says.
func (c *comparison) keep(t Target, was Filled) {
	next := t.filled()
	next.Former, next.Earlier = was.formerAfter(t), was.Earlier
	next.Incarnation, next.Destination, next.Empty = was.Incarnation, was.Destination, was.Empty
	if found := t.Found; found != nil {
		next.Incarnation, next.Destination = found.Incarnation, cmp.Or(found.Destination, was.Destination)
		next.Empty = was.Empty && !found.Occupied
	}
	c.decision.Targets[t.Name] = next
}

// copyNew copies collections that the target has never had.
func (c *comparison) copyNew(t Target, except []Source) {
	first := len(c.Targets) == 0
	if first && !c.process.CopiesAtStart {
		return
	}
	v := Verdict{Target: t.Name, Action: Copy, Reason: Added, Why: t.Name + " is new", Except: except, Occupied: t.Found != nil && t.Found.Occupied}
	if len(except) > 0 {
		v.Why = "the selected collections have changed to " + t.Source.String()
	}
	if t.NoCopy || !c.process.Copies {
		v.Action = GoOn
	}
	c.add(v)
}

// remap decides about a target that was filled in another way than the process would fill it. It reports
// false if the target can go on all the same.
func (c *comparison) remap(t Target, was Filled, why string) bool {
	v := Verdict{Target: t.Name, Action: Halt, Reason: Remapped, Why: why}
	switch {
	case was.outdates(t) && !t.Overruled:
		v.Reason = Outdated
	case t.NoCopy:
		if left := slices.DeleteFunc(slices.Clone(was.Source.Names), t.Source.Selects); len(left) > 0 {
			v.Action, v.Gap = RecordGap, fmt.Sprintf("%s no longer gets the changes of %s, and no copy can make up for them.", t.Name, strings.Join(left, ", "))
			c.add(v)
		}
		return false
	case t.Overruled, c.process.RebuildsOnChange && t.Rebuilder == Stream:
		v.Action, v.Overruled = Rebuild, t.Overruled
	}
	c.add(v)
	return true
}

// refill decides about a target that has missed changes, because the stream has run without it.
func (c *comparison) refill(t Target, was Filled, except []Source) {
	v := Verdict{Target: t.Name, Action: Rebuild, Reason: Returned, Why: "the stream has run without " + t.Name, Except: except}
	if t.Name == PatternTarget {
		v.Why = "the stream has run without some of " + t.Source.String()
	}
	since := ""
	if was.RetiredAt != 0 {
		since = " since " + was.RetiredAt.Wall().Format("2006-01-02T15:04:05Z")
	}
	switch {
	case t.NoCopy, t.Rebuilder != Stream && !t.Overruled:
		v.Action = RecordGap
		v.Gap = fmt.Sprintf("The stream has run without %s%s, which cannot be rebuilt and lacks the changes of that time.", t.Name, since)
	case t.KeepsDeleted && was.Retired:
		v.Gap = missedDeletes(t.Source.String(), since)
	}
	c.add(v)
}

func missedDeletes(collections, since string) string {
	return fmt.Sprintf("The stream has run without %s%s. The documents are published again, but the deletes of that time are not.", collections, since)
}

// compareDestination decides about a target whose destination may have lost what it was given.
func (c *comparison) compareDestination(t Target, was Filled) {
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
	switch {
	case t.NoCopy, t.Rebuilder == Nobody:
		v.Action, v.Gap = RecordGap, fmt.Sprintf("%s cannot be rebuilt, and lacks what it was given until now: %s.", t.Name, why)
	case t.Rebuilder == Operator && t.Overruled:
		v.Overruled = true
	case t.Rebuilder == Operator:
		v.Action = Halt
	}
	c.add(v)
}

// retire decides about a stored target that the process does not have.
func (c *comparison) retire(name string) {
	was := c.Targets[name]
	next := was
	if !was.Retired {
		next.Retired, next.RetiredAt, next.Empty = true, c.Time, false
	}
	c.decision.Targets[name] = next
	if was.Retired {
		return
	}
	v := Verdict{Target: name, Action: GoOn, Reason: Dropped, Why: "the stream fills " + name + ", and this process does not"}
	first, seen := c.process.FirstSeen[name]
	switch {
	case len(c.process.FirstSeen) > 0 && (!seen || first.Retired):
		v.Action, v.Reason, v.Why = Halt, Superseded, "a newer one has added "+name+" since it started"
	case was.PerCollection && c.stillSelected(was.Source):
		return
	case c.process.Command && (was.NoCopy || !c.rebuildsChange):
		v.Action, v.Reason = Refuse, Lacking
	case was.NoCopy:
		v.Action = RecordGap
		v.Gap = fmt.Sprintf("The stream goes on without %s, which takes no copy. If it comes back, it will lack the changes from now until then.", name)
	}
	c.add(v)
}
