package wire

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// These are SQLSTATE codes, and classes, which are their first two characters.
const (
	classConnection    = "08"
	classData          = "22"
	ClassConstraint    = "23"
	classAuthorization = "28"
	classRollback      = "40"
	classResources     = "53"
	classLimit         = "54"
	classIntervention  = "57"
	classSystem        = "58"

	codeProtocol       = "08P01"
	CodeUnsupported    = "0A000"
	CodeCardinality    = "21000"
	CodeDivisionByZero = "22012"
	CodeRestrict       = "23001"
	CodeForeignKey     = "23503"
	codeUnique         = "23505"
	codeExclusion      = "23P01"
	codeReadOnly       = "25006"
	codeNoSavepoint    = "3B001"
	codeNoDatabase     = "3D000"
	CodeNoPrivilege    = "42501"
	CodeNoTable        = "42P01"
	CodeLockTimeout    = "55P03"
)

// RemedyPrimary is the remedy for a connection that cannot write.
const RemedyPrimary = "Point the Postgres URL at the primary"

// ErrTransactionEnded means that the transaction which locked the lane is no longer open.
var ErrTransactionEnded = &recovery.Fault{
	Cause: recovery.TransactionEnded, Err: errors.New("a projector ended the span's transaction with its own COMMIT or ROLLBACK"),
}

// Code returns the error's SQLSTATE, or "" if it did not come from the server.
func Code(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && len(pgErr.Code) == 5 {
		return pgErr.Code
	}
	return ""
}

// Class returns the class of the error's SQLSTATE, or "".
func Class(err error) string {
	code := Code(err)
	return code[:min(len(code), 2)]
}

func connectFault(err error) error {
	fault := &recovery.Fault{Cause: recovery.SinkFailed, Err: fmt.Errorf("connect to Postgres: %w", err)}
	switch code := Code(err); {
	case Class(err) == classAuthorization:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Check the user and password in the Postgres URL, and that pg_hba.conf lets them in"
	case code == codeNoDatabase:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Create that database, or correct its name in the Postgres URL"
	case code == CodeNoPrivilege:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Grant the user CONNECT on that database"
	case code == codeProtocol: // PgBouncer uses this code for every failure, even a temporary one
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check the user, password and database in the Postgres URL, and the pooler's log"
	case tlserr.IsUntrustedCertificate(err):
		fault.Cause, fault.Err = recovery.SinkRefused, fmt.Errorf("the certificate of Postgres is not trusted: %w", err)
		fault.Remedy = "Set sslrootcert in the Postgres URL to the CA that signed it. It must also be in date, and name the host"
	case code == "":
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check that Postgres is running, and the host, port and sslmode in its URL"
	}
	return fault
}

// WithRemedy turns the error of one of the sink's own statements into a fault, if the user lacks a privilege or the
// server is read-only. It returns any other error as it is.
func WithRemedy(err error) error {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Remedy != "" {
		return err // the fault's own remedy is more precise
	}
	switch Code(err) {
	case CodeNoPrivilege:
		return NoPrivilege(err)
	case codeReadOnly:
		return Refused(err, RemedyPrimary)
	}
	return err
}

// NoPrivilege returns the fault for a privilege that the user lacks.
func NoPrivilege(err error) error {
	return Refused(err, "Grant the user that right, or have an administrator run what `tidemark migrate --print` prints")
}

// Refused returns the fault for something that Postgres will not do until an operator applies the remedy.
func Refused(err error, remedy string) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.SinkRefused, Err: err, Remedy: remedy}
}

// Wrap adds to an error what was being done. It returns nil if err is nil.
func Wrap(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// InternalFault is WithRemedy for one of the sink's own statements inside an attempt. It turns every error into a
// fault, so that the failure cannot be mistaken for a bad event. It returns nil if err is nil.
func InternalFault(doing string, err error) error {
	if err == nil {
		return nil
	}
	return recovery.Classify(WithRemedy(Wrap(doing, err)), recovery.SinkFailed)
}

// SpanFault classifies an error from applying a span. Only data that Postgres rejects is certain to be rejected again.
// An outage remains an outage even if a projector has marked it as permanent.
func (s *Session) SpanFault(err error, otherwise recovery.Cause) error {
	if IsBadEvent(err) && !s.pg.IsClosed() {
		return recovery.Classify(err, recovery.BadEvent)
	}
	if isOutage(err) || s.pg.IsClosed() {
		otherwise = recovery.SinkFailed
	}
	fault := recovery.Classify(err, otherwise)
	if fault.Cause == recovery.BadEvent {
		return &recovery.Fault{Cause: otherwise, Err: fault.Err}
	}
	return fault
}

func isOutage(err error) bool {
	return slices.Contains([]string{classConnection, classRollback, classResources, classIntervention, classSystem}, Class(err))
}

// IsBadEvent reports whether the same event would always cause the error.
func IsBadEvent(err error) bool {
	code, class := Code(err), Class(err)
	if isOutage(err) || code == CodeLockTimeout || code == codeReadOnly ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		return fault.Cause == recovery.BadEvent
	}
	return class == classData || class == ClassConstraint || class == classLimit
}

// IsUniqueViolation reports whether a unique key or an exclusion constraint has rejected a row.
func IsUniqueViolation(err error) bool {
	code := Code(err)
	return code == codeUnique || code == codeExclusion
}
