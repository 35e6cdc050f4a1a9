// Package ledgercollection names the MongoDB collection that holds ledgers, and keeps streams from reading it. Its
// documents change with every commit, so a stream that read it could feed itself for ever.
package ledgercollection

import (
	"regexp"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Name is the collection that holds a document for each stream whose ledger is in MongoDB.
const Name = "tidemark_streams"

// The first pattern has a form that a source can exclude on the server. The second is for a source that watches a
// cluster, whose names include the database.
var patterns = []*regexp.Regexp{regexp.MustCompile(`^` + Name + `$`), regexp.MustCompile(`^[^.]+\.` + Name + `$`)}

// Matches reports whether a collection, named as in a pipeline.Need, holds ledgers.
func Matches(name string) bool {
	return slices.ContainsFunc(patterns, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

// Exclude keeps a need's pattern, if it has one, from selecting the collection.
func Exclude(need *pipeline.Need) {
	if need.Pattern != nil {
		need.Except = slices.Concat(need.Except, patterns)
	}
}
