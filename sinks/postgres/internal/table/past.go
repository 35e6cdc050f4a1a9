package table

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A history and a table with soft deletes have rows that no rebuild writes again, so any earlier mapping may have written
// them. A row of tidemark.tables records what those mappings have read. When a mask is new, Fit uses it to remove the masked
// values from all the rows, before anything is written with the mask. The rebuild then restores those of live documents.

const (
	pastRecordFormat = 1
	pastRecordPrefix = "past of "

	readPastRecord = `select mapped from tidemark.tables where name = '` + pastRecordPrefix + `' || ` + parentName
	// formerHistories returns the histories of the target in $1 that exist, and that none of the names in $2 refers to.
	formerHistories = `
select name, mapped from (
    select substr(name, length('` + pastRecordPrefix + `') + 1), mapped from tidemark.tables
    where case when name like '` + pastRecordPrefix + `%' then mapped->>'history_of' = $1 end offset 0) past (name, mapped)
where to_regclass(name) is not null and not exists (select from unnest($2) n where to_regclass(n) = to_regclass(name))`
	// forgetOtherMasks keeps only those of a record's masks that are among the masks in $2.
	forgetOtherMasks = `
update tidemark.tables set mapped = jsonb_set(mapped::jsonb, '{masks}', (
    select coalesce(jsonb_agg(mask), '[]') from jsonb_array_elements(mapped::jsonb->'masks') mask where $2::jsonb @> jsonb_build_array(mask)))::json
where case when name = '` + pastRecordPrefix + `' || ` + parentName + ` then not $2::jsonb @> (mapped::jsonb->'masks') end`
)

// columnPaths holds, by table and column, each path that a column has been filled from. The tables are keyed as in a columnSet.
type columnPaths map[string]map[string][]mapper.StoredPath

type pastRecord struct {
	Format    int         `json:"format"`
	HistoryOf string      `json:"history_of,omitempty"`
	Paths     columnPaths `json:"paths"`
	// Mapped and Masks are the first table's columns, and the masks, of the mapping that was last fitted.
	Mapped []string            `json:"mapped"`
	Masks  []mapper.StoredMask `json:"masks,omitempty"`
	// Removing holds the masks whose values are still being removed. That has finished the tables before the one with the
	// index Table, and in that one the ids up to After.
	Removing []mapper.StoredMask `json:"removing,omitempty"`
	Table    int                 `json:"table,omitempty"`
	After    []byte              `json:"after,omitempty"`
	// Unfilled holds the columns that a history's last versions lack until the next repair, because they are new or were emptied.
	Unfilled []string `json:"unfilled,omitempty"`
}

func decodePastRecord(data []byte, table string) (r pastRecord, err error) {
	err = ledger.Decode(data, &r, pastRecordFormat, fmt.Sprintf("the earlier mappings of %s in tidemark.tables", table))
	return r, err
}

// readPastRecord returns a record whose Format is 0 if none is stored.
func (m *Mirror) readPastRecord(ctx context.Context, s *wire.Session) (pastRecord, error) {
	rows, err := s.Query(ctx, readPastRecord, wire.Text(m.Name().String()))
	if err != nil || len(rows) == 0 {
		return pastRecord{Paths: columnPaths{}}, err
	}
	return decodePastRecord(rows[0][0], m.Name().String())
}

func (m *Mirror) storePastRecord(r pastRecord) wire.Statement {
	return m.Relations[0].statement(storeRecord, wire.Text(pastRecordPrefix), wire.Text(ledger.Encode(r)))
}

// newMasks returns those of the masks that the record does not have.
func (r *pastRecord) newMasks(masks []mapper.StoredMask) []mapper.StoredMask {
	return slices.DeleteFunc(slices.Clone(masks), func(mask mapper.StoredMask) bool { return slices.ContainsFunc(r.Masks, mask.Equal) })
}

// mayHold reports whether a column may have values that one of the masks covers.
func (r *pastRecord) mayHold(table, column string, masks []mapper.StoredMask) bool {
	for _, path := range r.Paths[table][column] {
		for _, mask := range masks {
			if _, within := mask.Path.Within(path); within {
				return true
			}
		}
	}
	return false
}

// addMapping records the mirror's mapping as the last one. removing holds the masks whose values the rows must lose.
func (r *pastRecord) addMapping(m *Mirror, removing []mapper.StoredMask) {
	paths := m.Mapping.ColumnPaths()
	for i, relation := range m.Relations {
		if r.Paths[relation.recordKey] == nil {
			r.Paths[relation.recordKey] = map[string][]mapper.StoredPath{}
		}
		known := r.Paths[relation.recordKey]
		for column, path := range paths[i] {
			if !slices.ContainsFunc(known[column], func(p mapper.StoredPath) bool { return slices.Equal(p, path) }) {
				known[column] = append(known[column], path)
			}
		}
	}
	mapped := slices.Sorted(maps.Keys(paths[0]))
	if m.Mapping.IsHistory() && r.Format > 0 {
		r.Unfilled = slices.DeleteFunc(slices.Clone(mapped), func(column string) bool {
			return slices.Contains(r.Mapped, column) && !slices.Contains(r.Unfilled, column) && !r.mayHold("", column, removing)
		})
	}
	if len(removing) > 0 {
		r.Removing, r.Table, r.After = append(r.Removing, removing...), 0, nil
	}
	r.Format, r.HistoryOf, r.Mapped, r.Masks = pastRecordFormat, m.HistoryOf, mapped, m.Mapping.StoredMasks()
}

// fitPast records the mapping, and removes the values of any new mask from the tables. If its time runs out, the next call
// goes on where it has stopped.
func (m *Mirror) fitPast(ctx context.Context, s *wire.Session, l *Layout, occupied bool) error {
	if !m.KeepsPast() {
		return nil
	}
	if m.Mapping.IsHistory() && !occupied {
		if err := m.forgetListedIfEmpty(ctx, s); err != nil {
			return err
		}
	}
	record, err := m.readPastRecord(ctx, s)
	if err != nil {
		return err
	}
	stored, added := ledger.Encode(record), record.newMasks(m.Mapping.StoredMasks())
	if record.Format == 0 { // the mapping record knows whether a mask has come together with the soft deletes
		unmasked, err := m.HasUnmaskedRows(ctx, s)
		if err != nil {
			return err
		}
		if !unmasked {
			added = nil
		}
	}
	statements := []wire.Statement{wire.SQL(limitLocks)}
	if len(added) > 0 && m.Mapping.IsHistory() {
		if err := ledger.RewriteParked(ctx, s, m.Target, m.Mapping.WithoutMasked); err != nil {
			return err
		}
		// The lock waits for the attempts of other partitions, whose later ones ForgetOtherMasks then notices.
		statements = append(statements, wire.SQL(wire.DoBlock("lock table "+m.Name().String()+" in share mode;\n")))
	} else if !occupied {
		added = nil
	}
	record.addMapping(m, added)
	if ledger.Encode(record) != stored {
		if err := s.Exec(ctx, append(statements, m.storePastRecord(record))...); err != nil {
			return err
		}
	}
	return l.removeMaskedValues(ctx, s, record)
}

// ForgetOtherMasks returns the statement with which a partition's attempt follows its writes to a history. Another partition
// may already have a newer mapping. Its masks then count as new again, so that Fit also covers what this attempt has written.
func (m *Mirror) ForgetOtherMasks() wire.Statement {
	masks := append([]mapper.StoredMask{}, m.Mapping.StoredMasks()...)
	return m.Relations[0].statement(forgetOtherMasks, wire.Text(ledger.Encode(masks)))
}

// UnfilledColumns returns the columns that a repair must fill in a history's last versions, instead of adding a version.
func (m *Mirror) UnfilledColumns(ctx context.Context, s *wire.Session) ([]string, error) {
	record, err := m.readPastRecord(ctx, s)
	unfilled := slices.DeleteFunc(record.Unfilled, func(column string) bool { return !slices.Contains(m.Relations[0].ColumnNames, column) })
	return unfilled, wire.InternalFault("read what an earlier mapping has left", err)
}

// noteColumnsFilled records that a repair of a history has ended.
func (m *Mirror) noteColumnsFilled(ctx context.Context, s *wire.Session) error {
	record, err := m.readPastRecord(ctx, s)
	if err == nil && len(record.Unfilled) > 0 {
		record.Unfilled = nil
		err = s.Exec(ctx, m.storePastRecord(record))
	}
	return wire.InternalFault("record what an earlier mapping has left", err)
}

// checkFormerHistories returns a fault if a history that is no longer filled may hold the clear values of a masked field.
func (m *Mirror) checkFormerHistories(ctx context.Context, s *wire.Session) error {
	rows, err := s.Query(ctx, formerHistories, wire.Text(m.Target), wire.Texts(m.set.names))
	if err != nil {
		return err
	}
	for _, row := range rows {
		name := string(row[0])
		record, err := decodePastRecord(row[1], name)
		if err != nil {
			return err
		}
		masks := slices.Concat(record.Removing, record.newMasks(m.Mapping.StoredMasks()))
		for column := range record.Paths[""] {
			if record.mayHold("", column, masks) && !m.set.isFilledByOthers(name) {
				return &recovery.Fault{
					Cause:  recovery.MappingChanged,
					Err:    fmt.Errorf("the mapping of %s has a mask, and clear values may be left in %s, which was its history", m.Name(), name),
					Remedy: "Make it the table's history again, and the rebuild removes those values. Or rename it to keep them, or drop it. Run: drop table " + name + ";",
				}
			}
		}
	}
	return nil
}
