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

// exclusion checks what an entry of exclude_collections or exclude_fields is about. A name may have its
// database or not, whichever way the source is set up.
func (f field) exclusion(text string) (pipeline.Exclusion, bool) {
	entry, err := format.ParseExclusion(text)
	if err != nil {
		return entry, f.report(flawOf(err, wantExclusions))
	}
	return entry, entry.Pattern != nil || f.report(checkCollection("", text))
}

func decodeExcludedCollections(f field, k *Kafka, watched scope) (texts []string) {
	left := slices.Clone(k.Collections)
	for _, item := range f.list(wantExclusions, 0) {
		text, ok := item.text(wantExclusions)
		if !ok || !item.isOneItem(f, text) {
			continue
		}
		if entry, ok := item.exclusion(text); ok {
			texts = append(texts, text)
			left = slices.DeleteFunc(left, func(name string) bool { return entry.Matches(watched.namespace(name), name) })
		}
	}
	if len(k.Collections) > 0 && len(left)+len(k.Patterns) == 0 {
		f.fail("leaves out every one of collections", "at least one collection to publish")
	}
	return texts
}

// decodeExcludedFields refuses the name of a collection that is not published, since a slip in it would
// publish the very fields that were to be kept back.
func decodeExcludedFields(f field, k *Kafka, watched scope) map[string][]string {
	const want = "a list of dotted paths"
	entries, _ := f.entries("a mapping from collections to lists of dotted paths")
	excluded := map[string][]string{}
	for _, e := range entries {
		entry, ok := e.exclusion(e.key)
		if ok && entry.Pattern == nil && !k.mayPublish(entry, watched) {
			e.fail("names a collection that is not published", cmp.Or(orList(k.Collections), "one that a pattern under collections matches"))
		}
		if isNull(e.node) && f.node.Style&yaml.FlowStyle != 0 { // YAML reads {customers: ssn, email} so, and the second field would be published
			e.fail("has no value", want+" in [ ]")
		}
		for _, item := range e.list(want, 0) {
			if path, ok := item.text(want); ok && item.isOneItem(e, path) {
				excluded[e.key] = append(excluded[e.key], path)
			}
		}
	}
	return excluded
}

// isOneItem refuses "ssn, email" in place of a list. As one name it would match nothing, and both would be published.
func (f field) isOneItem(list field, text string) bool {
	if list.node.Kind == yaml.SequenceNode || !strings.Contains(text, ",") || strings.HasPrefix(text, "/") {
		return true
	}
	f.fail("is a single value with a comma in it", "a list in [ ], with quotes around a name that does hold a comma")
	return false
}

// mayPublish reports whether the sink can select a collection that the entry names.
func (k *Kafka) mayPublish(entry pipeline.Exclusion, watched scope) bool {
	named := func(name string) bool { return entry.Matches(watched.namespace(name), name) }
	matches := func(re *regexp.Regexp) bool {
		// In a cluster, the entry may be about a collection of any database.
		return watched.cluster || re.MatchString(entry.Collection) || re.MatchString(strings.TrimPrefix(entry.Collection, watched.database+"."))
	}
	return len(k.Collections)+len(k.Patterns) == 0 || slices.ContainsFunc(k.Collections, named) || slices.ContainsFunc(k.Patterns, matches)
}

// namespace returns the collection that an item of collections names.
func (s scope) namespace(name string) pipeline.Namespace {
	if !s.cluster {
		return pipeline.Namespace{Database: s.database, Collection: name}
	}
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
}
