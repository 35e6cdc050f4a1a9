// Package ledgers keeps the collection in which MongoDB holds ledgers out of the sinks that select by pattern.
// Its documents change with every commit, and are of no use to a consumer.
package ledgers

import (
	"regexp"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Collection holds a document for each stream whose ledger is in MongoDB.
const Collection = "tidemark_streams"

// The first pattern has the form that a source can leave out on the server. The second is for a source that
// watches a cluster.
var patterns = []*regexp.Regexp{regexp.MustCompile(`^` + Collection + `$`), regexp.MustCompile(`^[^.]+\.` + Collection + `$`)}

// Matches reports whether a Need's name for a collection is that of a ledger's.
func Matches(name string) bool {
	return slices.ContainsFunc(patterns, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

// Exclude keeps a need's pattern, if it has one, from selecting a ledger's collection.
func Exclude(need *pipeline.Need) {
	if need.Pattern != nil && !slices.ContainsFunc(need.Except, func(re *regexp.Regexp) bool { return re.String() == patterns[1].String() }) {
		need.Except = slices.Concat(need.Except, patterns)
	}
}
