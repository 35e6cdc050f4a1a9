package configgen

import (
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// maxColumns keeps a row within Postgres's limit of 8 kB. Even a long value that is stored out of line takes up to 24
// bytes of the row.
const maxColumns = 200

func idKind(ids sample.Tally) mapping.IDKind {
	switch {
	case ids.Only(sample.ObjectID):
		return mapping.IDObjectID
	case ids.Only(sample.String):
		return mapping.IDString
	case ids.Only(sample.Int, sample.Long):
		return mapping.IDBigint
	case ids.Only(sample.UUID):
		return mapping.IDUUID
	}
	return mapping.IDAny
}

func columnType(f *sample.Field) mapping.Type {
	if !withoutNull(f.Values).Only(sample.Array) {
		return scalarType(f.Values, isKey(f.Name))
	}
	if element := scalarType(f.Elements, isKey(f.Name)); element != mapping.TypeJSONB {
		return element + "[]"
	}
	return mapping.TypeJSONB
}

// largeSample is how many numbers of one kind a field must have before we trust that it has no other kind.
const largeSample = 1000

// isKey reports whether a field's name suggests that it refers to other documents, as user_id and tagIds do.
var isKey = regexp.MustCompile(`(^|[_ -])(?i:ids?)$|[a-z0-9](Id|ID)s?$`).MatchString

// scalarType chooses a column type for the values. Numbers get numeric by default, because it accepts every kind:
// JavaScript stores a total of 10 as an int and one of 19.99 as a double. They never get integer, because most drivers
// store an int until the day a number outgrows it.
func scalarType(values sample.Tally, key bool) mapping.Type {
	values = withoutNull(values)
	large := values.Total() >= largeSample
	switch {
	case values.Only(sample.String):
		return mapping.TypeText
	case values.Only(sample.Bool):
		return mapping.TypeBoolean
	case values.Only(sample.Int, sample.Long) && (key || large):
		return mapping.TypeBigint
	case values.Only(sample.Double) && large:
		return mapping.TypeDouble
	case values.Only(sample.Int, sample.Long, sample.Double, sample.Decimal):
		return mapping.TypeNumeric
	case values.Only(sample.Date):
		return mapping.TypeTimestamptz
	case values.Only(sample.ObjectID):
		return mapping.TypeID
	case values.Only(sample.UUID):
		return mapping.TypeUUID
	case values.Only(sample.Binary):
		return mapping.TypeBytea
	}
	return mapping.TypeJSONB
}

func withoutNull(values sample.Tally) sample.Tally {
	values = maps.Clone(values)
	delete(values, sample.Null)
	return values
}

// chosenFields returns up to limit of the most common fields that can have a column, in their original order.
func chosenFields(c *sample.Collection, limit int) []*sample.Field {
	fields := slices.DeleteFunc(slices.Clone(c.Fields), func(f *sample.Field) bool { return !hasPath(f.Name) })
	mostCommon := slices.SortedStableFunc(slices.Values(fields), func(a, b *sample.Field) int { return b.Values.Total() - a.Values.Total() })
	mostCommon = mostCommon[:min(limit, len(mostCommon))]
	return slices.DeleteFunc(fields, func(f *sample.Field) bool { return !slices.Contains(mostCommon, f) })
}

// hasPath reports whether the configuration can refer to the field by a path.
func hasPath(field string) bool {
	return field != "" && utf8.ValidString(field) && !mayHoldSecret(field)
}
