package configgen

import (
	"fmt"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
)

const noteColumn = 42 // where a comment starts, if its line is shorter

func (p *page) tables(collections []*sample.Collection, columnLimit int) {
	originals := make([]string, len(collections))
	for i, c := range collections {
		originals[i] = c.Name
	}
	for i, name := range tableNames(originals) {
		c := collections[i]
		if c.Documents == 0 && name == c.Name {
			p.line(4, "%s: {} # %s", key(name), extent(c))
			continue
		}
		p.line(4, "%s: # %s", key(name), extent(c))
		if name != c.Name {
			p.line(5, "from: %s", value(c.Name))
		}
		if c.Documents > 0 {
			p.noted(5, "id: "+string(idKind(c.ID)), c.ID.String())
			p.columns(c, chosenFields(c, columnLimit))
		}
	}
}

// extent says how much of a collection the sample holds.
func extent(c *sample.Collection) string {
	switch {
	case c.Documents == 0 && c.TimedOut:
		return "not sampled in time, so each document goes whole into doc"
	case c.Documents == 0:
		return "empty, so each document goes whole into doc"
	case c.TimedOut:
		return fmt.Sprintf("read %d of about %d documents before the time was up", c.Documents, c.Estimated)
	}
	return fmt.Sprintf("read %d of about %d documents", c.Documents, max(c.Estimated, int64(c.Documents)))
}

func (p *page) columns(c *sample.Collection, fields []*sample.Field) {
	if len(fields) == 0 {
		p.line(5, "# No columns, so each document goes whole into doc.")
		return
	}
	originals := make([]string, len(fields))
	for i, f := range fields {
		originals[i] = f.Name
	}
	names := distinctNames(originals, columnName, reservedColumns)
	p.line(5, "columns:")
	for i, f := range fields {
		entry := fmt.Sprintf("%s: %s", key(names[i]), columnType(f))
		if names[i] != f.Name {
			entry = fmt.Sprintf("%s: {path: %s, type: %s}", key(names[i]), value(mapper.FieldPath(f.Name)), value(string(columnType(f))))
		}
		p.noted(6, entry, seen(c, f))
	}
	if c.MoreFields || len(fields) < len(c.Fields) {
		whole := distinctNames([]string{"doc"}, columnName, names)[0]
		p.noted(6, whole+": {path: ., type: jsonb}", "for the other fields: too many, or with names that no path reaches")
	}
}

func seen(c *sample.Collection, f *sample.Field) string {
	note := f.Values.String()
	if missing := c.Documents - f.Values.Total(); missing > 0 {
		note += fmt.Sprintf(", %d missing", missing)
	}
	if len(f.Elements) > 0 {
		note += "; elements: " + f.Elements.String()
	}
	return note
}

func (p *page) noted(depth int, entry, note string) {
	p.line(depth, "%s%*s # %s", entry, max(0, noteColumn-2*depth-utf8.RuneCountInString(entry)), "", note)
}
