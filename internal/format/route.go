package format

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/internal/where"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// This file checks routes and compiles them.

// Operations lists the values of route.Route.Operations.
var Operations = []pipeline.Op{pipeline.OpCopy, pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpReplace, pipeline.OpDelete}

// RouteError says what is wrong with a setting of one of Options.Routes.
type RouteError struct {
	Index int
	// Key is the setting's key in the configuration file.
	Key string
	Err error
}

func (e *RouteError) Error() string { return fmt.Sprintf("route %d: %s %v", e.Index+1, e.Key, e.Err) }
func (e *RouteError) Unwrap() error { return e.Err }

// rule is a compiled route. It never changes, so encoders can share it.
type rule struct {
	route.Route
	topic   template
	key     fieldpath.Path
	where   *where.Filter // nil if the route has none
	headers []headerTemplate
	outbox  *outboxRule // nil if the route has none
	// sharedInDatabase and sharedInCluster say that several collections may get one topic, if the source watches that.
	sharedInDatabase, sharedInCluster bool
	// replacesIllegal says that a topic gets _ for each illegal character of a collection's names, as it does in Debezium.
	replacesIllegal bool
}

type headerTemplate struct {
	name  string
	value template
}

// defaultRule applies to the collections that have no route.
var defaultRule = new(rule)

// rules holds a sink's compiled routes, in order.
type rules []*rule

// of returns the rule of a collection, which a pipeline.Need spells as name.
func (all rules) of(name string) *rule {
	for _, r := range all {
		if slices.Contains(r.Collections, name) || r.patternOf(name) != nil {
			return r
		}
	}
	return defaultRule
}

func (r *rule) patternOf(name string) *regexp.Regexp {
	for _, pattern := range r.Patterns {
		if pattern.MatchString(name) {
			return pattern
		}
	}
	return nil
}

// publishes reports whether the route publishes an operation. A route that lists operations publishes no drop or rename.
func (r *rule) publishes(op pipeline.Op) bool {
	switch {
	case op == pipeline.OpCopy && r.NoCopy:
		return false
	case r.outbox != nil:
		return r.outbox.publishes(op)
	case op == pipeline.OpMoved:
		op = pipeline.OpReplace
	}
	return len(r.Operations) == 0 || slices.Contains(r.Operations, op)
}

// readsDocuments reports whether a document's fields decide its records' key, or whether it has records. An outbox reads
// only those of inserts, which always have them.
func (r *rule) readsDocuments() bool { return r.outbox == nil && (r.Key != "" || r.where != nil) }

// impliesDeletes reports whether an update or a replacement that takes a document away from its key gives a delete.
func (r *rule) impliesDeletes(op pipeline.Op) bool {
	return r.readsDocuments() && !r.NoImpliedDeletes && (r.publishes(op) || r.publishes(pipeline.OpDelete))
}

// needsImages reports whether the route needs the exact document before and after each change. An event log has no changes.
func (r *rule) needsImages() bool {
	keysDeletes := r.Key != "" && r.publishes(pipeline.OpDelete)
	return r.Sequence == "" && (keysDeletes || r.impliesDeletes(pipeline.OpUpdate) || r.impliesDeletes(pipeline.OpReplace))
}

// rules compiles the routes. Its error is a *RouteError.
func (o Options) rules() (rules, error) {
	var all rules
	for i, spec := range o.Routes {
		r := &rule{Route: spec, key: fieldpath.New(spec.Key), replacesIllegal: o.Format == Debezium}
		for _, setting := range []struct {
			key     string
			compile func() error
		}{
			{"from", r.checkFrom},
			{"outbox", func() error { return r.compileOutbox(o) }},
			{"topic", r.compileTopic},
			{"operations", r.checkOperations},
			{"where", r.compileWhere},
			{"include_fields", r.checkIncludeFields},
			{excludeFields, r.checkExcludeFields},
			{"key", func() error { return r.checkKey(o) }},
			{"sequence", r.checkSequence},
			{"collection_in_key", r.checkCollectionInKey},
			{"headers", r.compileHeaders},
		} {
			if err := setting.compile(); err != nil {
				return nil, &RouteError{Index: i, Key: setting.key, Err: err}
			}
		}
		r.Collections = slices.DeleteFunc(slices.Clone(r.Collections), func(name string) bool { return all.of(name) != defaultRule })
		all = append(all, r)
	}
	for _, r := range all {
		r.sharedInDatabase, r.sharedInCluster = all.mayShareTopic(r, false), all.mayShareTopic(r, true)
	}
	return all, nil
}

func (r *rule) checkFrom() error {
	if len(r.Collections)+len(r.Patterns) == 0 || slices.Contains(r.Patterns, nil) {
		return errors.New("is empty; expected the name of a collection or a pattern")
	}
	return nil
}

func (r *rule) compileTopic() (err error) {
	if r.Topic == "" {
		return nil
	}
	r.topic, err = parseTemplate(r.Topic, r.placeholders())
	if err != nil {
		return err
	}
	if CheckTopic(r.topic.expand(func(string) string { return "x" })) != nil {
		return errors.New("cannot give a legal name; expected " + legalTopicText)
	}
	return nil
}

func (r *rule) checkOperations() error {
	for _, op := range r.Operations {
		if !slices.Contains(Operations, op) {
			return fmt.Errorf("has %q; expected copy, insert, update, replace or delete", op)
		}
	}
	if !slices.ContainsFunc(Operations, r.publishes) {
		return errors.New("has only copy, which the route turns off; expected another operation, or no copy: false")
	}
	return nil
}

func (r *rule) compileWhere() (err error) {
	if len(r.Where) <= len(emptyDocument) {
		return nil
	}
	r.where, err = where.Compile(r.Where)
	if err != nil {
		return fmt.Errorf("is not a valid filter: %w", err)
	}
	return nil
}

func (r *rule) checkIncludeFields() error {
	if len(r.IncludeFields) > 0 && len(r.ExcludeFields) > 0 {
		return errors.New("is given together with exclude_fields; expected one of the two")
	}
	return checkPaths(slices.DeleteFunc(slices.Clone(r.IncludeFields), isInID))
}

func (r *rule) checkExcludeFields() error { return checkPaths(r.ExcludeFields) }

func checkPaths(paths []string) error {
	for _, path := range paths {
		if problem := pathProblem(strings.Split(path, ".")); problem != "" {
			return fmt.Errorf("has %q, which %s", path, problem)
		}
	}
	return nil
}

func isInID(path string) bool { return overlaps(path, "_id") }

// overlaps reports whether two dotted paths are the same, or one leads into the other.
func overlaps(a, b string) bool {
	return a == b || strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".")
}

func checkFieldPath(path string) error {
	invalid := func(step string) bool { return step == "" || step[0] == '$' || strings.ContainsAny(step, "*\x00") }
	if slices.ContainsFunc(strings.Split(path, "."), invalid) {
		return errors.New("is not the path of a field; expected one such as customer.id")
	}
	return nil
}

// checkKey finds the exclusions that are certain to cover the key. Encoder.routingOf finds the others, once it has a
// collection's name.
func (r *rule) checkKey(o Options) error {
	if r.Key == "" {
		return nil
	}
	if o.DocumentKey {
		return errors.New("is given together with id: document_key; expected one of the two")
	}
	excluded := slices.Clone(r.ExcludeFields)
	entries, _ := o.exclusions() // Validate reports the error.
	for _, entry := range entries {
		names := func(name string) bool { return entry.Matches(pipeline.Namespace{Collection: name}, name) }
		same := func(pattern *regexp.Regexp) bool {
			return entry.Pattern != nil && entry.Pattern.String() == pattern.String()
		}
		if entry.Pattern == everyCollection || slices.ContainsFunc(r.Collections, names) || slices.ContainsFunc(r.Patterns, same) {
			excluded = append(excluded, entry.Paths...)
		}
	}
	if r.keyOverlaps(excluded) {
		return errors.New("is covered by exclude_fields, and every record would show it; expected a field that is not excluded")
	}
	return checkFieldPath(r.Key)
}

func (r *rule) keyOverlaps(paths []string) bool {
	return r.Key != "" && slices.ContainsFunc(paths, func(path string) bool { return overlaps(path, r.Key) })
}

func (r *rule) checkSequence() error {
	switch {
	case r.Sequence == "":
		return nil
	case r.aggregateKey() == "":
		return errors.New("is given without key; expected a key that names the field by which the events form aggregates")
	case overlaps(r.aggregateKey(), r.Sequence):
		return errors.New("overlaps the key; expected separate fields")
	}
	return checkFieldPath(r.Sequence)
}

func (r *rule) checkCollectionInKey() error {
	if slices.Contains([]string{"id", "_id", "$op", r.Key}, r.CollectionKeyName) && r.CollectionKeyName != "" || strings.ContainsRune(r.CollectionKeyName, 0) {
		return errors.New("is a name that the key cannot take; expected one such as collection")
	}
	return nil
}

func (r *rule) compileHeaders() error {
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		if name == "" || name == documentHeader {
			return fmt.Errorf("has the name %q; expected one that is neither empty nor tidemark's own", name)
		}
		value, err := parseTemplate(r.Headers[name], append(r.placeholders(), opPlaceholder))
		if err != nil {
			return err
		}
		r.headers = append(r.headers, headerTemplate{name, value})
	}
	return nil
}
