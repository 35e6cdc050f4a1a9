package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// SQLSTATE codes, and classes (their first two characters).
const (
	classConnection    = "08"
	classData          = "22"
	classConstraint    = "23"
	classAuthorization = "28"
	classRollback      = "40"
	classResources     = "53"
	classLimit         = "54"
	classIntervention  = "57"
	classSystem        = "58"

	codeProtocol       = "08P01"
	codeTwice          = "21000"
	codeDivisionByZero = "22012"
	codeNotUnique      = "23505"
	codeExcluded       = "23P01"
	codeReadOnly       = "25006"
	codeNoSavepoint    = "3B001"
	codeNoDatabase     = "3D000"
	codeNoPrivilege    = "42501"
	codeNoTable        = "42P01"
	codeLockTimeout    = "55P03"
)

const (
	remedyGrant   = "Grant the user that right, or have an administrator run what `tidemark migrate --print` prints"
	remedyPrimary = "Point the Postgres URL at the primary"
)

func sqlState(err error) (code, class string) {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && len(pgErr.Code) == 5 {
		return pgErr.Code, pgErr.Code[:2]
	}
	return "", ""
}

// connectFault sorts the errors of getting a connection.
func connectFault(err error) error {
	fault := &recovery.Fault{Cause: recovery.SinkFailed, Err: fmt.Errorf("connect to Postgres: %w", err)}
	switch code, class := sqlState(err); {
	case class == classAuthorization:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Check the user and password in the Postgres URL, and that pg_hba.conf lets them in"
	case code == codeNoDatabase:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Create that database, or correct its name in the Postgres URL"
	case code == codeNoPrivilege:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Grant the user CONNECT on that database"
	case code == codeProtocol: // PgBouncer's one code for every refusal, also for those that pass
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check the user, password and database in the Postgres URL, and the pooler's log"
	case tlserr.IsUntrustedCertificate(err):
		fault.Cause, fault.Err = recovery.SinkRefused, fmt.Errorf("the certificate of Postgres is not trusted: %w", err)
		fault.Remedy = "Set sslrootcert in the Postgres URL to the CA that signed it. It must also be in date, and name the host"
	case code == "":
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check that Postgres is running, and the host, port and sslmode in its URL"
	}
	return fault
}

// ledgerFault sorts the errors of our own statements.
func ledgerFault(err error) error {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Remedy != "" {
		return err // its own remedy is more exact
	}
	switch code, _ := sqlState(err); code {
	case codeNoPrivilege:
		return &recovery.Fault{Cause: recovery.SinkRefused, Err: err, Remedy: remedyGrant}
	case codeReadOnly:
		return &recovery.Fault{Cause: recovery.SinkRefused, Err: err, Remedy: remedyPrimary}
	}
	return err
}

// ownFault is ledgerFault for a statement in an attempt, whose failure must not pass for a bad event.
func ownFault(doing string, err error) error {
	if err == nil {
		return nil
	}
	return recovery.Classify(ledgerFault(fmt.Errorf("%s: %w", doing, err)), recovery.SinkFailed)
}

// spanFault sorts the errors of applying a span. Only data that Postgres refuses is known to be
// refused again; an outage that a projector met is still an outage, even if it calls it permanent.
func spanFault(err error, conn *pgconn.PgConn, otherwise recovery.Cause) error {
	if isBad(err) && !conn.IsClosed() {
		return recovery.Classify(err, recovery.BadEvent)
	}
	if isOutage(err) || conn.IsClosed() {
		otherwise = recovery.SinkFailed
	}
	fault := recovery.Classify(err, otherwise)
	if fault.Cause == recovery.BadEvent {
		return &recovery.Fault{Cause: otherwise, Err: fault.Err}
	}
	return fault
}

func isOutage(err error) bool {
	switch _, class := sqlState(err); class {
	case classConnection, classRollback, classResources, classIntervention, classSystem:
		return true
	}
	return false
}

// isBad reports whether the same event would always cause the error.
func isBad(err error) bool {
	code, class := sqlState(err)
	if isOutage(err) || code == codeLockTimeout || code == codeReadOnly ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		return fault.Cause == recovery.BadEvent
	}
	return class == classData || class == classConstraint || class == classLimit
}

// isTaken reports whether a unique key has refused a row.
func isTaken(err error) bool {
	code, _ := sqlState(err)
	return code == codeNotUnique || code == codeExcluded
}
