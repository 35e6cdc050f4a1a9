package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has a transaction's calls of the functions that keep the views. None of them costs a round trip.

const (
	keepViews = `select tidemark.keep_views($1)`
	// skipView makes the transaction no longer keep one view.
	skipView = `select set_config('tidemark.kept_views', replace(current_setting('tidemark.kept_views'), $1, ''), true)`
	endViews = `select set_config('tidemark.kept_views', '', true)`
)

// Begin makes the transaction keep the group's views. It must come before any write to their inputs.
func (set *Set) Begin(s *wire.Session, group string) {
	begin(s, group, slices.ContainsFunc(set.Views, func(v *View) bool { return !v.Full }))
}

// begin waits for the group's turn if takeTurn is set, and otherwise only if the group has an incremental view.
func begin(s *wire.Session, group string, takeTurn bool) {
	for _, st := range wire.WithoutTimeout(wire.SQL(fmt.Sprintf("select tidemark.begin_views(%s, %t)", wire.Literal(group), takeTurn))) {
		s.RunWithNext(st.SQL)
	}
}

// KeepOrReject sends the statement that applies the captured changes. If the query of a view that this process has declared
// fails on them, the session's next wait returns a fault that IsRejection accepts. One change can touch any number of a
// view's rows, so the statement has no timeout.
func (set *Set) KeepOrReject(ctx context.Context, s *wire.Session) error {
	var rejecting []string
	for _, v := range set.Views {
		if c := v.compiled.Load(); c != nil {
			rejecting = append(rejecting, c.key()+" "+v.Mapping)
		}
	}
	return s.Send(ctx, false, set.explainUpkeep, wire.WithoutTimeout(wire.SQL(keepViews, wire.Texts(rejecting)))...)
}

// Keep applies the captured changes when there is no event to blame. A view whose query fails on them becomes stale.
func (set *Set) Keep(ctx context.Context, s *wire.Session) error {
	return s.Exec(ctx, wire.WithoutTimeout(wire.SQL(keepViews, wire.Texts(nil)))...)
}

// End returns the statement that must come just before the commit. A deferred trigger may still write an input after it,
// and then marks the view.
func End() wire.Statement { return wire.SQL(endViews) }

// explainUpkeep names the view in whose function an error has occurred.
func (set *Set) explainUpkeep(err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !failsOnData(err) {
		return err
	}
	for _, v := range set.Views {
		if c := v.compiled.Load(); c != nil && strings.Contains(pgErr.Where, upkeepName(c.key())) {
			return rejection(v.Name, err)
		}
	}
	return err
}

// queryError is the error of a view's query on the rows that its inputs have.
type queryError struct {
	view string
	err  error
}

func (e *queryError) Error() string {
	if wire.IsUniqueViolation(e.err) {
		return fmt.Sprintf("the view %s would have two rows with the same key: %v", e.view, e.err)
	}
	return fmt.Sprintf("the query of the view %s fails: %v", e.view, e.err)
}

func (e *queryError) Unwrap() error { return e.err }

func rejection(view string, err error) error {
	return &recovery.Fault{Cause: recovery.BadEvent, Err: &queryError{view, err}}
}

// IsRejection reports whether the error is that of a view's query on the data.
func IsRejection(err error) bool {
	_, ok := errors.AsType[*queryError](err)
	return ok
}

// routineClasses are the classes of SQLSTATE for the errors of functions that are not in PL/pgSQL.
var routineClasses = []string{"2F", "38"}

// failsOnData reports whether a query would fail again on the same rows.
func failsOnData(err error) bool {
	return wire.Code(err) != "" && (wire.IsBadEvent(err) || wire.Code(err) == wire.CodeCardinality || slices.Contains(routineClasses, wire.Class(err)))
}

// explain returns the fault for an error while a whole view was computed or written. It returns nil if err is nil.
func explain(view string, err error) error {
	_, isFault := errors.AsType[*recovery.Fault](err)
	switch {
	case err == nil, isFault:
		return err
	case failsOnData(err):
		return rejection(view, err)
	case wire.Code(err) == wire.CodeNoPrivilege:
		return wire.Refused(fmt.Errorf("keep the view %s: %w", view, err), "Grant the user that right, and the stream goes on by itself")
	case wire.Class(err) == classSyntax:
		return wire.Refused(fmt.Errorf("the query of the view %s no longer fits the database: %w", view, err),
			"Restore the table, column or function that it needs, or correct the view's SQL")
	}
	return wire.InternalFault("keep the view "+view, err)
}

// classSyntax is the class of SQLSTATE for wrong SQL and for objects that do not exist.
const classSyntax = "42"
