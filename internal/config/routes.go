package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/glob"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

const (
	wantRoutes = "a list of routes, each a mapping with from"
	wantPaths  = "a list of dotted paths"
)

func decodeRoutes(f field, k *Kafka, watched sourceScope) (routes []route.Route) {
	for _, item := range f.list(wantRoutes, 0) {
		routes = append(routes, decodeRoute(item, k, watched))
	}
	return routes
}

func decodeRoute(f field, k *Kafka, watched sourceScope) (r route.Route) {
	f.decode(
		required("from", wantFrom, func(f field) {
			r.Collections, r.Patterns = decodeRouteFrom(f, watched)
			checkPublished(f, r.Collections, k)
		}),
		optional("topic", func(f field) { r.Topic, _ = f.text("the name of a topic") }),
		optional("key", func(f field) { r.Key, _ = f.text("a dotted path") }),
		optional("sequence", func(f field) { r.Sequence, _ = f.text("a dotted path") }),
		optional("collection_in_key", func(f field) { decodeCollectionInKey(f, &r) }),
		optional("operations", func(f field) { r.Operations = decodeOperations(f) }),
		optional("where", func(f field) { r.Where = decodeWhere(f) }),
		optional("implied_deletes", func(f field) { r.NoImpliedDeletes = !f.boolean() }),
		optional("include_fields", func(f field) { r.IncludeFields = decodePaths(f, 1) }),
		optional("exclude_fields", func(f field) { r.ExcludeFields = decodePaths(f, 0) }),
		optional("headers", func(f field) { r.Headers = decodeHeaders(f) }),
		optional("outbox", func(f field) { r.Outbox = decodeOutbox(f) }),
		optional("copy", func(f field) { r.NoCopy = !f.boolean() }),
	)
	return r
}

// decodeRouteFrom reads a route's names and patterns. If the source watches a cluster, a name without a database stands
// for that collection in every database, as it does under exclude_fields.
func decodeRouteFrom(f field, watched sourceScope) (names []string, patterns []*regexp.Regexp) {
	for _, item := range f.list(wantFrom, 1) {
		text, ok := item.text(wantFrom)
		_, hasWildcard := glob.PatternFor(text)
		switch {
		case !ok:
		case watched.cluster && !hasWildcard && !strings.ContainsAny(text, "./$,"):
			patterns = append(patterns, regexp.MustCompile(`^[^.]+\.`+regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD"))+"$"))
		default:
			itemNames, itemPatterns := decodeSelection(item, wantFrom, watched)
			names, patterns = append(names, itemNames...), append(patterns, itemPatterns...)
		}
	}
	return names, patterns
}

// checkPublished rejects a route for a collection that the sink does not publish. The name is probably a typo, and the
// collection that was meant would then be published without its route.
func checkPublished(from field, names []string, k *Kafka) {
	needs := format.Options{ExcludeCollections: k.Format.ExcludeCollections}.Needs(k.Collections, k.Patterns, nil)
	for _, name := range names {
		selects := func(need pipeline.Need) bool { return need.Selects(name) }
		if !slices.ContainsFunc(needs, selects) {
			from.fail("names a collection that is not published", "one that collections selects, and exclude_collections does not")
		}
	}
}

// decodeCollectionInKey reads true, false, or the name of the key's member.
func decodeCollectionInKey(f field, r *route.Route) {
	text, ok := f.text("true, false or a name")
	switch {
	case !ok:
	case text == "true", text == "false":
		r.CollectionInKey = new(text == "true")
	default:
		r.CollectionInKey, r.CollectionKeyName = new(true), text
	}
}

func decodeOperations(f field) (operations []pipeline.Op) {
	for _, item := range f.list("a list of "+orList(format.Operations), 1) {
		var op pipeline.Op
		oneOf(&op, format.Operations...)(item)
		operations = append(operations, op)
	}
	return operations
}

func decodePaths(f field, least int) (paths []string) {
	for _, item := range f.list(wantPaths, least) {
		if path, ok := item.text(wantPaths); ok && item.checkNoCommaList(f, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func decodeHeaders(f field) map[string]string {
	entries, _ := f.entries("a mapping from headers' names to their values")
	headers := map[string]string{}
	for _, e := range entries {
		headers[e.key], _ = e.text(`text, in quotes if it begins with a placeholder such as "{op}"`)
	}
	return headers
}

// reportRouteError reports an error about a route at the line of its setting, and returns whether the error is one.
func reportRouteError(sink field, err error) bool {
	invalid, ok := errors.AsType[*format.RouteError](err)
	if ok {
		sink.lookup("routes").list(wantRoutes, 0)[invalid.Index].lookup(invalid.Key).report(withExpected(invalid.Err, "a route as docs/routes.md describes it"))
	}
	return ok
}
