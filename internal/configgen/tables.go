package configgen

import (
	"fmt"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
)

const commentColumn = 42 // where a comment starts, if its line is shorter

func (w *yamlWriter) tables(collections []*sample.Collection, columnLimit int) {
	originals := make([]string, len(collections))
	for i, c := range collections {
		originals[i] = c.Name
	}
	for i, name := range tableNames(originals) {
		c := collections[i]
		if c.Documents == 0 && name == c.Name {
			w.line(4, "%s: {} # %s", key(name), describeSample(c))
			continue
		}
		w.line(4, "%s: # %s", key(name), describeSample(c))
		if name != c.Name {
			w.line(5, "from: %s", value(c.Name))
		}
		if c.Documents > 0 {
			w.lineWithComment(5, "id: "+string(idKind(c.ID)), c.ID.String())
			w.columns(c, chosenFields(c, columnLimit))
		}
	}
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
		entry := fmt.Sprintf("%s: %s", key(names[i]), columnType(f))
		if names[i] != f.Name {
			entry = fmt.Sprintf("%s: {path: %s, type: %s}", key(names[i]), value(mapper.FieldPath(f.Name)), value(string(columnType(f))))
		}
		w.lineWithComment(6, entry, describeValues(c, f))
	}
	if c.MoreFields || len(fields) < len(c.Fields) {
		whole := distinctNames([]string{"doc"}, columnName, names)[0]
		w.lineWithComment(6, whole+": {path: ., type: jsonb}", "for the other fields, which are too many or cannot be named by a path")
	}
}

func describeValues(c *sample.Collection, f *sample.Field) string {
	comment := f.Values.String()
	if missing := c.Documents - f.Values.Total(); missing > 0 {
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
