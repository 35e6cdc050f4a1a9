package fold

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	firstIDs   = `select id from %s order by id limit $1`
	nextIDs    = `select id from %s where id > $2 order by id limit $1`
	deleteRows = `delete from %s where id = any($1)`
	keptRows   = `select id from %s where id = any($1)`
)

// Sweep does about a page of the work that follows the last chunk, and reports whether the walk has ended. It judges the
// last aggregate, finds the rows whose aggregates the log does not have, and sums the verdicts up.
func (r *Replay) Sweep(ctx context.Context) (ended bool, err error) {
	record := r.record
	if record.Comparing() && record.Swept == readingChunks {
		if r.carried != nil {
			err = r.judge(ctx, []replayed{r.carried.latest()})
		}
		record.Swept, record.Place = sweepingTable, nil
	}
	for more := false; err == nil && !more && !record.Ended(); {
		if record.Comparing() {
			more, err = r.sweepPage(ctx)
		} else {
			more, err = record.SumPage(ctx)
		}
	}
	if err != nil {
		return false, err
	}
	return record.Ended(), record.Save(ctx)
}

// sweepPage finds the extra rows in one page of the table, and reports whether the page was full.
func (r *Replay) sweepPage(ctx context.Context) (full bool, err error) {
	record, size := r.record, wire.Bigint(ledger.PageRows)
	page := wire.SQL(r.table.sql(firstIDs), size)
	if record.Place != nil {
		page = wire.SQL(r.table.sql(nextIDs), size, wire.Text(string(record.Place)))
	}
	rows, err := r.tx.Session.QueryByIndex(ctx, page)
	if err != nil {
		return false, wire.InternalFault("read the table "+r.table.Name.Sanitize(), err)
	}
	ids := rows.Strings()
	extra, err := ledger.Unmet(ctx, record, ids, ledger.RowKey, true)
	if err == nil && len(extra) > 0 {
		err = record.RecordExtra(ctx, extra)
	}
	if err == nil && len(extra) > 0 && r.repairs {
		err = r.deleteExtra(ctx, extra)
	}
	full = len(ids) == ledger.PageRows
	if full {
		record.Place = []byte(ids[len(ids)-1])
	} else {
		record.BeginSumming()
	}
	return full, err
}

// deleteExtra deletes the rows with these ids, and records those that a trigger has kept.
func (r *Replay) deleteExtra(ctx context.Context, ids []string) error {
	var kept wire.Result
	err := r.tx.Session.Exec(ctx, wire.SQL(r.table.sql(deleteRows), wire.Texts(ids)), wire.SQL(r.table.sql(keptRows), wire.Texts(ids)).Into(&kept))
	doing := fmt.Sprintf("delete rows of %s whose aggregates the log does not have", r.table.Name.Sanitize())
	if wire.IsBadEvent(err) { // no event is to blame
		return wire.Refused(fmt.Errorf("%s: %w", doing, err), "Remove what refers to them, and the repair goes on by itself")
	}
	if err != nil {
		return wire.InternalFault(doing, err)
	}
	return r.record.RecordKept(ctx, kept.Strings())
}
