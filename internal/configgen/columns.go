package configgen

import (
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A Postgres row must fit in 8 kB even with each long value moved out of it, which leaves up to 24 bytes.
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

// largeSample is how many values of one kind it takes to believe that a field has no other kind of number.
const largeSample = 1000

// isKey reports whether a field is named as one that holds other documents' _ids is, such as user_id or tagIds.
var isKey = regexp.MustCompile(`(^|[_ -])(?i:ids?)$|[a-z0-9](Id|ID)s?$`).MatchString

// scalarType gives a number the type numeric, which takes every kind: JavaScript writes a total of 10 as an int and
// one of 19.99 as a double. It is never integer, since most drivers write an int until the day a number outgrows one.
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

// chosenFields returns the commonest fields that can have a column, at most limit, in their own order.
func chosenFields(c *sample.Collection, limit int) []*sample.Field {
	fields := slices.DeleteFunc(slices.Clone(c.Fields), func(f *sample.Field) bool { return !hasPath(f.Name) })
	commonest := slices.SortedStableFunc(slices.Values(fields), func(a, b *sample.Field) int { return b.Values.Total() - a.Values.Total() })
	commonest = commonest[:min(limit, len(commonest))]
	return slices.DeleteFunc(fields, func(f *sample.Field) bool { return !slices.Contains(commonest, f) })
}

// hasPath reports whether the file can name the field.
func hasPath(field string) bool {
	return field != "" && utf8.ValidString(field) && !mayHoldSecret(field)
}
