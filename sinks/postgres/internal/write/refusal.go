package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A trigger, a policy or a column's default may refuse one row, which is a bad event, or every row, which is a fault of
// the table and must not park good documents. The error is the same. So if a table has accepted none of a call's
// documents, some of its stored rows are written again, in a savepoint that is rolled back.

const (
	// probedRows is how many stored rows a table must refuse. One may be refused by a rule that is newer than the row.
	probedRows = 5

	countRows = `select count(*) from (select from %s limit %d) found`
	// insertAgain evaluates defaults, BEFORE triggers and policies, and then finds that the row exists.
	insertAgain = `insert into %[1]s (%[2]s) select %[2]s from %[1]s limit 1 offset %[4]d`
	ifMissing   = ` on conflict (%[3]s) do nothing`
	// deleteAndInsert also fires AFTER triggers.
	deleteAndInsert = `
with old as (delete from %[1]s where (%[3]s) in (select %[3]s from %[1]s limit 1 offset %[4]d) returning %[2]s)
insert into %[1]s (%[2]s) table old`
)

// EveryRowRefused returns the fault of a target that seems to refuse whatever is written to it.
func EveryRowRefused(target string, refusal error) error {
	pgErr, _ := errors.AsType[*pgconn.PgError](refusal) // the rest of the error may name a document
	return wire.Refused(fmt.Errorf("every row of %s that was tried is refused, so no document is taken to be at fault: %w", target, pgErr),
		"Correct the trigger, the policy or the default that refuses them, and the stream goes on by itself. "+
			"Once the table accepts other rows, those that it still refuses are bad events")
}

func (c *Call) noteAccepted(change *Change) {
	if c.accepted == nil {
		c.accepted = map[*table.Mirror]bool{}
	}
	if !change.gone && !c.accepted[change.mirror] {
		c.accepted[change.mirror] = true
		change.mirror.Refusals.Reset()
	}
}

// checkRefusals returns a fault if some of the changes that remain rejected are so only because of their table.
func (o *orderedWriter) checkRefusals(ctx context.Context, rejected []*Change) error {
	refused := filtered(rejected, func(c *Change) bool {
		blame := wire.BlameOf(c.rejection)
		return blame != wire.BlameNone && blame != wire.BlameConstraint
	})
	for len(refused) > 0 && !o.call.Retrying {
		m := refused[0].mirror
		own := filtered(refused, func(c *Change) bool { return c.mirror == m })
		if err := o.writerOf(m).checkRefusals(ctx, own); err != nil {
			return err
		}
		refused = without(refused, own)
	}
	return nil
}

func (w *Writer) checkRefusals(ctx context.Context, refused []*Change) error {
	if slices.ContainsFunc(refused, func(c *Change) bool { return wire.Code(c.rejection) == wire.CodeNoPrivilege }) {
		if err := w.Layout.CheckWritePolicies(ctx, w.session); err != nil {
			return err
		}
	}
	if w.call.accepted[w.mirror] {
		return nil
	}
	added := filtered(refused, func(c *Change) bool {
		return !c.gone && (c.event.Op == pipeline.OpInsert || c.event.Op == pipeline.OpCopy)
	})
	refusal, proven := slices.Concat(added, refused)[0].rejection, false
	for _, t := range w.Layout.Tables {
		queries := []string{insertAgain}
		if len(added) > 0 && t.Triggers && (!t.Referenced || !t.ActsOnDelete) { // a cascade could take long
			queries = append(queries, deleteAndInsert)
		}
		for _, query := range queries {
			answer, accepted, err := w.writeStoredRows(ctx, t, query)
			if err != nil {
				return wire.InternalFault("find out whether the table "+t.Name.String()+" refuses every row", err)
			}
			if sameRefusal(answer, refusal) {
				return EveryRowRefused(w.mirror.Target, refusal)
			}
			if query == insertAgain && answer != nil { // each row may have a message of its own
				return w.countRefusals(added, refusal)
			}
			proven = proven || accepted
		}
	}
	if proven {
		return nil
	}
	return w.countRefusals(added, refusal)
}

// countRefusals decides by the number of refused new documents, when the stored rows have shown nothing.
func (w *Writer) countRefusals(added []*Change, refusal error) error {
	for _, c := range added {
		w.mirror.Refusals.Add(w.mirror.WalkKey(c.event), c.rejection)
	}
	if w.mirror.Refusals.BlameTarget(refusal) {
		return EveryRowRefused(w.mirror.Target, refusal)
	}
	return nil
}

// writeStoredRows runs the query for a few of the table's rows, and undoes it. It returns the last refusal if none of them
// is accepted. If the table has no rows, it returns neither.
func (w *Writer) writeStoredRows(ctx context.Context, t *table.Table, query string) (refusal error, accepted bool, err error) {
	count, err := w.session.Query(ctx, fmt.Sprintf(countRows, t.Name, probedRows))
	if err != nil {
		return nil, false, err
	}
	columns, keys := strings.Join(t.QuotedColumns, ", "), strings.Join(t.KeyNames(), ", ")
	// A table that is partitioned by value has no key to name. A row that gets as far as any of its keys has been accepted.
	mayRepeat := query == insertAgain && t.PartitionedByValue()
	if query == insertAgain && !mayRepeat {
		query += ifMissing
	}
	for offset := range wire.Int(count[0][0]) {
		refusal, err = w.session.Try(isRollBack, func() error {
			return cmp.Or(w.session.Exec(ctx, wire.SQL(fmt.Sprintf(query, t.Name, columns, keys, offset))), errRollBack)
		})
		if err != nil || errors.Is(refusal, errRollBack) || (mayRepeat && wire.IsUniqueViolation(refusal)) {
			return nil, err == nil, err
		}
	}
	return refusal, false, nil
}

func sameRefusal(a, b error) bool {
	first, ok := errors.AsType[*pgconn.PgError](a)
	second, alsoOK := errors.AsType[*pgconn.PgError](b)
	return ok && alsoOK && first.Code == second.Code && first.Message == second.Message
}
