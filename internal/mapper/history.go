package mapper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// This file adds the columns of soft deletes and of a history.

// DeletesModes are the valid values of Spec.Deletes.
var DeletesModes = []mapping.Deletes{mapping.DeletesHard, mapping.DeletesSoft}

// These are the names of the columns that soft deletes and a history add.
const (
	DeletedAtColumn = "deleted_at"
	VersionColumn   = "version"
	OpColumn        = "op"
	ChangedAtColumn = "changed_at"
)

// historyColumns follow the document's key in a history.
var historyColumns = []mapping.Column{
	{Name: VersionColumn, Meta: metaNumber}, {Name: OpColumn, Meta: mapping.MetaOp}, {Name: ChangedAtColumn, Meta: mapping.MetaTime},
}

// SoftDeletes reports whether the parent table has the column deleted_at, and keeps the rows of deleted documents.
func (m *Mapping) SoftDeletes() bool { return m.softDeletes }

// IsHistory reports whether the mapping comes from CompileHistory.
func (m *Mapping) IsHistory() bool { return m.isHistory }

// addDeletedAt gives the parent its last column, if deletes are soft.
func (m *Mapping) addDeletedAt(spec mapping.Spec) error {
	deletes, err := parseWord(cmp.Or(spec.Deletes, mapping.DeletesHard), "kind of deletes", DeletesModes)
	if err != nil {
		return specError(spec, -1, -1, "deletes", err)
	}
	m.softDeletes = deletes == mapping.DeletesSoft
	if !m.softDeletes {
		return nil
	}
	added := mapping.Column{Name: DeletedAtColumn, Meta: MetaDeleted}
	if err := m.checkNameIsFree(spec, added, "deletes"); err != nil {
		return err
	}
	return m.addColumns(mapping.Spec{}, -1, &m.parent, []mapping.Column{added})
}

// checkHistory returns an error if the Spec has a history that cannot be created.
func (m *Mapping) checkHistory(spec mapping.Spec) error {
	if spec.History == (mapping.History{}) {
		return nil
	}
	err := CheckName(spec.History.Table)
	if err == nil && spec.History.Schema != "" {
		err = CheckName(spec.History.Schema)
	}
	if err == nil && len(m.tables[0].Columns)+len(historyColumns) > maxColumns {
		err = errors.New("it would have more columns than a Postgres table can")
	}
	if err != nil {
		return specError(spec, -1, -1, "history", err)
	}
	for _, added := range historyColumns {
		if err := m.checkNameIsFree(spec, added, "history"); err != nil {
			return err
		}
	}
	return nil
}

// checkNameIsFree returns an error if the parent has a column with the name of one that a setting adds, unless both hold
// the same.
func (m *Mapping) checkNameIsFree(spec mapping.Spec, added mapping.Column, setting string) error {
	if !slices.ContainsFunc(m.tables[0].Columns, func(c SQLColumn) bool { return c.Name == added.Name && c.Meta != added.Meta }) {
		return nil
	}
	at := slices.IndexFunc(spec.Columns, func(c mapping.Column) bool { return c.Name == added.Name })
	if at < 0 {
		return specError(spec, -1, -1, setting, fmt.Errorf("it adds the column %s, and the table's key has that name; expected another name for the key", added.Name))
	}
	return specError(spec, -1, at, "", fmt.Errorf("that name is taken by a column that the setting %s adds; expected another name, with path: %s", setting, added.Name))
}

// CompileHistory is Compile for the Spec's history. The result has one table, whose columns are the document's key,
// version, op, changed_at, and the parent's other mapped columns.
func CompileHistory(spec mapping.Spec) (*Mapping, error) {
	if _, err := Compile(spec); err != nil {
		return nil, err
	}
	if len(spec.Columns) == 0 {
		spec.Columns = defaultColumns
	}
	others := slices.DeleteFunc(slices.Clone(spec.Columns), func(c mapping.Column) bool { return c.Name == OpColumn || c.Name == ChangedAtColumn })
	spec.Columns, spec.Deletes, spec.History, spec.Indexes = slices.Concat(historyColumns, others), "", mapping.History{}, nil
	m, err := Compile(spec)
	if err != nil {
		return nil, err
	}
	// The children were compiled for their masks, which also cover the parent's columns.
	m.isHistory, m.children, m.tables = true, nil, m.tables[:1]
	own := m.tables[0].Columns[len(m.tables[0].Columns)-len(spec.Columns):]
	for i := range historyColumns {
		own[i].NotNull = true
	}
	return m, nil
}
