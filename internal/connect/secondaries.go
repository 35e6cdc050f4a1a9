package connect

import (
	"net/url"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

// SecondaryFilter returns what a MongoDB URL's readPreferenceTags and maxStalenessSeconds ask of a secondary. It does no I/O.
func SecondaryFilter(address string) (filter []readpref.Option) {
	// The driver would look a mongodb+srv:// name up, so it gets only these options. DNS cannot supply any of them.
	_, query, _ := strings.Cut(address, "?")
	var kept []string
	for option := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		escaped, _, _ := strings.Cut(option, "=")
		name, _ := url.QueryUnescape(escaped) // MongoDB rejects a URL in which that fails
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "readpreference") || strings.HasPrefix(name, "maxstaleness") {
			kept = append(kept, option)
		}
	}
	preference := options.Client().ApplyURI("mongodb://localhost/?" + strings.Join(kept, "&")).ReadPreference
	if preference == nil {
		return nil
	}
	if tags := preference.TagSets(); len(tags) > 0 {
		filter = append(filter, readpref.WithTagSets(tags...))
	}
	if staleness, set := preference.MaxStaleness(); set {
		filter = append(filter, readpref.WithMaxStaleness(staleness))
	}
	return filter
}
