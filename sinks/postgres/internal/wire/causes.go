package wire

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/shrink"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file decides whether an error is due to a row, or to the table or the server. Some SQLSTATEs are used for both.
// Those are told apart by the source file or the function of Postgres that has reported them, which every error carries
// and which, unlike the message, is never translated.

// Blame says what an error of Postgres shows about the row that was being written.
type Blame int

const (
	// BlameNone is for an error that is not due to the row, or that did not come from Postgres.
	BlameNone Blame = iota
	// BlameConstraint is for a row that violates a constraint.
	BlameConstraint
	// BlameValue is for a value that is invalid or too large. That may also be one that a default or a trigger computes.
	BlameValue
	// BlameTrigger is for an exception that a trigger or a function has raised.
	BlameTrigger
	// BlameUnproven is for an error that is due to the row only if the table accepts other rows, as with a policy.
	BlameUnproven
)

var (
	// serverLimitFiles report class 54 for limits of the whole server or table: transaction ids or multixacts that are
	// about to wrap around, a full NOTIFY queue, a table of the largest size, and too many commands in a transaction.
	serverLimitFiles = []string{"varsup.c", "multixact.c", "async.c", "md.c", "bufmgr.c", "localbuf.c", "xact.c"}

	// triggerClasses are those of PL/pgSQL's own errors, of triggered actions, and of a view's WITH CHECK OPTION.
	triggerClasses = []string{"P0", "09", "27", "44"}
)

const (
	raiseRoutine           = "exec_stmt_raise"
	policyRoutine          = "ExecWithCheckOptions"
	replicaIdentityRoutine = "CheckCmdReplicaIdentity"
)

// BlameOf returns what the error shows about the row.
func BlameOf(err error) Blame {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || isOutage(err) {
		return BlameNone
	}
	class, raised := Class(err), pgErr.Routine == raiseRoutine
	switch {
	case pgErr.Routine == policyRoutine && pgErr.Code == CodeNoPrivilege, raised && class == ClassLimit:
		return BlameUnproven
	case raised, slices.Contains(triggerClasses, class):
		return BlameTrigger
	case class == ClassConstraint:
		return BlameConstraint
	case class == classData, class == ClassLimit:
		return BlameValue
	}
	return BlameNone
}

// isOutage reports whether the error is due to the state of the server or of the table, whichever row was being written.
func isOutage(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	switch Class(err) {
	case classConnection, classRollback, classResources, classIntervention, classSystem:
		return true
	case ClassLimit:
		return slices.Contains(serverLimitFiles, pgErr.File)
	}
	return outageRemedies[pgErr.Code] != "" || pgErr.Code == codeReadOnly || LacksReplicaIdentity(err)
}

// LacksReplicaIdentity reports whether a table cannot be updated because it is published without a usable replica identity.
func LacksReplicaIdentity(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Routine == replicaIdentityRoutine
}

// IsBadEvent reports whether the same event would always cause the error.
func IsBadEvent(err error) bool {
	if isOutage(err) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		return fault.Cause == recovery.BadEvent
	}
	return BlameOf(err) != BlameNone
}

// StatementTooLarge reports whether a statement with fewer rows might have succeeded.
func StatementTooLarge(err error) bool {
	return slices.Contains([]string{CodeCanceled, codeOutOfMemory, codeConfiguredLimit}, Code(err))
}

// TransactionTooLarge reports whether a transaction with fewer rows might have succeeded. Postgres also runs out of memory
// when a transaction has taken too many locks.
func TransactionTooLarge(err error) bool {
	return Code(err) == CodeTransactionTimeout || Code(err) == codeOutOfMemory
}

var outageRemedies = map[string]string{
	CodeSequenceEnded: "A sequence has run out. Give it and its column a wider type, or raise its maximum, and the stream goes on by itself",
	CodeLockTimeout: "Another transaction has held a lock for longer than lock_timeout. The stream goes on by itself when that transaction ends; " +
		"pg_stat_activity shows the open ones",
	codeIdleTimeout: "The transaction waited for a projector or for the source for longer than idle_in_transaction_session_timeout. " +
		"If this lasts, raise that setting for the sink's user",
	CodeTransactionTimeout: "The transaction took longer than transaction_timeout, so the stream tries fewer changes at a time. It never divides a " +
		"transaction of the source, so if this lasts, raise that setting for the sink's user",
}

const (
	remedyServerLimit = "Postgres has reached a limit of its own, and no document is at fault. Follow the hint in its log, such as to run VACUUM, " +
		"and the stream goes on by itself"
	remedyReplicaIdentity = "The table is in a publication, and has no replica identity that the publication can use. Give it one, or take it out " +
		"of the publication, and the stream goes on by itself"
	remedyFunction = "A trigger or a function that the statement runs has failed. Correct it, and the stream goes on by itself"
)

// SpanFault classifies an error from applying a span. Only data that Postgres rejects is certain to be rejected again.
// An outage remains an outage even if a projector has marked it as permanent. otherwise is the cause of any other error.
func (s *Session) SpanFault(err error, otherwise recovery.Cause) error {
	if IsBadEvent(err) && !s.pg.IsClosed() {
		return recovery.Classify(err, recovery.BadEvent)
	}
	if isOutage(err) || s.pg.IsClosed() {
		otherwise = recovery.SinkFailed
	}
	fault := *recovery.Classify(err, otherwise)
	if fault.Cause == recovery.BadEvent {
		fault = recovery.Fault{Cause: otherwise, Err: fault.Err}
	}
	if fault.Cause != recovery.SinkFailed || fault.Remedy != "" {
		return &fault
	}
	if TransactionTooLarge(err) {
		fault.Err = shrink.TooLarge(fault.Err)
	}
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	// A refusal is shown to people who may not see the data, so it omits a projector's words, which name the change.
	switch {
	case !fromServer:
	case LacksReplicaIdentity(err):
		return Refused(pgErr, remedyReplicaIdentity)
	case pgErr.Code == CodeSequenceEnded:
		return Refused(pgErr, outageRemedies[pgErr.Code])
	case pgErr.Code == codeReadOnly:
		return WithRemedy(pgErr)
	case pgErr.Code == CodeNoPrivilege && pgErr.Where == "":
		return WithRemedy(fault.Err)
	case isOutage(err) && Class(err) == ClassLimit:
		fault.Remedy = remedyServerLimit
	case !isOutage(err) && pgErr.Where != "" && !s.pg.IsClosed():
		fault.Remedy = remedyFunction
	}
	fault.Remedy = cmp.Or(fault.Remedy, outageRemedies[Code(err)])
	return &fault
}
