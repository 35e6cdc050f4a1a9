package mongodb

import (
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// patternFilters returns filters that between them let through every event that the patterns select.
// The server's regular expressions do not mean quite what Go's do, and a difference would lose changes
// without a word. So it gets only their literal parts, and the reader applies the rest.
func patternFilters(on scope, patterns []pipeline.Need) []bson.D {
	switch {
	case len(patterns) == 0:
		return nil
	case on.database == "":
		return []bson.D{{}}
	}
	filters := []bson.D{{{Key: "operationType", Value: "dropDatabase"}, {Key: "ns.db", Value: on.database}}}
	for _, need := range patterns {
		var name bson.D
		if prefix, _ := need.Pattern.LiteralPrefix(); prefix != "" {
			name = append(name, bson.E{Key: "$regex", Value: regexp.QuoteMeta(prefix)})
		}
		var except []string
		for _, re := range need.Except {
			if literal, _ := re.LiteralPrefix(); re.String() == "^"+regexp.QuoteMeta(literal)+"$" {
				except = append(except, literal)
			}
		}
		if len(except) > 0 {
			name = append(name, bson.E{Key: "$nin", Value: except})
		}
		filter := field("ns.db", on.database)
		if len(name) > 0 {
			filter = append(filter, bson.E{Key: "ns.coll", Value: name})
		}
		filters = append(filters, filter)
	}
	return filters
}
