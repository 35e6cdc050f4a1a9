package reconcile

import "slices"

// index finds targets by the collections that they select, so that comparing a thousand targets with a thousand
// others does not take a million steps.
type index struct {
	sources map[string]Source
	// byCollection has the targets that name a collection, and withPatterns those that have a pattern.
	byCollection map[string][]string
	withPatterns []string
}

func (x *index) add(target string, source Source) {
	if x.sources == nil {
		x.sources, x.byCollection = map[string]Source{}, map[string][]string{}
	}
	x.sources[target] = source
	for _, collection := range source.Names {
		x.byCollection[collection] = append(x.byCollection[collection], target)
	}
	if len(source.Patterns) > 0 {
		x.withPatterns = append(x.withPatterns, target)
	}
}

// overlapping returns, sorted, the targets that may have a collection in common with a source.
func (x *index) overlapping(source Source) (targets []string) {
	for _, target := range x.withPatterns {
		if len(source.Patterns) > 0 || slices.ContainsFunc(source.Names, x.sources[target].Selects) {
			targets = append(targets, target)
		}
	}
	for _, collection := range source.Names {
		targets = append(targets, x.byCollection[collection]...)
	}
	if len(source.Patterns) > 0 {
		for collection, naming := range x.byCollection {
			if source.Selects(collection) {
				targets = append(targets, naming...)
			}
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}
