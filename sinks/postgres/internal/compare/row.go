package compare

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const maxDifferences = 100

// Row compares the rows of one document with the event e, which is nil if there is no document. It only reads, and is not
// part of a walk. See pipeline.RowVerifier.
func Row(ctx context.Context, s *wire.Session, m *table.Mirror, id string, e *pipeline.Event) (c pipeline.RowComparison, err error) {
	layout, err := m.ReadLayout(ctx, s)
	if err != nil {
		return c, err
	}
	stored, err := isStored(ctx, s, layout, id)
	if err != nil {
		return c, err
	}
	if stored && m.KeepsPast() {
		marked, err := s.QueryByIndex(ctx, wire.SQL(layout.Tables[0].Marked, wire.Texts([]string{id})))
		if err != nil {
			return c, err
		}
		c.MarkedDeleted = len(marked) > 0
	}
	if e == nil {
		return c, nil
	}
	if !m.Mapping.Matches(e.Document) {
		c.Filtered = true
		return c, nil
	}
	rows, unfit := m.RowsOf(e)
	if unfit == nil {
		c.Differences, err = listDifferences(ctx, s, layout, id, rows)
	}
	if wire.IsBadEvent(err) { // a column's own type, such as an enum, rejects a value
		unfit, err = err, nil
	}
	if unfit != nil {
		c.Unfit = parking.Reason(unfit)
	}
	if len(c.Differences) > maxDifferences {
		c.Differences, c.MoreDifferences = c.Differences[:maxDifferences], true
	}
	return c, err
}

// isStored reports whether the parent table has the id. It tries the id on every table, as a sweep will.
func isStored(ctx context.Context, s *wire.Session, layout *table.Layout, id string) (stored bool, _ error) {
	for i, t := range layout.Tables {
		rows, err := s.QueryByIndex(ctx, layout.Mirror.RowPage(t, id).Query)
		if wire.IsBadEvent(err) {
			return false, &recovery.Fault{Cause: recovery.Misconfigured, Remedy: "Spell it as the table's id column does",
				Err: fmt.Errorf("the table %s cannot have this id: %w", t.Name, err)}
		}
		if err != nil {
			return false, err
		}
		stored = stored || (i == 0 && len(rows) > 0)
	}
	return stored, nil
}

func listDifferences(ctx context.Context, s *wire.Session, layout *table.Layout, id string, rows []mapper.Rows) (all []pipeline.Difference, _ error) {
	for i := range layout.Tables {
		found, err := differingColumns(ctx, s, layout, i, rows[i])
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
		if _, hasID := layout.Mirror.ParseID(id); i > 0 && hasID {
			found, err = differingPlaces(ctx, s, layout.Tables[i], id, rows[i])
			if err != nil {
				return nil, err
			}
			all = append(all, found...)
		}
	}
	return all, nil
}

// differingColumns compares the rows that are both wanted and stored, in the table with that index.
func differingColumns(ctx context.Context, s *wire.Session, layout *table.Layout, relation int, rows mapper.Rows) (found []pipeline.Difference, _ error) {
	m, t := layout.Mirror, layout.Tables[relation]
	query := m.DifferingColumns(t, maxDifferences+1)
	if query == "" || rows.Count == 0 {
		return nil, nil
	}
	result, err := s.QueryByIndex(ctx, wire.SQL(query, t.Relation.Params(rows)...))
	masked := m.Mapping.MaskedColumns()[relation]
	for _, row := range result {
		d := pipeline.Difference{
			Table: strings.Join(t.Name, "."), Place: string(row[0]), State: pipeline.RowDifferent,
			Column: t.Relation.ColumnNames[wire.Int(row[1])], Stored: textOrNull(row[2]), Wanted: textOrNull(row[3]),
		}
		if d.Stored != nil && slices.Contains(masked, d.Column) {
			d.Stored, d.Masked = nil, true
		}
		found = append(found, d)
	}
	return found, err
}

func textOrNull(value []byte) *string {
	if value == nil {
		return nil
	}
	return new(string(value))
}

// differingPlaces finds the rows of a child table that are only wanted or only stored.
func differingPlaces(ctx context.Context, s *wire.Session, t *table.Table, id string, rows mapper.Rows) (found []pipeline.Difference, _ error) {
	stored, err := s.QueryByIndex(ctx, wire.SQL(t.StoredPlaces(), wire.Text(id)))
	var wanted wire.Result
	if err == nil && rows.Count > 0 {
		wanted, err = s.Query(ctx, t.WantedPlaces(), t.Relation.Params(rows)...)
	}
	note := func(state pipeline.RowState, places, others []string) {
		slices.Sort(others)
		for _, place := range places {
			if _, inBoth := slices.BinarySearch(others, place); !inBoth && len(found) <= maxDifferences {
				found = append(found, pipeline.Difference{Table: strings.Join(t.Name, "."), Place: place, State: state})
			}
		}
	}
	note(pipeline.RowMissing, wanted.Strings(), stored.Strings())
	note(pipeline.RowExtra, stored.Strings(), wanted.Strings())
	return found, err
}
