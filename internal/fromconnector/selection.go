package fromconnector

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// selection is a set of collections, before it is known whether they are all in one database.
type selection struct {
	names []pipeline.Namespace
	// inDatabase holds patterns for the collections of one database, and inCluster those for DATABASE.COLLECTION.
	inDatabase []collectionPattern
	inCluster  []string
}

type collectionPattern struct {
	database string
	// pattern has the form that expression.anchored gives. It is empty for all of the database's collections.
	pattern string
}

// qualified returns the pattern for DATABASE.COLLECTION.
func (p collectionPattern) qualified() string {
	flags, rest, _ := strings.Cut(p.pattern, "^")
	return flags + "^" + regexp.QuoteMeta(p.database) + `\.` + rest
}

// databases returns those that the selection names.
func (s selection) databases() (databases []string) {
	for _, ns := range s.names {
		databases = append(databases, ns.Database)
	}
	for _, p := range s.inDatabase {
		databases = append(databases, p.database)
	}
	return slices.Compact(slices.Sorted(slices.Values(databases)))
}

// publishSelection watches one database if that is enough, and otherwise the cluster.
func (d *draft) publishSelection(s selection) error {
	databases := s.databases()
	if len(databases)+len(s.inCluster) == 0 {
		return errNothingPublished
	}
	oneDatabase := len(databases) == 1 && len(s.inCluster) == 0
	d.source().Database = ""
	if oneDatabase {
		d.source().Database = databases[0]
	}

	var names []string
	for _, ns := range s.names {
		names = append(names, d.nameOf(ns))
	}
	patterns := slices.Clone(s.inCluster)
	for _, p := range s.inDatabase {
		if oneDatabase {
			patterns = append(patterns, p.pattern)
		} else {
			patterns = append(patterns, p.qualified())
		}
	}
	d.publish(names, patterns)
	return nil
}

// entriesFor returns the entries of exclude_collections or exclude_fields for an expression on DATABASE.COLLECTION.
func (d *draft) entriesFor(e *expression) (entries []string, err error) {
	database := d.source().Database
	if database == "" {
		return []string{slashed(e.whole.String())}, nil
	}
	ways, err := e.after(database+".", "")
	for _, way := range ways {
		if way.pattern == "" {
			return []string{"*"}, err
		}
		entries = append(entries, slashed(way.pattern))
	}
	return entries, err
}

// selects reports whether the sink publishes a collection that no part names.
func (d *draft) selects(name string) bool {
	matches := func(entry string) bool {
		pattern, isPattern := strings.CutPrefix(entry, "/")
		if !isPattern {
			return entry == name
		}
		matched, _ := regexp.MatchString(strings.TrimSuffix(pattern, "/"), name) // The draft has been validated.
		return matched
	}
	entries := d.collections()
	return (len(entries) == 0 || slices.ContainsFunc(entries, matches)) && !slices.ContainsFunc(d.sink().ExcludeCollections, matches)
}

// noteExclusions warns of the one way in which the file can exclude more than the connector does.
func (c *conversion) noteExclusions() {
	if c.draft.source().Database == "" && len(c.draft.sink().ExcludeCollections) > 0 {
		c.note("An entry of exclude_collections is also matched against a collection's name alone. " +
			"So the one for a database logs would also exclude a collection logs.old of another database.")
	}
}
