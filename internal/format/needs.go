package format

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/ledgercollection"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Needs selects the named collections and those that match a pattern, or all collections if both lists are empty. It
// omits those that match exclude or ExcludeCollections, and no pattern selects the collection of MongoDB ledgers.
// Each need has all the exclusions, for the source to apply and to check, and the Fingerprint as its Mapping.
func (o Options) Needs(collections []string, patterns, exclude []*regexp.Regexp, sinkSettings ...string) (needs []pipeline.Need) {
	// Invalid options are reported by the sink, so they are ignored here.
	shared := pipeline.Need{Documents: o.Unwrap != "" && o.Validate() == nil, DocumentKey: o.DocumentKey, Mapping: o.Fingerprint(sinkSettings...)}
	shared.Exclusions, _ = o.exclusions()
	for _, pattern := range exclude {
		shared.Exclusions = append(shared.Exclusions, pipeline.Exclusion{Setting: excludeCollections, Pattern: pattern})
	}
	except := exceptions(shared.Exclusions)
	for _, name := range collections {
		if !slices.ContainsFunc(except, func(re *regexp.Regexp) bool { return re.MatchString(name) }) {
			need := shared
			need.Collection = name
			needs = append(needs, need)
		}
	}
	if len(collections)+len(patterns) == 0 {
		patterns = []*regexp.Regexp{regexp.MustCompile("")}
	}
	for _, pattern := range patterns {
		need := shared
		need.Pattern, need.Except = pattern, except
		ledgercollection.Exclude(&need)
		needs = append(needs, need)
	}
	return needs
}

// exceptions returns a pattern for each entry that excludes a whole collection. The patterns match only the source's
// own spelling of a name. The other spelling depends on the source's database, so Need.Excludes handles it.
func exceptions(exclusions []pipeline.Exclusion) (except []*regexp.Regexp) {
	for _, e := range exclusions {
		switch {
		case len(e.Paths) > 0:
		case e.Pattern != nil:
			except = append(except, e.Pattern)
		default:
			except = append(except, regexp.MustCompile("^"+regexp.QuoteMeta(strings.ToValidUTF8(e.Collection, "\uFFFD"))+"$"))
		}
	}
	return slices.Clip(except)
}
