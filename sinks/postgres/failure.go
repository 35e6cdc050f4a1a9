package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file turns the error of a call into a fault. If a statement was too large, the next attempt has smaller ones. It
// still has all the events, so a transaction of the source stays whole. The pipeline shrinks the attempts themselves.

const (
	explainTimeout = 10 * time.Second
	// minAssumedTimeout lets statements grow back after one was cancelled early for some other reason than a timeout.
	minAssumedTimeout = time.Second

	readTimeout = `
select setting, source in ('client', 'session'), quote_ident(session_user), quote_ident(current_database())
from pg_settings where name = 'statement_timeout'`
)

// limitStatements makes the rest of the attempt heed the target's limit on the rows of a statement.
func (c *call) limitStatements(target string) {
	a, limit := c.attempt, c.sink.rowLimits[target]
	if a.rowLimits == nil {
		a.rowLimits = map[*wire.RowLimit]bool{}
	}
	a.rowLimits[limit] = true
	if rows := limit.Rows(); rows > 0 {
		c.session.MaxRows = c.session.Rows(rows)
	}
}

// growStatements is called when the call has succeeded after that time.
func (c *call) growStatements(took time.Duration) {
	if c.session.MaxRows == 0 {
		return
	}
	for limit := range c.attempt.rowLimits {
		limit.Grow(c.write.Events, took)
	}
}

// fault returns the error with which the call ends if err has stopped it. It may roll the transaction back.
func (c *call) fault(ctx context.Context, err error) error {
	if silenced := c.attempt.tx.Silenced(); silenced != nil {
		return silenced
	}
	if c.attempt.assumed && c.isWrongAssumption(err) {
		c.noteInsertConflict(err)
		return pipeline.ErrAssumptionFailed
	}
	return c.explain(ctx, err, time.Since(c.began))
}

// explain returns the fault for the error with which the call has failed after that time. It may roll the transaction back.
func (c *call) explain(ctx context.Context, err error, took time.Duration) error {
	cause := recovery.SinkFailed
	if c.projectorFailed {
		cause = recovery.ProjectorFailed
	}
	fault := c.session.SpanFault(err, cause)
	if changed := c.attempt.layouts.Recheck(ctx); changed != nil {
		return changed
	}
	// The limit also bounds the attempts of a sweep, which the pipeline cannot shrink, since they have no events.
	if c.write.Sweeping && wire.TransactionTooLarge(err) && !wire.StatementTooLarge(err) {
		c.lowerLimits(took)
	}
	if ctx.Err() != nil || !c.session.Usable() {
		return fault
	}
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	session := wire.NewSession(ctx, c.session.Conn)
	if session.Aborted() {
		session.RunWithNext("rollback")
	}
	if wire.StatementTooLarge(err) && len(c.attempt.rowLimits) > 0 {
		return c.shrinkStatements(ctx, session, recovery.Classify(fault, cause).Err, took)
	}
	if precise := table.Explain(ctx, session, fault); precise != nil {
		return precise
	}
	return fault
}

// shrinkStatements lowers the limits of the attempt's targets, and returns the fault that says so.
func (c *call) shrinkStatements(ctx context.Context, session *wire.Session, failure error, took time.Duration) error {
	timeout, remedy := max(took, minAssumedTimeout), "Find out in Postgres's log what cancels it or what it runs out of, and the stream goes on by itself"
	found, err := session.Query(ctx, readTimeout)
	if err == nil && wire.Code(failure) == wire.CodeCanceled && wire.Int(found[0][0]) > 0 {
		timeout = time.Duration(wire.Int(found[0][0])) * time.Millisecond
		remedy = timeoutRemedy(found[0], timeout)
	}
	rows := c.lowerLimits(timeout)
	if c.session.MaxRows != 1 {
		return &recovery.Fault{Cause: recovery.SinkFailed, Err: failure,
			Remedy: fmt.Sprintf("The stream goes on by itself with at most %d rows in a statement, and with more once those are quick", rows)}
	}
	// A connection keeps the settings with which it began, so only a new one shows that the remedy has been applied.
	_ = session.Conn.Conn().Close(ctx)
	return &recovery.Fault{Cause: recovery.SinkFailed, Remedy: remedy, Err: fmt.Errorf("even a statement for one row fails: %w", failure)}
}

// lowerLimits records a failure after that time in the limits of the attempt's targets, and returns the new limit.
func (c *call) lowerLimits(timeout time.Duration) (rows int) {
	for limit := range c.attempt.rowLimits {
		rows = limit.Shrink(c.session.MaxRows, c.write.Events, timeout)
	}
	return rows
}

// timeoutRemedy takes a row of readTimeout.
func timeoutRemedy(row wire.Row, timeout time.Duration) string {
	const causes = "End any transaction that holds a lock on the table, make its triggers faster, or raise statement_timeout"
	if setByClient := wire.IsTrue(row[1]); setByClient {
		return causes + " in the Postgres URL or the pool's settings, and start again"
	}
	return fmt.Sprintf("%s. The stream then goes on by itself. Run: alter role %s in database %s set statement_timeout = '%ds';",
		causes, row[2], row[3], int(max(10*timeout, time.Minute).Seconds()))
}
