package table

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A sweep reads a table's ids page by page, and stores its place. In a sweep of the whole table, the place is the last id
// that it has read. A sweep of some origins reads one after the other, so that it passes over no other origin's rows. Its
// place is the origin, followed by a NUL and the last id if it has read any.

const placeSeparator = "\x00"

// Page is one page of a table's ids.
type Page struct {
	// Query returns the ids in the order of the table's key. In a child, each comes once for each of its rows.
	Query wire.Statement
	// NextOrigin is the place at which to go on if the page is not full. It is nil if the table is then finished.
	NextOrigin []byte

	placePrefix string
}

// PlaceAfter returns the place that follows one of the page's ids.
func (p Page) PlaceAfter(id string) []byte { return []byte(p.placePrefix + id) }

// Page returns the page at a place, which is nil at the start. Unless origins is zero, it has only ids with those origins.
func (t *Table) Page(place []byte, origins pipeline.OriginSet) (page Page) {
	columns := t.idColumns("t")
	condition := "(" + columns + ") is not null"
	var params []wire.Param
	if origins.IsZero() {
		if place != nil {
			condition += fmt.Sprintf(" and (%s) > (%s)", columns, t.storedID("$1"))
			params = append(params, wire.Text(string(place)))
		}
	} else {
		list := origins.List()
		origin, after, begun := bytes.Cut(place, []byte(placeSeparator))
		at := max(slices.Index(list, string(origin)), 0)
		condition += fmt.Sprintf(" and t.%s = %s", t.QuotedColumns[0], t.asStored(0, "$1"))
		params = append(params, wire.Text(list[at]))
		if begun {
			condition += fmt.Sprintf(" and t.%s > %s", t.QuotedColumns[1], t.asStored(1, t.Relation.SplitID("$2")[1]))
			params = append(params, wire.Text(string(after)))
		}
		page.placePrefix = list[at] + placeSeparator
		if at+1 < len(list) {
			page.NextOrigin = []byte(list[at+1])
		}
	}
	query := fmt.Sprintf("select %s from %s t where %s order by %s limit %d", t.IDText("t"), t.Name, condition, columns, ledger.PageRows)
	page.Query = wire.SQL(query, params...)
	return page
}
