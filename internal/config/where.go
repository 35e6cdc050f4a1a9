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
		raw, err := compileFilter(filter)
		if err != nil && !f.reportInvalidEntries(func(filter bson.D) bson.D { return filter }) {
			f.report(err)
		}
		return raw
	}
	return nil
}

func compileFilter(filter bson.D) (bson.Raw, error) {
	raw, err := bson.Marshal(filter)
	if err == nil {
		_, err = mapper.Compile(mapping.Spec{Where: raw})
	}
	for errors.Unwrap(err) != nil { // keep only the reason, because the report has its own location
		err = errors.Unwrap(err)
	}
	if err != nil {
		return nil, withExpected(err, "a filter as docs/tables.md describes it")
	}
	return raw, nil
}

// reportInvalidEntries finds the lines at which an invalid filter is wrong, by compiling each of f's entries alone.
// It reports the innermost entries that fail, and returns whether there were any. nest wraps an entry in the operators
// that enclose f, so that it forms a whole filter.
func (f field) reportInvalidEntries(nest func(bson.D) bson.D) (reported bool) {
	entries, _ := f.entries("")
	for _, e := range entries {
		value := e.literal()
		_, err := compileFilter(nest(bson.D{{Key: e.key, Value: value}}))
		if err == nil {
			continue
		}
		reported = true
		reportedInside := false
		switch value := value.(type) {
		case bson.D:
			if len(value) > 0 && strings.HasPrefix(value[0].Key, "$") && !strings.HasPrefix(e.key, "$") || e.key == "$not" {
				reportedInside = e.reportInvalidEntries(func(inner bson.D) bson.D { return nest(bson.D{{Key: e.key, Value: inner}}) })
			}
		case bson.A:
			for i, item := range e.list("", 0) {
				if _, isFilter := value[i].(bson.D); isFilter && (e.key == "$and" || e.key == "$or" || e.key == "$nor") {
					reportedInside = item.reportInvalidEntries(nest) || reportedInside
				}
			}
		}
		if !reportedInside {
			e.report(err)
		}
	}
	return reported
}
