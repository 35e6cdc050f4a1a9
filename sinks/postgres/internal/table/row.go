package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has the statements about the rows of a single document.

// IdentifyRow reads an id as a user types it. See pipeline.RowVerifier.
func (m *Mirror) IdentifyRow(origin, typed string) (id pipeline.RowID, err error) {
	switch {
	case !utf8.ValidString(origin+typed) || strings.Contains(origin+typed, "\x00"):
		return id, errors.New("the id is not valid text")
	case !m.HasOrigin() && origin != "":
		return id, fmt.Errorf("the table %s has no origin column; give no origin", m.Target)
	case m.HasOrigin() && origin == "":
		escaped, rest, found := strings.Cut(typed, originEnd)
		if !found || escaped == "" {
			return id, fmt.Errorf("the table %s has the rows of several collections, so a row also needs the value of its column %s; "+
				"give that with --origin, or spell the id as ORIGIN/ID", m.Target, m.Relations[0].ColumnNames[0])
		}
		origin, typed = unescapeOrigin.Replace(escaped), rest
	}
	id.Origin, id.Text = origin, typed
	id.Document, err = m.Mapping.ParseID(typed)
	if errors.Is(err, mapper.ErrOtherID) {
		id.Malformed, err = err, nil
	}
	if err != nil {
		return id, err
	}
	key, err := bsonjson.AppendKey(nil, id.Document)
	if field, fitErr := m.Mapping.AppendID(nil, id.Document, string(key)); fitErr == nil {
		id.Text = wire.FieldText(m.idOID(), field)
	}
	if m.HasOrigin() {
		id.Text = escapeOrigin.Replace(origin) + originEnd + id.Text
	}
	return id, err
}

// RowsOf returns the encoded rows of the document that an event leaves, for each relation. The caller has checked that it matches
// the filter.
func (m *Mirror) RowsOf(e *pipeline.Event) ([]mapper.Rows, error) {
	rows := make([]mapper.Rows, len(m.Relations))
	id, err := m.AppendID(nil, e)
	if err == nil {
		_, err = m.Mapping.AppendChange(rows, id, StateAfter(e), ChangeOf(e), nil)
	}
	return rows, err
}

// RowPage returns the only page of a sweep that is limited to the row with this id.
func (m *Mirror) RowPage(t *Table, id string) Page {
	if _, ok := m.ParseID(id); !ok {
		return Page{Query: wire.SQL("select where false")}
	}
	return Page{Query: wire.SQL(fmt.Sprintf("select %s from %s t where %s limit 1", t.IDText("t"), t.Name, t.IDIs("t", "$1")), wire.Text(id))}
}

// ReadLayout returns the layout of the tables as they are now. Unlike Fit, it writes nothing.
func (m *Mirror) ReadLayout(ctx context.Context, s *wire.Session) (*Layout, error) {
	tables, err := m.inspect(ctx, s, true)
	if err != nil {
		return nil, err
	}
	var limits [][]mapper.Limit
	for _, t := range tables {
		lacks := func(name string) bool { _, exists := t.columns[name]; return !exists }
		if slices.ContainsFunc(t.relation.ColumnNames, lacks) {
			return nil, fmt.Errorf("the table %s or one of its mapped columns does not exist; `tidemark check` says what to do", t.relation.Name)
		}
		limits = append(limits, t.limits())
	}
	m.Mapping.SetLimits(limits)
	return m.newLayout(nil, tables), nil
}

// placeText returns the SQL for a text such as "position 2", given the SQL for each of a child's place columns.
func (t *Table) placeText(values []string) string {
	var parts []string
	for i, c := range t.Relation.placeColumns() {
		value := values[i]
		if isPosition(c) { // the column may be numeric, and 1.0 is the position 1
			value += "::bigint"
		}
		parts = append(parts, fmt.Sprintf("%s || %s::text", wire.Literal(c.Name+" "), value))
	}
	return "concat_ws(', ', " + strings.Join(append(parts, "null"), ", ") + ")"
}

// StoredPlaces returns a query that takes an id, and returns the place of each of its rows in a child table.
func (t *Table) StoredPlaces() string {
	return fmt.Sprintf("select %s from %s t where %s order by %s", t.placeText(t.storedPlaces()), t.Name, t.IDIs("t", "$1"), strings.Join(t.storedPlaces(), ", "))
}

// WantedPlaces returns a query that takes Relation.Params, and returns the place of each of those rows.
func (t *Table) WantedPlaces() string {
	values, from, _ := t.Relation.Source()
	return fmt.Sprintf("select %s from %s", t.placeText(values[t.Relation.IDColumns:]), from)
}

// DifferingColumns returns a query that takes Relation.Params. For each of the first values that are not stored as given, it
// returns the row's place, the column's index, the stored value and the given one. It returns "" if there is no column to compare.
func (m *Mirror) DifferingColumns(t *Table, limit int) string {
	r, columns, isHistory := t.Relation, strings.Join(t.QuotedColumns, ", "), m.Mapping.IsHistory()
	values, from, _ := r.Source()
	var compared []string
	for i, c := range r.Columns {
		if i >= r.Keys && (c.Meta == "" || !isHistory) {
			as := t.ComparedAs[i]
			compared = append(compared, fmt.Sprintf("(%d, %s, t.%s::text, %s::%s::text)", i, sameValue(c, as, values[i]), t.QuotedColumns[i], values[i], as))
		}
	}
	if len(compared) == 0 {
		return ""
	}
	stored, place := fmt.Sprintf("select %s from %s t where %s offset 0", columns, t.Name, t.Match), "''"
	if isHistory {
		stored = t.lastVersion(columns, t.sameDocument())
	} else {
		place = t.placeText(values[r.IDColumns:])
	}
	return fmt.Sprintf(`select %s, d.n, d.stored, d.wanted from %s
cross join lateral (%s) t cross join lateral (values %s) d (n, same, stored, wanted) where not d.same order by %s, d.n limit %d`,
		place, from, stored, strings.Join(compared, ", "), strings.Join(values[:r.Keys], ", "), limit)
}
