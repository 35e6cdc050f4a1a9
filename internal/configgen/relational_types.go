package configgen

import (
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// This file chooses the type and the conversion of a column. A conversion is chosen only if it is the one way to read
// every sampled value, and rounds none. If it needs a fact that only the user has, the column gets a type that loses
// nothing, and a comment names the key.

const legacyUUIDAdvice = "only you know the driver that wrote them; legacy_uuid: java, csharp or python on the table allows"

// chooseColumn returns the column for a field, which is at this path from the root of its documents.
func chooseColumn(f *sample.Field, source []string, references references) column {
	name := lastName(source)
	c, isReference := references.column(f, source)
	if !isReference {
		c = convertedColumn(f, name)
	}
	c.field = f
	if f.Values[sample.Array] > 0 && c.Type != mapping.TypeJSONB {
		c.Type += "[]"
		c.Wrap = len(f.Values.Without(sample.Array, sample.Null)) > 0
	}
	return c
}

// lastName returns the name of the field at the end of a path, or for a map's values that of the map.
func lastName(path []string) string {
	for _, name := range slices.Backward(path) {
		if name != anyKey {
			return name
		}
	}
	return ""
}

func ofType(t mapping.Type, comment string) column {
	return column{Column: mapping.Column{Type: t}, comment: comment}
}

// convertedColumn returns the column for a single value or element of a field that refers to no sampled collection.
func convertedColumn(f *sample.Field, name string) column {
	items := f.Items()
	plain := ofType(scalarType(items, isKey(name)), "")
	switch {
	case items.Only(sample.String, sample.UnstorableString):
		plain.Type = mapping.TypeText // jsonb cannot hold a NUL either.
	case items[sample.LegacyUUID] > 0 && items.Only(sample.LegacyUUID, sample.UUID):
		return ofType(mapping.TypeBytea, legacyUUIDAdvice+" type: uuid")
	case items.Only(sample.ObjectID, sample.String) && len(items) > 1:
		return ofType(mapping.TypeText, "") // An ObjectId and its hex digits give the same text.
	}
	switch {
	case items[sample.String] > 0 && items.Only(sample.String, sample.Date, sample.UUID):
		return readStrings(f, plain)
	case items.Only(sample.Int, sample.Long, sample.Double, sample.Date, sample.String) && !items.Only(sample.Date):
		return readNumbers(f, name, plain)
	}
	return plain
}

// readStrings returns the column for strings, which may be mixed with dates or UUIDs. plain is the column without a conversion.
func readStrings(f *sample.Field, plain column) column {
	others := f.Items().Without(sample.String)
	readings := slices.DeleteFunc(f.StringReadings(), func(r mapping.Column) bool {
		return len(others) > 0 && r.Type != scalarType(others, false)
	})
	if len(readings) == 0 {
		return plain
	}
	first := readings[0]
	switch {
	case first.Zone != "" && first.Format == "":
		plain.comment = "some times name no zone; type: timestamptz with a zone, as in zone: UTC, converts them"
	case first.Round:
		plain.comment = "times finer than a microsecond, which these keys would round: " + conversionKeys(first)
	case first.Format != "" && len(readings) > 1:
		plain.comment = fmt.Sprintf("day and month could be either way round; choose %s or format: %s", conversionKeys(first), value(readings[1].Format))
	case first.Type == mapping.TypeTimestamp:
		return column{Column: first, comment: "the times name no zone; type: timestamptz with a zone, as in zone: UTC, converts them"}
	default:
		return column{Column: first}
	}
	return plain
}

// readNumbers returns the column for numbers, which may be mixed with dates and strings. They are taken for times only
// if both their range and the field's name say so, since a phone number or an amount can be in that range too.
func readNumbers(f *sample.Field, name string, plain column) column {
	readings := f.NumberReadings()
	stringsAreTimes := f.Items()[sample.String] == 0 || slices.ContainsFunc(f.StringReadings(), func(r mapping.Column) bool {
		return r.Type == mapping.TypeTimestamptz && r.Format == "" && !r.Round
	})
	isTime, namedUnit := nameSaysTime(name)
	switch {
	case !stringsAreTimes || isKey(name):
	case len(readings) == 0 && isTime:
		plain.comment = "if these count from 1970, type: timestamptz with unit: s, ms, us or ns converts them"
	case len(readings) == 0:
	case isTime && !readings[0].Round && (namedUnit == "" || namedUnit == readings[0].Unit):
		return column{Column: readings[0], comment: "the name and the range of the numbers say that they are times"}
	default:
		plain.comment = "if these are times, these keys convert them: " + conversionKeys(readings[0])
	}
	return plain
}
