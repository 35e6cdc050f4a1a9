package mapper

import (
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/settings"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Settings describes the mapping in the words of the configuration file. The caller must not modify the result.
func (m *Mapping) Settings() settings.Description { return m.settings }

// ColumnSetting returns the name under which Settings has a column. child is empty for a column of the parent table.
func ColumnSetting(child, column string) string {
	if child == "" {
		return "the column " + column
	}
	return "the column " + column + " of " + child
}

func (m *Mapping) describeSettings(spec mapping.Spec, mode mapping.JSONMode) settings.Description {
	d := settings.Description{"id": string(m.id), "id_column": m.idColumn, "json": string(mode), "deletes": string(mapping.DeletesHard)}
	if m.softDeletes {
		d["deletes"] = string(mapping.DeletesSoft)
	}
	d.Set("origin", m.origin)
	d.Set("legacy_uuid", strings.ToLower(string(spec.LegacyUUID)))
	for c := bsonjson.Open(spec.Where); c.Next(); {
		condition, _ := bsonjson.AppendKey(nil, c.Value) // where.Compile has checked it
		d["the filter (where) on "+string(c.Name)] = settings.Digest(string(condition))
	}
	for i, t := range m.compiledTables() {
		if i > 0 {
			d["the child table "+t.name] = m.describeChild(&t)
		}
		for _, c := range t.columns {
			if c.meta == MetaDeleted || c.meta == metaNumber { // the configuration does not list these columns
				continue
			}
			name := ColumnSetting(t.name, c.name)
			d[name] = c.describeSettings()
			if c.defaultValue != nil {
				d["the default of "+name] = settings.Digest(string(c.defaultValue.field))
			}
			if c.keyed {
				d["mask_key"] = settings.Digest(m.keyDigest())
			}
		}
	}
	return d
}

func (m *Mapping) describeChild(t *compiledTable) string {
	own := t.levels[len(t.levels)-1]
	words := []string{"path: " + pathSetting(own.path)}
	if own.entries {
		words = append(words, "entries: true")
	}
	if own.wrap {
		words = append(words, "wrap: true")
	}
	if t.parent > 0 {
		words = append(words, "inside "+m.tables[t.parent].Name)
	}
	return strings.Join(words, ", ")
}

func (c *column) describeSettings() string {
	if c.meta != "" {
		return "meta: " + string(c.meta)
	}
	words := []string{string(c.typ)}
	add := func(isSet bool, text string) {
		if isSet {
			words = append(words, text)
		}
	}
	add(pathSetting(c.path) != c.name, "path: "+pathSetting(c.path))
	add(c.keyed, "mask: "+string(mapping.MaskSHA256))
	add(c.masked && !c.keyed, "mask: "+string(mapping.MaskUnkeyedSHA256))
	add(c.unit != "", "unit: "+string(c.unit))
	if c.zone != nil {
		words = append(words, "zone: "+c.zone.String())
	}
	if c.layout != nil {
		words = append(words, fmt.Sprintf("format: %q", c.layout.format))
	}
	add(c.round, "round: true")
	add(c.wrap, "wrap: true")
	add(c.nullInvalid, "on_invalid: null")
	return strings.Join(words, ", ")
}

func pathSetting(p path) string {
	if len(p) == 0 {
		return "."
	}
	return p.String()
}
