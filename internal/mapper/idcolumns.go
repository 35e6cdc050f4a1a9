package mapper

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// This file has the columns with which each of a document's rows begins: the origin, if there is one, and the id.

const defaultIDColumn = "id"

// nameIDColumns validates and records the names of the origin column and of the parent's id column.
func (m *Mapping) nameIDColumns(spec mapping.Spec) error {
	m.origin, m.idColumn = spec.Origin, cmp.Or(spec.IDColumn, defaultIDColumn)
	if err := checkKeyName(spec, m.idColumn); err != nil {
		return specError(spec, -1, -1, "id_column", err)
	}
	if m.origin == "" {
		return nil
	}
	err := checkKeyName(spec, m.origin)
	if m.origin == m.idColumn {
		err = errors.New("the id column has that name; expected another name, such as tenant")
	}
	if err != nil {
		return specError(spec, -1, -1, "origin", err)
	}
	return nil
}

func checkKeyName(spec mapping.Spec, name string) error {
	if len(spec.Columns) == 0 && name == defaultColumns[0].Name {
		return errors.New("a table without columns has the document in a column of that name; expected another name")
	}
	if slices.Contains(SystemColumns, name) {
		return errors.New("that name is taken by a system column of Postgres; expected another name")
	}
	return CheckName(name)
}

// checkOriginInChild returns an error if the origin column has the name of another column of a child's key.
func (m *Mapping) checkOriginInChild(spec mapping.Spec, child string, keys []SQLColumn) error {
	if m.origin != "" && slices.ContainsFunc(keys[1:], func(c SQLColumn) bool { return c.Name == m.origin }) {
		return specError(spec, -1, -1, "origin", fmt.Errorf("the key of the child %q has a column of that name; expected another name, such as tenant", child))
	}
	return nil
}

// idColumns returns the first columns of a table whose id column has that name.
func (m *Mapping) idColumns(name string) (columns []SQLColumn) {
	if m.origin != "" {
		columns = append(columns, sqlColumn(mapping.TypeText, m.origin, true))
	}
	return append(columns, sqlColumn(idColumnType(m.id), name, true))
}

// IDColumns returns how many of each table's first columns identify the document: two with an origin, and otherwise one.
func (m *Mapping) IDColumns() int {
	if m.origin != "" {
		return 2
	}
	return 1
}

// idColumnLines returns the lines of the fingerprint for these columns.
func (m *Mapping) idColumnLines() (lines []string) {
	if m.origin != "" {
		lines = append(lines, fmt.Sprintf("origin %x", m.origin))
	}
	if m.idColumn != defaultIDColumn {
		lines = append(lines, fmt.Sprintf("id column %x", m.idColumn))
	}
	return lines
}

// AppendOrigin appends the origin column as a COPY field, which AppendID's must follow. An error means that a table would
// store another origin than this one, and dst is then returned unchanged.
func (m *Mapping) AppendOrigin(dst []byte, origin string) ([]byte, error) {
	out := append(binary.BigEndian.AppendUint32(dst, uint32(len(origin))), origin...)
	if limits := m.limits.Load(); limits != nil {
		for _, limit := range limits.origins {
			if _, err := limit.apply(out[len(dst)+lengthSize:], mapping.TypeText, bson.RawValue{}, false); err != nil {
				return dst, fmt.Errorf("column %q cannot take the origin %q: %w", m.origin, origin, err)
			}
		}
	}
	return out, nil
}
