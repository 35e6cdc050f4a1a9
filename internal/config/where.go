package config

import (
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const wantFilter = "a filter such as {status: {$ne: draft}}"

// decodeWhere returns nil for a filter with no condition.
func decodeWhere(f field) bson.Raw {
	if f.node.Kind != yaml.MappingNode {
		f.fail(describe(f.node), wantFilter)
		return nil
	}
	problems := len(f.d.problems)
	filter, isDocument := f.literal().(bson.D)
	switch {
	case len(f.d.problems) > problems:
	case !isDocument:
		f.fail("is a single value", wantFilter)
	case len(filter) > 0:
		raw, found := compileFilter(filter)
		if found != nil && !f.blame(func(filter bson.D) bson.D { return filter }) {
			f.report(found)
		}
		return raw
	}
	return nil
}

func compileFilter(filter bson.D) (bson.Raw, *flaw) {
	raw, err := bson.Marshal(filter)
	if err == nil {
		_, err = mapper.Compile(mapping.Spec{Where: raw})
	}
	for errors.Unwrap(err) != nil { // down to the reason, since the problem has a place of its own
		err = errors.Unwrap(err)
	}
	if err != nil {
		return nil, flawOf(err, "a filter as docs/tables.md describes it")
	}
	return raw, nil
}

// blame finds the lines of a refused filter, by trying each of f's entries as the only one. It reports
// the innermost that are refused, and whether there were any. nest makes a filter of what f holds.
func (f field) blame(nest func(bson.D) bson.D) (blamed bool) {
	entries, _ := f.entries("")
	for _, e := range entries {
		value := e.literal()
		_, found := compileFilter(nest(bson.D{{Key: e.key, Value: value}}))
		if found == nil {
			continue
		}
		blamed = true
		deeper := false
		switch value := value.(type) {
		case bson.D:
			if len(value) > 0 && strings.HasPrefix(value[0].Key, "$") && !strings.HasPrefix(e.key, "$") || e.key == "$not" {
				deeper = e.blame(func(inner bson.D) bson.D { return nest(bson.D{{Key: e.key, Value: inner}}) })
			}
		case bson.A:
			for i, item := range e.list("", 0) {
				if _, isFilter := value[i].(bson.D); isFilter && (e.key == "$and" || e.key == "$or" || e.key == "$nor") {
					deeper = item.blame(nest) || deeper
				}
			}
		}
		if !deeper {
			e.report(found)
		}
	}
	return blamed
}
