package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// The command plan compares documents with tables that may lack their new columns, or may not exist. It must not alter them.
// So each of its queries begins with a WITH clause that gives the table's rows as they would be after Fit.

const (
	fittedName = "tidemark_fitted"
	// maxCountedRows bounds the rows that are read to count them. A larger table's statistics are used instead.
	maxCountedRows = 100_000
)

// Fitted reads a mirror's tables as they would be after Fit.
type Fitted struct {
	// Layout can only compare: of the statements of its Tables, just Differing, Surplus and ValueChecks can be used.
	Layout *Layout
	// KeyChanges says that the table has another key, so that none of its rows is read.
	KeyChanges bool

	reading *dryReading
	// withParent is the WITH clause of the parent table.
	withParent string
}

// ReadFitted reads the catalog. The session must not be in a transaction, which the search for a missing ledger would abort.
func (m *Mirror) ReadFitted(ctx context.Context, s *wire.Session) (*Fitted, error) {
	r, err := m.readWithoutPreparing(ctx, s)
	if err != nil {
		return nil, err
	}
	f := &Fitted{reading: r, KeyChanges: slices.ContainsFunc(r.existing(), func(t *storedTable) bool { return !t.keepsKey(r.records.filled[t.relation.recordKey]) })}
	var fitted []*storedTable
	var clauses []string
	var limits [][]mapper.Limit
	for _, t := range r.tables {
		after, clause := t.afterFit(r.records.filled[t.relation.recordKey], t.exists && !f.KeyChanges)
		fitted, clauses, limits = append(fitted, after), append(clauses, clause), append(limits, after.limits())
	}
	if m.layout.Load() == nil { // otherwise Fit has set them, and a stream may be using them
		m.Mapping.SetLimits(limits)
	}
	f.Layout, f.withParent = m.newLayout(nil, fitted), clauses[0]
	for i, t := range f.Layout.Tables {
		t.Differing, t.Surplus = clauses[i]+t.Differing, clauses[i]+t.Surplus
		t.ValueChecks = (&storedTable{relation: m.Relations[i], columns: fitted[i].columns}).valueChecks()
	}
	return f, nil
}

func (t *storedTable) keepsKey(past []string) bool {
	for i := range t.relation.Keys {
		if !t.takes(i, past) {
			return false
		}
	}
	return t.hasKey
}

// afterFit returns the table as it would be once its columns are added and converted, and the WITH clause that gives its rows.
func (t *storedTable) afterFit(past []string, keepsRows bool) (*storedTable, string) {
	after := &storedTable{relation: t.relation, columns: map[string]storedColumn{}}
	after.relation.Name = Name{fittedName}
	var values []string
	for i, c := range t.relation.Columns {
		name, value := wire.Quote(c.Name), "null::"+c.SQLType
		stored, exists := t.columns[c.Name]
		after.columns[c.Name] = newColumn(c)
		converted, keepsValues := conversion(name, stored, c)
		switch {
		case !keepsRows || !exists:
		case t.takes(i, past):
			after.columns[c.Name], value = stored, name
		case keepsValues:
			value = converted
		}
		values = append(values, value+" as "+name)
	}
	from := "where false"
	if keepsRows {
		from = "from " + t.relation.Name.String()
	}
	return after, fmt.Sprintf("with %s as not materialized (select %s %s)\n", fittedName, strings.Join(values, ", "), from)
}

// newColumn describes a column as it is when it has just been created for a mapping.
func newColumn(c mapper.SQLColumn) storedColumn {
	scalar := strings.TrimSuffix(c.SQLType, "[]")
	return storedColumn{
		declared: c.SQLType, bare: c.SQLType, oid: c.OID, array: c.ArrayOID == 0,
		scalar: scalarOf(c), modifier: -1, scalarName: scalar, bareScalar: scalar, textual: scalarOf(c) == pgtype.TextOID,
	}
}

// Emptied returns those of the ids whose documents have values in a column or a child table that a rebuild would empty,
// because it is no longer mapped.
func (f *Fitted) Emptied(ctx context.Context, s *wire.Session, ids IDs) ([]string, error) {
	m, record := f.Layout.Mirror, f.reading.records.mapping
	if f.KeyChanges || m.Mapping.IsHistory() || m.set.HasProjectors {
		return nil, nil
	}
	unmapped := record.Mapped.except(m.mappedColumns())
	var found []string
	search := func(t *Table, name, condition string) wire.Statement {
		query := fmt.Sprintf("select distinct %s from %s t where %s and %s", t.IDText("t"), name, t.HasID("t", "(select $1)"), condition)
		return wire.SQL(query, ids.Param()).Each(func(row wire.Row) { found = append(found, string(row[0])) })
	}
	var statements []wire.Statement
	for i, stored := range f.reading.tables {
		for _, column := range unmapped[stored.relation.recordKey] {
			if _, exists := stored.columns[column]; exists {
				statements = append(statements, search(f.Layout.Tables[i], stored.relation.Name.String(), wire.Quote(column)+" is not null"))
			}
		}
	}
	for _, name := range m.formerTables(unmapped) {
		child, parent := *f.Layout.Tables[0], m.Relations[0]
		child.QuotedColumns = slices.Clone(child.QuotedColumns)
		child.QuotedColumns[parent.IDColumns-1] = "parent_id"
		exists, err := s.Query(ctx, `select where to_regclass($1) is not null`, wire.Text(name))
		if err != nil {
			return nil, err
		}
		if len(exists) > 0 {
			statements = append(statements, search(&child, name, "true"))
		}
	}
	err := s.Exec(ctx, statements...)
	return found, err
}

// CountOthers returns how many documents of these origins have a row, apart from those with the ids. For a large table
// it is an estimate, and for a history it is zero.
func (f *Fitted) CountOthers(ctx context.Context, s *wire.Session, ids IDs, origins pipeline.OriginSet) (int64, error) {
	m, t := f.Layout.Mirror, f.Layout.Tables[0]
	if m.Mapping.IsHistory() {
		return 0, nil
	}
	conditions, params := []string{"not " + t.hasID}, []wire.Param{ids.Param()}
	if m.Mapping.SoftDeletes() {
		conditions = append(conditions, mapper.DeletedAtColumn+" is null")
	}
	if !origins.IsZero() {
		conditions, params = append(conditions, t.QuotedColumns[0]+"::text = any($2)"), append(params, wire.Texts(origins.List()))
	}
	var counted, estimated wire.Result
	count := fmt.Sprintf("%sselect count(*) from (select from %s t where %s limit %d) found", f.withParent, fittedName, strings.Join(conditions, " and "), maxCountedRows)
	err := s.Exec(ctx, wire.SQL(count, params...).Into(&counted),
		m.Relations[0].statement(`select coalesce(max(reltuples), 0)::bigint from pg_class where oid = to_regclass($1)`).Into(&estimated))
	if err != nil {
		return 0, err
	}
	others := wire.Int(counted[0][0])
	if others == maxCountedRows && origins.IsZero() {
		others = max(others, wire.Int(estimated[0][0]))
	}
	return others, nil
}
