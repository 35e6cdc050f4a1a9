package kafka

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// withWholeMappings makes the needs of each target tell of every projector that fills it, so that the pipeline
// notices when one is added, removed or changed.
func withWholeMappings(needs []pipeline.Need) []pipeline.Need {
	// A Project has no settings to compare, so all that can be told is how many a target has.
	projects := map[string]int{}
	for _, need := range needs {
		if need.Mapping == "" {
			projects[cmp.Or(need.Target, need.Collection)]++
		}
	}
	for i, need := range needs {
		if need.Mapping == "" {
			needs[i].Mapping = fmt.Sprintf("projects=%d", projects[cmp.Or(need.Target, need.Collection)])
		}
	}

	// A collection that one projector names is a target of its own, also for another's pattern that selects it.
	all := slices.Clone(needs)
	for _, named := range needs {
		if named.Pattern != nil || named.Target != "" {
			continue
		}
		for _, need := range needs {
			if need.Pattern != nil && need.Mapping != named.Mapping && need.Selects(named.Collection) {
				need.Collection, need.Pattern, need.Except, need.Refill = named.Collection, nil, nil, named.Refill
				all = append(all, need)
			}
		}
	}
	return all
}
