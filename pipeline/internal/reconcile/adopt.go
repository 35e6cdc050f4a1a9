package reconcile

import (
	"maps"
	"slices"
	"strings"
)

// PatternTarget is the name of the PerCollection target that has the patterns.
const PatternTarget = "*"

// adopt gives a ledger of plan format 1 the facts that it lacks. They are taken from the process wherever the
// ledger does not contradict it, so that an upgrade alone causes no halt and no copy.
func adopt(ledger Ledger, process Process) Ledger {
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
			was.Mapping = t.Mapping // format 1 has none for topics
		}
		if known && (was.Mapping == t.Mapping || t.PerCollection) {
			ledger.Targets[t.Name] = was.withFactsOf(t)
		}
	}
	for name, was := range stored {
		if len(perCollection) > 0 && ledger.Targets[name].Source.IsZero() && !strings.HasSuffix(name, ")") {
			ledger.Targets[name] = adoptUnwanted(name, was, perCollection, ledger.Database, process.Database)
		}
	}
	// A name that is new beside the patterns may have been selected by them until now.
	patterns, known := ledger.Targets[PatternTarget]
	if known && slices.ContainsFunc(perCollection, func(t Target) bool { return stored[t.Name].Retired || !hasKey(stored, t.Name) }) {
		patterns.Earlier = []Source{everything}
		ledger.Targets[PatternTarget] = patterns
	}
	return ledger
}

func hasKey(targets map[string]Filled, name string) bool {
	_, known := targets[name]
	return known
}

func (f Filled) withFactsOf(t Target) Filled {
	facts := t.filled()
	f.Source, f.Excluded, f.PerCollection, f.NoCopy = facts.Source, facts.Excluded, facts.PerCollection, facts.NoCopy
	return f
}

// adoptUnwanted is for a PerCollection target whose name the process does not have. That name is its collection's,
// perhaps without one of the databases.
func adoptUnwanted(name string, was Filled, wanted []Target, databases ...string) Filled {
	was.PerCollection = true
	if name == PatternTarget {
		was.Source, was.Retired = everything, true // what it selected is not known, so nothing counts as complete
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
