package reconcile

import (
	"maps"
	"slices"
	"strings"
)

// upgrade adds the facts that a ledger of plan format 1 lacks. It takes them from the process wherever the ledger does
// not contradict it, so that upgrading tidemark causes no halt and no copy.
func upgrade(ledger Ledger, process Process) Ledger {
	if ledger.Resolved || len(ledger.Targets) == 0 {
		return ledger
	}
	stored := ledger.Targets
	ledger.Targets = maps.Clone(stored)
	var perCollection []Target
	for _, t := range process.Targets {
		if t.PerCollection {
			perCollection = append(perCollection, t)
		}
		was, known := stored[t.Name]
		if known && was.Mapping == "" && t.Publishes {
			was.Mapping = t.Mapping // format 1 stores no mapping for topics
		}
		if known && (was.Mapping == t.Mapping || t.PerCollection) {
			ledger.Targets[t.Name] = was.withFactsOf(t)
		}
	}
	for name, was := range stored {
		if len(perCollection) > 0 && ledger.Targets[name].Source.IsZero() && !strings.HasSuffix(name, ")") {
			ledger.Targets[name] = upgradeRemoved(name, was, perCollection, ledger.Database, process.Database)
		}
	}
	// A collection that is named for the first time may have been selected by the patterns until now.
	isNew := func(t Target) bool {
		was, known := stored[t.Name]
		return !known || was.Retired
	}
	if patterns, known := ledger.Targets[PatternTarget]; known && slices.ContainsFunc(perCollection, isNew) {
		patterns.Earlier = []Source{everything}
		ledger.Targets[PatternTarget] = patterns
	}
	return ledger
}

func (f TargetState) withFactsOf(t Target) TargetState {
	facts := t.state()
	f.Source, f.Excluded, f.PerCollection, f.NoCopy = facts.Source, facts.Excluded, facts.PerCollection, facts.NoCopy
	return f
}

// upgradeRemoved upgrades a stored PerCollection target whose name the process does not have. Its name is that of its
// collection, possibly without the database, which is then one of databases.
func upgradeRemoved(name string, was TargetState, wanted []Target, databases ...string) TargetState {
	was.PerCollection = true
	if name == PatternTarget {
		was.Source, was.Retired = everything, true // its selection is unknown, so no collection counts as complete
		return was
	}
	spellings := []string{name}
	for _, database := range databases {
		if database != "" {
			spellings = append(spellings, database+"."+name)
		}
	}
	was.Source = Source{Names: slices.Compact(slices.Sorted(slices.Values(spellings)))}
	for _, spelling := range slices.Backward(spellings) {
		for _, t := range wanted {
			if t.Source.Selects(spelling) {
				t.Source = Source{Names: []string{spelling}}
				if was.Mapping == "" && t.Publishes {
					was.Mapping = t.Mapping
				}
				return was.withFactsOf(t)
			}
		}
	}
	return was
}
