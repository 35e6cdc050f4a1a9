package config

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/where"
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
		_, err = where.Compile(raw)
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

// wrappers holds the Extended JSON keys that stand for a typed value, each with a description of what it must contain.
var wrappers = map[string]string{
	"$oid":               "24 hex digits",
	"$date":              "a time such as 2026-01-02T15:04:05Z",
	"$numberInt":         "a whole number of 32 bits",
	"$numberLong":        "a whole number of 64 bits",
	"$numberDouble":      "a number, NaN, Infinity or -Infinity",
	"$numberDecimal":     "a number of at most 34 digits",
	"$uuid":              "32 hex digits as 8-4-4-4-12",
	"$binary":            "{base64: TEXT, subType: HEX}",
	"$timestamp":         "{t: SECONDS, i: COUNT}",
	"$regularExpression": "{pattern: TEXT, options: TEXT}",
	"$symbol":            "a string",
	"$minKey":            "1",
	"$maxKey":            "1",
}

var (
	leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)
	wholeNumber = regexp.MustCompile(`^[-+]?[0-9_]+$`)
)

// literal converts a value of a where filter to BSON. Unlike in the rest of the file, the value has the type that YAML
// gives it. The result is nil, or of a type that bson.Marshal accepts.
func (f field) literal() any {
	switch f.node.Kind {
	case yaml.SequenceNode:
		array := bson.A{}
		for _, item := range f.list("", 0) {
			array = append(array, item.literal())
		}
		return array
	case yaml.MappingNode:
		entries, _ := f.entries("")
		if i := slices.IndexFunc(entries, func(e field) bool { return wrappers[e.key] != "" }); i >= 0 {
			return entries[i].wrapperValue(len(entries) == 1)
		}
		doc := bson.D{}
		for _, e := range entries {
			if e.key != "" {
				e.report(checkName("field name", e.key))
			}
			doc = append(doc, bson.E{Key: e.key, Value: e.literal()})
		}
		return doc
	}
	return f.scalarLiteral()
}

func (f field) scalarLiteral() any {
	text, tag := f.node.Value, f.node.ShortTag()
	switch {
	case tag == "!!null" && text == "": // {a:1} without a space also gives this: the key "a:1" with no value
		f.fail("has no value", "a value after a colon and a space, or null")
	case tag == "!!null":
	case tag == "!!bool":
		return decodeScalar[bool](f, "true or false")
	case tag == "!!timestamp":
		return f.milliseconds(decodeScalar[time.Time](f, wrappers["$date"]))
	case tag != "!!int" && tag != "!!float":
		text, _ := f.expanded()
		return text
	case leadingZero.MatchString(text):
		f.fail("YAML may read a number with a leading zero as octal", "quotes around a string, or a number without the zero")
	case tag == "!!float" && (!wholeNumber.MatchString(text) || f.node.Style&yaml.TaggedStyle != 0):
		return decodeScalar[float64](f, "a number")
	default: // YAML rounds a whole number that is too large for it to a float
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 0, 64)
		if err != nil {
			f.fail("is not a 64-bit integer", "{$numberDecimal: DIGITS} for a larger one, or quotes around a string")
		}
		return n
	}
	return nil
}

func decodeScalar[T any](f field, expected string) (value T) {
	if f.node.Decode(&value) != nil {
		f.fail("does not match its YAML tag", expected)
	}
	return value
}

func (f field) milliseconds(t time.Time) bson.DateTime {
	if t.Nanosecond()%int(time.Millisecond) != 0 {
		f.fail("is more precise than a MongoDB date", "at most three decimals")
	}
	return bson.NewDateTimeFromTime(t)
}

// wrapperValue reads the value of an Extended JSON key such as $oid. alone says whether it is its mapping's only key.
func (f field) wrapperValue(alone bool) any {
	if !alone {
		f.fail("cannot be combined with other keys", "a mapping of its own, as in {$gt: {"+f.key+": …}}")
		return nil
	}
	if f.key == "$date" && f.node.Kind == yaml.ScalarNode {
		if f.node.ShortTag() == "!!timestamp" {
			return f.scalarLiteral()
		}
		text, ok := f.text(wrappers[f.key])
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if t, err := time.Parse(layout, text); err == nil {
				return f.milliseconds(t)
			}
		}
		if ok { // a bare number might be seconds, milliseconds or a year
			f.fail("is not a time", wrappers[f.key])
		}
		return nil
	}
	problems := len(f.d.problems)
	text, err := json.Marshal(map[string]map[string]any{"v": {f.key: f.extendedJSON()}})
	var doc bson.Raw
	if err == nil {
		err = bson.UnmarshalExtJSON(text, false, &doc)
	}
	if err != nil {
		if len(f.d.problems) == problems {
			f.fail("is not valid Extended JSON", wrappers[f.key])
		}
		return nil
	}
	return doc.Lookup("v")
}

// extendedJSON gives each value inside a wrapper the JSON type that its key requires, so that quotes in the YAML make
// no difference, and a number can come from a variable.
func (f field) extendedJSON() any {
	switch f.node.Kind {
	case yaml.ScalarNode:
		text, _ := f.expanded()
		if slices.Contains([]string{"t", "i", "$minKey", "$maxKey"}, f.key) {
			return json.Number(text)
		}
		return text
	case yaml.MappingNode:
		entries, _ := f.entries("")
		object := map[string]any{}
		for _, e := range entries {
			object[e.key] = e.extendedJSON()
		}
		return object
	}
	return nil
}
