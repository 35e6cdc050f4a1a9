package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// When a mapping changes, the tables keep what the earlier one wrote: columns and child tables that are no longer
// mapped, and clear values where there is now a mask. The repair that follows empties or replaces them. This file
// keeps track of what that repair owes, in a row of tidemark.tables that earlier releases pass over.

const (
	leftoversFormat = 1
	leftoversPrefix = "mapping of "
)

var (
	readLeftovers = `select own, (select mapped from tidemark.tables where name = '` + leftoversPrefix + `' || own)
from (select ` + ownName + ` own) named`
	keepLeftovers = `insert into tidemark.tables (name, mapped) values ('` + leftoversPrefix + `' || ` + ownName + `, $2::json)
on conflict (name) do update set mapped = excluded.mapped`
)

const (
	foreignKeysTo = `
from pg_constraint where contype = 'f' and (confrelid = to_regclass($1) or confrelid in (select relid from pg_partition_tree(to_regclass($1))))`
	// $2 has the columns that mappings have filled.
	isBuiltOn = `
select exists (select from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped and attgenerated = '' and attname <> all($2))
    or exists (select ` + foreignKeysTo + `)`
	referredColumns = `select attname from pg_attribute where (attrelid, attnum) in (select confrelid, unnest(confkey) ` + foreignKeysTo + `)`
)

// leftovers is stored for each mirror by Fit.
type leftovers struct {
	Format int `json:"format"`
	// Mapped and Masks are the columns and the masked paths of the mapping that was last fitted.
	Mapped history  `json:"mapped"`
	Masks  []string `json:"masks,omitempty"`
	// Unmapped are the columns, and the child tables, that the next repair is to empty.
	Unmapped history `json:"unmapped,omitempty"`
	// Unmasked says that rows from before one of the masks remain until that repair.
	Unmasked bool `json:"unmasked,omitempty"`
}

// readLeftovers also returns the table's qualified name. The Format is 0 if only earlier releases have fitted it.
func (m *mirror) readLeftovers(ctx context.Context, s *session) (stored leftovers, qualified string, err error) {
	rows, err := s.query(ctx, readLeftovers, text(m.name().String()))
	if err != nil {
		return stored, "", err
	}
	if data := rows[0][1]; data != nil {
		err = json.Unmarshal(data, &stored)
	}
	if stored.Format > leftoversFormat {
		err = fmt.Errorf("a newer tidemark wrote it (format %d)", stored.Format)
	}
	if err != nil {
		return stored, "", fmt.Errorf("%w: the mapping of %s in tidemark.tables: %w", checkpoint.ErrFormat, m.name(), err)
	}
	return stored, string(rows[0][0]), nil
}

func (l leftovers) encode() string {
	data, _ := json.Marshal(l) // none of its types can fail
	return string(data)
}

func (m *mirror) storeLeftovers(l leftovers) statement {
	return sql(keepLeftovers, text(m.name().String()), text(l.encode()))
}

func (m *mirror) mappedColumns() history {
	mapped := history{}
	for i, r := range m.relations {
		mapped[historyKey(i, r)] = r.columnNames()
	}
	return mapped
}

// except returns the columns that other lacks.
func (h history) except(other history) history {
	rest := history{}
	for key, columns := range h {
		for _, name := range columns {
			if !slices.Contains(other[key], name) {
				rest[key] = append(rest[key], name)
			}
		}
	}
	return rest
}

// settling is what Fit knows when it decides what becomes of the leftovers.
type settling struct {
	// former are the columns and child tables that exist, were filled, and are not mapped.
	former history
	// repairs says that a repair follows, and occupied that the tables have rows.
	repairs, occupied bool
}

// settleLeftovers returns the record as it is stored and as it should be, and the former columns that a mask has
// found empty, which are then the user's. It refuses a mapping with masks while the tables may hold clear values
// that no repair will remove.
func (m *mirror) settleLeftovers(ctx context.Context, s *session, sink *Sink, at settling) (stored, next leftovers, empty history, err error) {
	stored, qualified, err := m.readLeftovers(ctx, s)
	if err != nil {
		return stored, next, nil, err
	}
	next = leftovers{Format: leftoversFormat, Mapped: m.mappedColumns(), Masks: slices.Sorted(slices.Values(m.mapping.MaskedPaths()))}

	// A column is emptied only as it leaves the mapping. Later it may have become the user's. And it is never
	// emptied where another stream, or a Go projector, may be filling it.
	kept := at.former
	if onlyMirrors := len(sink.targets) == len(sink.mirrors); onlyMirrors && !sink.reserved.filledByOthers(qualified) {
		kept = kept.except(stored.Unmapped)
		if at.repairs {
			kept = kept.except(stored.Mapped)
		}
	}
	builtOn, err := m.builtOn(ctx, s, at.former.except(kept))
	if err != nil {
		return stored, next, nil, err
	}
	next.Unmapped = at.former.except(kept).except(builtOn)
	kept = at.former.except(next.Unmapped)
	if len(next.Masks) == 0 {
		return stored, next, nil, nil
	}
	newMask := stored.Format > 0 && slices.ContainsFunc(next.Masks, func(path string) bool { return !slices.Contains(stored.Masks, path) })
	next.Unmasked = at.occupied && (stored.Unmasked || (newMask && at.repairs))
	return stored, next, kept, m.refuseClearValues(ctx, s, kept, newMask && !at.repairs, sink.targets[m.target].noCopy)
}

// builtOn returns what cannot be emptied without harm to the user's own data: a child table that has a column of
// theirs, and a child table or a column that a foreign key points at, since its action would change their rows.
func (m *mirror) builtOn(ctx context.Context, s *session, former history) (history, error) {
	found := history{}
	for _, name := range m.formerTables(former) {
		rows, err := s.query(ctx, isBuiltOn, text(name), texts(former[name]))
		if err != nil {
			return nil, err
		}
		if isTrue(rows[0][0]) {
			found[name] = former[name]
		}
	}
	for i, r := range m.relations {
		key := historyKey(i, r)
		if len(former[key]) == 0 {
			continue
		}
		rows, err := s.query(ctx, referredColumns, text(r.name.String()))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			found[key] = append(found[key], string(row[0]))
		}
	}
	return found, nil
}

// owed reads what the next repair must do, inside an attempt.
func (w *work) owed(ctx context.Context, m *mirror) (leftovers, error) {
	stored, _, err := m.readLeftovers(ctx, w.session)
	return stored, ownFault("read what an earlier mapping has left", err)
}

// formerTables returns those of the history's tables that are not the mirror's.
func (m *mirror) formerTables(h history) []string {
	mapped := m.mappedColumns()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h)), func(key string) bool { return mapped[key] != nil })
}

// emptyFormerChildren deletes a page of the rows of the child tables that have left the mapping, and reports whether
// there were any.
func (w *writer) emptyFormerChildren(ctx context.Context, owed leftovers) (bool, error) {
	const deletePage = `with gone as (delete from %s where ctid = any(array(select ctid from %[1]s limit %d)) returning 1) select count(*) from gone`
	for _, name := range w.m.formerTables(owed.Unmapped) {
		rows, err := w.query(ctx, `select 1 where to_regclass($1) is not null`, text(name))
		if err == nil && len(rows) > 0 {
			rows, err = w.query(ctx, fmt.Sprintf(deletePage, name, pageRows))
		}
		if err != nil {
			return false, emptyingFault(err, "the table "+name, "drop table "+name+";")
		}
		if len(rows) > 0 && integer(rows[0][0]) > 0 {
			return true, nil
		}
	}
	return false, nil
}

// emptyFormerColumns gives the columns that have left the mapping what a new row has in them, in the rows of these ids.
func (w *writer) emptyFormerColumns(ctx context.Context, owed leftovers, relation int, ids []string) error {
	t := w.layout.tables[relation]
	for _, column := range owed.Unmapped[historyKey(relation, t.relation)] {
		const empty = `update %s set %s = default where %s = any((select $1)::%s[]) and %[2]s is not null`
		if err := w.exec(ctx, sql(fmt.Sprintf(empty, t.name, quote(column), t.id, t.idType), texts(ids))); err != nil {
			return emptyingFault(err, fmt.Sprintf("the column %s of %s", quote(column), t.name), t.dropColumn(column))
		}
	}
	return nil
}

// forgetLeftovers records that nothing is left of an earlier mapping. What has been emptied is the user's from now on.
func (w *work) forgetLeftovers(ctx context.Context, m *mirror, owed leftovers) error {
	if len(owed.Unmapped) == 0 && !owed.Unmasked {
		return nil
	}
	past, err := m.readHistory(ctx, w.session)
	if err == nil {
		left := past.except(owed.Unmapped)
		owed.Unmapped, owed.Unmasked = nil, false
		err = w.exec(ctx, m.storeHistory(left), m.storeLeftovers(owed))
	}
	return ownFault("record what an earlier mapping has left", err)
}
