package config

import (
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const wantPath = `a dotted path with \. for a dot in a name, or . for the whole document`

var wantType = orList(mapper.Types()) + ", with [] after it for an array"

func decodeColumns(f field) (columns []mapping.Column) {
	for _, e := range f.namedEntries("column") {
		c := mapping.Column{Name: e.key}
		e.report(checkColumn(e.key))
		if e.node.Kind != yaml.MappingNode {
			c.Type = e.columnType()
		} else {
			e.decode(
				optional("path", func(f field) { c.Path = f.fieldPath() }),
				required("type", wantType, func(f field) { c.Type = f.columnType() }).unless("meta"),
				optional("meta", oneOf(&c.Meta, mapper.Metas...)),
				optional("mask", oneOf(&c.Mask, mapper.Masks...)),
				optional("round", func(f field) { c.Round = f.boolean() }),
				optional("unit", oneOf(&c.Unit, mapper.Units...)),
				optional("zone", func(f field) { c.Zone, _ = f.text("a time zone such as UTC or Europe/Paris") }),
				optional("format", func(f field) { c.Format, _ = f.text(`a layout in quotes, such as "%d/%m/%Y"`) }),
				optional("default", func(f field) { c.Default = f.columnDefault(c.Type) }),
				optional("wrap", func(f field) { c.Wrap = f.boolean() }),
				optional("on_invalid", func(f field) { c.OnInvalid = f.onInvalid() }),
			)
		}
		columns = append(columns, c)
	}
	return columns
}

func (f field) columnType() mapping.Type {
	text, ok := f.text(wantType)
	t, err := mapper.ParseType(text)
	if ok && err != nil {
		f.fail("unknown type", wantType)
	}
	return t
}

func (f field) fieldPath() string {
	text, ok := f.text(wantPath)
	if ok && f.report(checkName("path", text)) && mapper.CheckPath(text) != nil {
		f.fail("has an empty part, too many parts, or a stray backslash", wantPath)
	}
	return text
}

// decodeIndexes decodes a list in which each index is a column's name or a list of names.
func decodeIndexes(f field) (indexes []mapping.Index) {
	const want = "the name of a column, or a list of names"
	for _, item := range f.list(want, 0) {
		var index mapping.Index
		for _, column := range item.list(want, 1) {
			name, _ := column.text(want)
			index = append(index, name)
		}
		indexes = append(indexes, index)
	}
	return indexes
}
