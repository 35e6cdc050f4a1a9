package fromconnector

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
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

// namespaceEntry returns an entry of exclude_collections or exclude_fields that is matched only against
// DATABASE.COLLECTION. Without the group, the one for a database logs would also cover a collection logs.old.
func namespaceEntry(pattern string) string { return slashed("(?<namespace>" + pattern + ")") }

// excludeByName stops publishing one collection, which is spelled as in the file.
func (d *draft) excludeByName(name string) {
	if strings.Contains(name, ".") {
		name = namespaceEntry("^" + regexp.QuoteMeta(d.namespaceOf(part{name: name}).String()) + "$")
	}
	d.exclude(name)
}

// patternEntry returns the entry of an exclusion for an anchored pattern on names as the file spells them.
func (d *draft) patternEntry(pattern string) string {
	database := d.source().Database
	switch {
	case database == "":
		return namespaceEntry(pattern)
	case strings.Contains(pattern, `\.`), strings.Contains(pattern, database+"."): // It would also be tried with the database.
		return namespaceEntry(collectionPattern{database, pattern}.qualified())
	}
	return slashed(pattern)
}

// entriesFor returns the entries of exclude_collections or exclude_fields for an expression on DATABASE.COLLECTION.
func (d *draft) entriesFor(e *expression) (entries []string, err error) {
	database := d.source().Database
	if database == "" {
		return []string{namespaceEntry(e.whole.String())}, nil
	}
	ways, err := e.after(database+".", "")
	for _, way := range ways {
		if way.pattern == "" {
			return []string{"*"}, err
		}
		entries = append(entries, d.patternEntry(way.pattern))
	}
	return entries, err
}

// selects reports whether the sink publishes a collection that no part names.
func (d *draft) selects(name string) bool {
	includes := func(entry string) bool {
		pattern, isPattern := strings.CutPrefix(entry, "/")
		if !isPattern {
			return entry == name
		}
		matched, _ := regexp.MatchString(strings.TrimSuffix(pattern, "/"), name) // The draft has been validated.
		return matched
	}
	excludes := func(entry string) bool {
		exclusion, err := format.ParseExclusion(entry)
		return err == nil && exclusion.Matches(d.namespaceOf(part{name: name}), name)
	}
	entries := d.collections()
	return (len(entries) == 0 || slices.ContainsFunc(entries, includes)) && !slices.ContainsFunc(d.sink().ExcludeCollections, excludes)
}
