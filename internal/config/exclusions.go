package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const wantExclusions = `a list of names, /regular expressions/ or "*"`

// exclusion parses the collection name or pattern in an entry of exclude_collections or exclude_fields. A name may
// include its database, whether or not the source has one.
func (f field) exclusion(text string) (pipeline.Exclusion, bool) {
	entry, err := format.ParseExclusion(text)
	if err != nil {
		return entry, f.report(withExpected(err, wantExclusions))
	}
	return entry, entry.Pattern != nil || f.report(CheckCollection("", text))
}

func decodeExcludedCollections(f field, k *Kafka, watched sourceScope) (texts []string) {
	published := slices.Clone(k.Collections)
	for _, item := range f.list(wantExclusions, 0) {
		text, ok := item.text(wantExclusions)
		if !ok || !item.checkNoCommaList(f, text) {
			continue
		}
		if entry, ok := item.exclusion(text); ok {
			texts = append(texts, text)
			published = slices.DeleteFunc(published, func(name string) bool { return entry.Matches(watched.namespace(name), name) })
		}
	}
	if len(k.Collections) > 0 && len(published)+len(k.Patterns) == 0 {
		f.fail("excludes every collection that is listed under collections", "at least one collection to publish")
	}
	return texts
}

// decodeExcludedFields rejects the name of a collection that is not published. It is probably a typo, and the fields
// that were meant to be excluded would then be published.
func decodeExcludedFields(f field, k *Kafka, watched sourceScope) map[string][]string {
	const want = "a list of dotted paths"
	entries, _ := f.entries("a mapping from collections to lists of dotted paths")
	excluded := map[string][]string{}
	for _, e := range entries {
		entry, ok := e.exclusion(e.key)
		if ok && entry.Pattern == nil && !k.mayPublish(entry, watched) {
			e.fail("names a collection that is not published", cmp.Or(orList(k.Collections), "one that a pattern under collections matches"))
		}
		// YAML reads {customers: ssn, email} as a key email with no value, and that field would be published.
		if isNull(e.node) && f.node.Style&yaml.FlowStyle != 0 {
			e.fail("has no value", want+" in [ ]")
		}
		for _, item := range e.list(want, 0) {
			if path, ok := item.text(want); ok && item.checkNoCommaList(e, path) {
				excluded[e.key] = append(excluded[e.key], path)
			}
		}
	}
	return excluded
}

// checkNoCommaList rejects "ssn, email" in place of a list. As one name it would match nothing, and so both fields
// would be published.
func (f field) checkNoCommaList(list field, text string) bool {
	if list.node.Kind == yaml.SequenceNode || !strings.Contains(text, ",") || strings.HasPrefix(text, "/") {
		return true
	}
	f.fail("is a single value with a comma in it", "a list in [ ], with quotes around a name that contains a comma")
	return false
}

// mayPublish reports whether the sink can select a collection that the entry names.
func (k *Kafka) mayPublish(entry pipeline.Exclusion, watched sourceScope) bool {
	named := func(name string) bool { return entry.Matches(watched.namespace(name), name) }
	matches := func(re *regexp.Regexp) bool {
		// In a cluster, the entry may be about a collection of any database.
		return watched.cluster || re.MatchString(entry.Collection) || re.MatchString(strings.TrimPrefix(entry.Collection, watched.database+"."))
	}
	return len(k.Collections)+len(k.Patterns) == 0 || slices.ContainsFunc(k.Collections, named) || slices.ContainsFunc(k.Patterns, matches)
}

// namespace returns the collection that an item of collections names.
func (s sourceScope) namespace(name string) pipeline.Namespace {
	if !s.cluster {
		return pipeline.Namespace{Database: s.database, Collection: name}
	}
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
}
