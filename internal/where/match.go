package where

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// missing is the type of the zero RawValue, which stands for a field that does not exist.
const missing bson.Type = 0

type condition interface{ matches(doc []byte) bool }

type (
	allOf []condition
	anyOf []condition
	not   struct{ inner condition }
)

func (conditions allOf) matches(doc []byte) bool {
	return !slices.ContainsFunc(conditions, func(c condition) bool { return !c.matches(doc) })
}

func (conditions anyOf) matches(doc []byte) bool {
	return slices.ContainsFunc(conditions, func(c condition) bool { return c.matches(doc) })
}

func (n not) matches(doc []byte) bool { return !n.inner.matches(doc) }

// field matches if any of the values that its path reaches passes the test.
type field struct {
	path []string
	test test
}

func (f field) matches(doc []byte) bool { return inDocument(doc, f.path, f.test) }

func inDocument(doc []byte, path []string, t test) bool {
	switch v, rest := lookup(doc, path[0]), path[1:]; {
	case v.Type == bson.TypeArray && len(rest) > 0:
		return inArray(v.Value, rest, t)
	case v.Type == bson.TypeArray: // the test applies to the array and to its elements, but not to nested elements
		for c := bsonjson.Open(v.Value); c.Next(); {
			if t.passes(c.Value) {
				return true
			}
		}
		return t.passes(v)
	case len(rest) == 0:
		return t.passes(v)
	case v.Type == bson.TypeEmbeddedDocument:
		return inDocument(v.Value, rest, t)
	}
	return t.passes(bson.RawValue{})
}

// inArray follows a path into each document in an array, and also tries the path's first part as an index. Other
// elements give no value at all, not even a missing one.
func inArray(array []byte, path []string, t test) bool {
	for c := bsonjson.Open(array); c.Next(); {
		v := c.Value
		if v.Type == bson.TypeEmbeddedDocument && inDocument(v.Value, path, t) {
			return true
		}
		if string(c.Name) != path[0] {
			continue
		}
		var found bool
		switch {
		case len(path) == 1:
			found = t.passes(v)
		case v.Type == bson.TypeEmbeddedDocument:
			found = inDocument(v.Value, path[1:], t)
		case v.Type == bson.TypeArray:
			found = inArray(v.Value, path[1:], t)
		}
		if found {
			return true
		}
	}
	return false
}

// lookup returns the first field with the name.
func lookup(doc []byte, name string) bson.RawValue {
	for c := bsonjson.Open(doc); c.Next(); {
		if string(c.Name) == name {
			return c.Value
		}
	}
	return bson.RawValue{}
}

type test interface{ passes(v bson.RawValue) bool }

type exists struct{}

func (exists) passes(v bson.RawValue) bool { return v.Type != missing }

// set tests for membership, as $in does. It is sorted by compare.
type set []bson.RawValue

func (s set) passes(v bson.RawValue) bool {
	if v.Type == missing {
		v.Type = bson.TypeNull
	}
	_, found := slices.BinarySearchFunc(s, v, compare)
	return found
}

// orderings is a set of the possible results of compare.
type orderings uint8

const (
	below orderings = 1 << iota
	equal
	above
)

type comparison struct {
	wanted  orderings
	operand bson.RawValue
}

func (c comparison) passes(v bson.RawValue) bool {
	if v.Type == missing {
		v.Type = bson.TypeNull
	}
	// Only MinKey and MaxKey compare with other types, and NaN compares only with itself.
	isMinOrMaxKey := c.operand.Type == bson.TypeMinKey || c.operand.Type == bson.TypeMaxKey
	if !isMinOrMaxKey && (ranks[v.Type] != ranks[c.operand.Type] || isNaN(v) != isNaN(c.operand)) {
		return false
	}
	return c.wanted&(below<<(compare(v, c.operand)+1)) != 0
}
