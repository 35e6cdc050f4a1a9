package table

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Page returns the query for the page of the table's ids that follows the id after, or for the first page if that is nil.
// The ids are in the order of the table's key, and in a child each comes once for each row.
func (t *Table) Page(after []byte) wire.Statement {
	columns := t.idColumns("t")
	page := func(condition string, params ...wire.Param) wire.Statement {
		return wire.SQL(fmt.Sprintf("select %s from %s t where %s order by %s limit %d", t.IDText("t"), t.Name, condition, columns, ledger.PageRows), params...)
	}
	hasID := "(" + columns + ") is not null"
	if after == nil {
		return page(hasID)
	}
	return page(fmt.Sprintf("%s and (%s) > (%s)", hasID, columns, t.storedID("$1")), wire.Text(string(after)))
}
