package table

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file removes the values of new masks from the rows of a mirror that keeps the past. See past.go.

// removeMaskedValues goes through the tables page by page, until the record's Removing is empty. Each page commits together
// with the record.
func (l *Layout) removeMaskedValues(ctx context.Context, s *wire.Session, record pastRecord) error {
	for len(record.Removing) > 0 {
		t := l.Tables[min(record.Table, len(l.Tables)-1)]
		var ids []string
		updates := l.maskedValueUpdates(t, record)
		if len(updates) > 0 {
			rows, err := s.QueryByIndex(ctx, t.Page(record.After, pipeline.OriginSet{}).Query)
			if err != nil {
				return err
			}
			ids = rows.Strings()
		}
		switch {
		case len(ids) == ledger.PageRows:
			record.After = []byte(ids[len(ids)-1])
		case record.Table+1 < len(l.Tables):
			record.Table, record.After = record.Table+1, nil
		default:
			record.Removing, record.Table, record.After = nil, 0, nil
		}
		var statements []wire.Statement
		for _, update := range updates {
			statements = append(statements, wire.SQL(update, wire.Texts(slices.Compact(slices.Clone(ids)))))
		}
		err := s.Exec(ctx, append(statements, l.Mirror.storePastRecord(record))...)
		if wire.IsBadEvent(err) { // no event is to blame, and the error may quote a value
			return wire.Refused(fmt.Errorf("the table %s does not let its newly masked columns be emptied (SQLSTATE %s)", t.Name, wire.Code(err)),
				"Let those columns be NULL, and the rebuild goes on by itself")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// maskedValueUpdates returns the statements that remove the values of the record's Removing from a table. Each takes ids.
func (l *Layout) maskedValueUpdates(t *Table, record pastRecord) (updates []string) {
	paths := record.Paths[t.Relation.recordKey]
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		column, exists := t.stored.columns[name]
		// Only a history keeps the values of a column that is no longer mapped. In another table it may now be the user's.
		if !exists || (!l.Mirror.Mapping.IsHistory() && !slices.Contains(t.Relation.ColumnNames, name)) {
			continue
		}
		for _, path := range paths[name] {
			for _, mask := range record.Removing {
				if inside, within := mask.Path.Within(path); within {
					value, needed := t.withoutValue(wire.Quote(name), column, inside)
					updates = append(updates, fmt.Sprintf("update %s t set %s = %s where %s and %s", t.Name, wire.Quote(name), value, t.hasID, needed))
				}
			}
		}
	}
	return slices.Compact(updates)
}

// withoutValue returns the SQL for a column's value without the field at a path inside it, and the condition under which a
// row needs that. If the path is empty, or leads through an array, the whole value or that array goes.
func (t *Table) withoutValue(name string, column storedColumn, inside []string) (value, needed string) {
	blank := column.blank()
	if len(inside) == 0 || column.oid != pgtype.JSONBOID {
		if blank == "''" && t.stored.otherUniqueKeys { // the rows may not all have the same value
			return "md5(random()::text)", "true"
		}
		return blank, fmt.Sprintf("%s::text is distinct from %s", name, blank)
	}
	var steps []string
	value = fmt.Sprintf("case when jsonb_typeof(%s) = 'array' then %s::jsonb", name, blank)
	for i, field := range inside {
		steps = append(steps, wire.Literal(field))
		path := "array[" + strings.Join(steps, ", ") + "]"
		if i+1 < len(inside) {
			value += fmt.Sprintf(" when jsonb_typeof(%s #> %s) = 'array' then %[1]s #- %[2]s", name, path)
		} else {
			value += fmt.Sprintf(" else %s #- %s end", name, path)
		}
	}
	return value, fmt.Sprintf("(jsonb_typeof(%s) = 'array' or %[1]s -> %s is not null)", name, steps[0])
}
