package wire

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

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
	ClassLimit         = "54"
	classIntervention  = "57"
	classSystem        = "58"

	codeProtocol        = "08P01"
	CodeUnsupported     = "0A000"
	CodeCardinality     = "21000"
	CodeDivisionByZero  = "22012"
	CodeSequenceEnded   = "2200H"
	CodeRestrict        = "23001"
	CodeForeignKey      = "23503"
	codeUnique          = "23505"
	codeExclusion       = "23P01"
	codeReadOnly        = "25006"
	codeNoSavepoint     = "3B001"
	codeNoDatabase      = "3D000"
	CodeDeadlock        = "40P01"
	CodeNoPrivilege     = "42501"
	CodeUndefinedObject = "42704"
	CodeNoFunction      = "42883"
	CodeNoTable         = "42P01"
	CodeLockTimeout     = "55P03"

	codeIdleTimeout        = "25P03"
	CodeTransactionTimeout = "25P04"
	codeDiskFull           = "53100"
	codeOutOfMemory        = "53200"
	codeConfiguredLimit    = "53400"
	CodeCanceled           = "57014"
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

// LacksSpace reports whether a statement has needed more disk space or memory than the server has or allows.
func LacksSpace(err error) bool {
	code := Code(err)
	return code == codeDiskFull || code == codeOutOfMemory || code == codeConfiguredLimit
}

// IsUniqueViolation reports whether a unique key or an exclusion constraint has rejected a row.
func IsUniqueViolation(err error) bool {
	code := Code(err)
	return code == codeUnique || code == codeExclusion
}
