package staging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const codeDependentObjects = "2BP01"

// Outcome is the result of a try to swap.
type Outcome struct {
	// Obstacle says in a clause why the swap must be tried again. If it is empty, the stream's walk has ended.
	Obstacle string
	// Redefined says that the columns may have other types than before.
	Redefined bool
}

// Swap replaces the live tables with the new ones, if it can do so now without failing a reader. If several partitions
// fill the tables, only the last to finish does that. The statements in atEnd take effect if the stream's walk ends.
func (t Tables) Swap(ctx context.Context, s *wire.Session, atEnd []wire.Statement) (Outcome, error) {
	r, err := t.lock(ctx, s)
	if err != nil {
		return Outcome{}, err
	}
	if r.Filling > 1 {
		r.Filling--
		if err := s.Exec(ctx, atEnd...); err != nil {
			return Outcome{}, err
		}
		return Outcome{}, t.store(ctx, s, r)
	}
	c, err := t.describe(ctx, s, r)
	if err != nil {
		return Outcome{}, err
	}
	if len(c.staged) == 0 {
		return Outcome{}, fmt.Errorf("the schema %s is empty or gone, which a higher Version repairs: %w", c.from, pipeline.ErrDestinationChanged)
	}
	redefined := t.redefines(c, r)
	obstacle, err := t.trySwap(ctx, s, c, r, atEnd)
	if err != nil || obstacle == "" {
		return Outcome{Redefined: redefined}, err
	}
	r.Tries++
	return Outcome{Obstacle: obstacle}, t.store(ctx, s, r)
}

// redefines reports whether the new tables' columns may have other types than the live ones. A type that the SQL creates
// is a different one each time.
func (t Tables) redefines(c *replacement, r *record) bool {
	return r.Fingerprint != t.Fingerprint() || slices.ContainsFunc(c.staged, func(o object) bool { return o.Kind == "type" })
}

func (t Tables) trySwap(ctx context.Context, s *wire.Session, c *replacement, r *record, atEnd []wire.Statement) (obstacle string, err error) {
	if r.Tries == 0 {
		if err := c.analyze(ctx, s); err != nil {
			return "", err
		}
	}
	locks, err := c.listLocks(ctx, s)
	if err != nil {
		return "", err
	}
	readers, err := listReaders(ctx, s, locks)
	if err != nil {
		return "", err
	}
	// A snapshot from before the last chunk would show only a part of the new tables. Every later one shows them whole.
	// One that is older than the live tables shows no row in either set, so the swap makes no difference to it.
	if r.Tries == 0 {
		r.Readers = readers.without(r.Earlier).ids()
	}
	if awaited := readers.among(r.Readers); len(awaited) > 0 {
		return awaited.obstacle(), nil
	}
	if obstacle, err := c.findLoss(ctx, s); err != nil || obstacle != "" {
		return obstacle, err
	}
	locker := &locker{locks: locks, pool: t.Pool, timeouts: r.Timeouts}
	rejection, err := s.Try(isRefusal, func() error {
		if err := s.Exec(ctx, atEnd...); err != nil { // before the locks, so that no reader waits for this
			return err
		}
		if t.BeforeLocks != nil {
			if err := t.BeforeLocks(); err != nil {
				return err
			}
		}
		if err := locker.take(ctx, s); err != nil {
			return err
		}
		return t.replace(ctx, s, c, nil)
	})
	if err != nil || rejection == nil {
		return "", err
	}
	if code := wire.Code(rejection); code != wire.CodeLockTimeout && code != wire.CodeDeadlock {
		return explain(rejection), nil
	}
	// No reader is made to queue again until those who are in the way now have finished.
	readers, err = listReaders(ctx, s, locks)
	r.Readers, r.Timeouts = readers.holdingLocks().ids(), r.Timeouts+1
	if locker.remedy != "" {
		return "readers are using the old ones all the time; " + locker.remedy, err
	}
	return "readers are using the old ones", err
}

// markReplaced marks the records that list one of the objects in $1 as theirs.
const markReplaced = `
update tidemark.tables set mapped = (mapped::jsonb || '{"replaced": true}')::json
where name like '` + recordPrefix + `%' and exists (select from jsonb_array_elements($1::jsonb) o where mapped::jsonb->'live' @> jsonb_build_array(o))`

// replace drops the old objects, moves the new ones into their place, and starts a new record with earlier as its Earlier.
func (t Tables) replace(ctx context.Context, s *wire.Session, c *replacement, earlier []string) error {
	d, err := c.listDependents(ctx, s)
	if err != nil {
		return err
	}
	var createSchema []string
	if t.Schema != "" { // CREATE SCHEMA IF NOT EXISTS needs a privilege even if the schema exists
		createSchema = []string{wire.DoBlock(fmt.Sprintf("if to_regnamespace(%s) is null then create schema %s; end if;\n", wire.Literal(c.to), c.to))}
	}
	if err := run(ctx, s, slices.Concat(createSchema, d.drops, c.drops(), c.moves(), d.restores)...); err != nil {
		return err
	}
	if err := s.Exec(ctx, wire.SQL(markReplaced, wire.Text(ledger.Encode(c.moved())))); err != nil {
		return err
	}
	return t.store(ctx, s, &record{Format: recordFormat, Group: t.Group, Target: t.Target, Live: c.moved(), Fingerprint: t.Fingerprint(), Earlier: earlier})
}

// analyze gives the new tables statistics, so that the first queries after the swap get good plans. If the server
// refuses, for example because of a statement_timeout, autovacuum will do it.
func (c *replacement) analyze(ctx context.Context, s *wire.Session) error {
	var tables []string
	for _, o := range c.staged {
		if o.Kind == "table" {
			tables = append(tables, o.Name)
		}
	}
	if len(tables) == 0 {
		return nil
	}
	_, err := s.Try(isRefusal, func() error { return run(ctx, s, "analyze (skip_locked) "+strings.Join(tables, ", ")) })
	return err
}

// isRefusal reports whether the server has answered with an error. The connection may still have been closed.
func isRefusal(err error) bool { return wire.Code(err) != "" }

// explain returns the obstacle for an error of the server. Only the detail about dependencies is free of rows' values.
func explain(rejection error) string {
	pgErr, _ := errors.AsType[*pgconn.PgError](rejection)
	switch pgErr.Code {
	case codeDependentObjects:
		return fmt.Sprintf("it would drop something else (%s); drop that, and create it again after the swap", strings.ReplaceAll(pgErr.Detail, "\n", ", "))
	case wire.CodeNoPrivilege:
		return fmt.Sprintf("the user lacks a right (%s); it must own the old tables and the views and tables that refer to them, or be a member of their owners", pgErr.Message)
	case wire.CodeCanceled:
		return fmt.Sprintf("it was interrupted (%s); if that repeats, raise the user's statement_timeout", pgErr.Message)
	case wire.CodeForeignKey:
		return fmt.Sprintf("the table %s refers to rows that they lack; correct its rows, or drop its foreign key %s", pgErr.TableName, pgErr.ConstraintName)
	}
	return fmt.Sprintf("Postgres refuses it (%s); correct or drop the view, foreign key or other object that does not fit them", pgErr.Message)
}
