package configgen

import (
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const commentColumn = 42 // where a comment starts, if its line is shorter

func (w *yamlWriter) tables(collections []*sample.Collection, columnLimit int) {
	for i, name := range tableNames(collections) {
		c := collections[i]
		w.tableHeader(name, c)
		if c.Documents > 0 {
			w.columns(c, chosenFields(c.Fields, columnLimit))
		}
	}
}

// tableHeader writes a table's name, its collection and, if any document was read, its kind of id.
func (w *yamlWriter) tableHeader(name string, c *sample.Collection) {
	if c.Documents == 0 && name == c.Name {
		w.line(4, "%s: {} # %s", key(name), describeSample(c))
		return
	}
	w.line(4, "%s: # %s", key(name), describeSample(c))
	if name != c.Name {
		w.line(5, "from: %s", value(c.Name))
	}
	if c.Documents == 0 {
		return
	}
	ids := c.ID.Values
	comment := ids.String()
	if ids.Only(sample.LegacyUUID) {
		comment = joinComments(comment, legacyUUIDAdvice+" id: uuid")
	}
	w.lineWithComment(5, "id: "+string(idKind(ids)), comment)
}

// describeSample says how much of a collection was sampled.
func describeSample(c *sample.Collection) string {
	switch {
	case c.Documents == 0 && c.TimedOut:
		return "not sampled in time, so the column doc holds each whole document"
	case c.Documents == 0:
		return "empty, so the column doc holds each whole document"
	case c.TimedOut:
		return fmt.Sprintf("read %d of about %d documents before the time was up", c.Documents, c.Estimated)
	}
	return fmt.Sprintf("read %d of about %d documents", c.Documents, max(c.Estimated, int64(c.Documents)))
}

func (w *yamlWriter) columns(c *sample.Collection, fields []*sample.Field) {
	if len(fields) == 0 {
		w.line(5, "# No columns, so the column doc holds each whole document.")
		return
	}
	originals := make([]string, len(fields))
	for i, f := range fields {
		originals[i] = f.Name
	}
	names := distinctNames(originals, columnName, reservedColumns)
	w.line(5, "columns:")
	for i, f := range fields {
		column := mapping.Column{Name: names[i], Type: columnType(f)}
		if names[i] != f.Name {
			column.Path = mapper.FieldPath(f.Name)
		}
		w.lineWithComment(6, columnEntry(column), describeValues(f, c.Documents))
	}
	if c.MoreFields || len(fields) < len(c.Fields) {
		whole := distinctNames([]string{"doc"}, columnName, names)[0]
		w.lineWithComment(6, whole+": {path: ., type: jsonb}", "for the other fields, which are too many or cannot be named by a path")
	}
}

func describeValues(f *sample.Field, documents int) string {
	comment := f.Values.String()
	if missing := documents - f.Values.Total(); missing > 0 {
		comment += fmt.Sprintf(", %d missing", missing)
	}
	if len(f.Elements) > 0 {
		comment += "; elements: " + f.Elements.String()
	}
	return comment
}

func (w *yamlWriter) lineWithComment(depth int, entry, comment string) {
	w.line(depth, "%s%*s # %s", entry, max(0, commentColumn-2*depth-utf8.RuneCountInString(entry)), "", comment)
}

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
	if !f.Values.Without(sample.Null).Only(sample.Array) {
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
	values = values.Without(sample.Null)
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
	case values.Only(sample.Binary, sample.LegacyUUID):
		return mapping.TypeBytea
	}
	return mapping.TypeJSONB
}

// chosenFields returns up to limit of the most common fields that can have a column, in their original order.
func chosenFields(all []*sample.Field, limit int) []*sample.Field {
	fields := slices.DeleteFunc(slices.Clone(all), func(f *sample.Field) bool { return !hasPath(f.Name) })
	mostCommon := slices.SortedStableFunc(slices.Values(fields), func(a, b *sample.Field) int { return b.Values.Total() - a.Values.Total() })
	mostCommon = mostCommon[:min(limit, len(mostCommon))]
	return slices.DeleteFunc(fields, func(f *sample.Field) bool { return !slices.Contains(mostCommon, f) })
}

// hasPath reports whether the configuration can refer to the field by a path.
func hasPath(field string) bool {
	return field != "" && utf8.ValidString(field) && !mayHoldSecret(field)
}
