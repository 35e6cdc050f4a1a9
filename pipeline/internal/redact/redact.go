// Package redact removes from a message whatever may have come from a document, so that the message can be shown to
// people who may not see the data. It does no I/O.
package redact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// safeCauses are the causes whose errors contain nothing from a document, except in a message from Postgres. The
// error of any other cause may contain a key, a value that a server has quoted, or any text from a projector.
var safeCauses = []recovery.Cause{
	recovery.Starting, recovery.SourceUnreachable, recovery.SourceRefused, recovery.SinkUnreachable, recovery.SinkRefused,
	recovery.Misconfigured, recovery.ResumeRejected, recovery.Busy, recovery.Stuck, recovery.Invalidated, recovery.HistoryLost,
	recovery.ShardRemoved, recovery.TransactionEnded, recovery.UnreadableLedger, recovery.MappingChanged, recovery.RebuildInterrupted,
	recovery.DestinationChanged, recovery.DestinationTaken, recovery.Unwatchable, recovery.RegistryUnreachable, recovery.RegistryRefused,
	recovery.UnknownSchema,
}

// summaries replace the errors of the other causes.
var summaries = map[recovery.Cause]string{
	recovery.SourceFailed:    "reading the source failed",
	recovery.SinkFailed:      "a request to the sink failed",
	recovery.ProjectorFailed: "a projector failed",
	recovery.NoProgress:      "the source is reopened again and again without progress",
	recovery.SourceChanged:   "the source is not the one that the checkpoint came from",
	recovery.BadEvent:        "an event cannot be applied",
	recovery.MissingImage:    "a change lacks an image that is needed",
	recovery.SchemaRefused:   "the schema registry refuses a schema",
}

// Runbook returns a fault's runbook without anything from a document.
func Runbook(fault *recovery.Fault) string {
	if slices.Contains(safeCauses, fault.Cause) {
		return withoutPostgresMessage(fault).Error()
	}
	summary := cmp.Or(summaries[fault.Cause], "the stream has a fault")
	message := fmt.Sprint(fault.Err)
	if table := tableOf(message); table != "" {
		summary += ", in the table " + table
	}
	switch kind, detail := BadEvent(message), typeOrCode(fault.Err); {
	case fault.Cause == recovery.BadEvent && kind != "":
		summary += ": " + kind
	case detail != "":
		summary += " (" + detail + ")"
	}
	err := fmt.Errorf("%s; the whole message may quote a document, so only the log and `tidemark status` have it", summary)
	return (&recovery.Fault{Cause: fault.Cause, Err: err, Remedy: fault.Remedy}).Error()
}

// StoredRunbook redacts a runbook that was stored without a redacted form. The release that stored it thought its
// cause safe, but this release may not know that cause.
func StoredRunbook(cause recovery.Cause, runbook string) string {
	if slices.Contains(safeCauses, cause) {
		return runbook
	}
	return Runbook(&recovery.Fault{Cause: cause})
}

// typeOrCode describes an error using only the types and codes in its chain. It returns "" if they say nothing.
func typeOrCode(err error) string {
	var postgres interface{ SQLState() string }
	var mongodb interface{ ErrorCodes() []int }
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.As(err, &postgres):
		return "SQLSTATE " + postgres.SQLState()
	case errors.As(err, &mongodb) && len(mongodb.ErrorCodes()) > 0 && mongodb.ErrorCodes()[0] != 0:
		return fmt.Sprint("MongoDB error ", mongodb.ErrorCodes()[0])
	case errors.Is(err, context.DeadlineExceeded):
		return "no reply in time"
	case network != nil:
		return network.Error()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "a connection was closed"
	}
	return ""
}

// loginClasses are the SQLSTATE classes with which Postgres rejects a connection, before it has seen any row.
var loginClasses = []string{"08", "28", "3D"}

// postgresError matches pgconn.PgError, so that a program without a Postgres sink does not link pgx.
type postgresError interface {
	error
	SQLState() string
}

// withoutPostgresMessage replaces the message of a Postgres error in the fault by its code. No code proves that a
// message is safe, because a trigger can raise any code and quote its row.
func withoutPostgresMessage(fault *recovery.Fault) *recovery.Fault {
	pgErr, ok := errors.AsType[postgresError](fault.Err)
	if !ok || slices.ContainsFunc(loginClasses, func(class string) bool { return strings.HasPrefix(pgErr.SQLState(), class) }) {
		return fault
	}
	prefix, _, found := strings.Cut(fault.Err.Error(), pgErr.Error())
	if !found {
		prefix = ""
	}
	err := fmt.Errorf("%sSQLSTATE %s; Postgres's message may quote a row, so only the log and `tidemark status` have it", prefix, pgErr.SQLState())
	return &recovery.Fault{Cause: fault.Cause, Err: err, Remedy: fault.Remedy}
}

// longOrder matches the middle part of a position if that holds more than a cluster time or an offset. Its group
// captures the time.
var longOrder = regexp.MustCompile(`:([0-9A-F]{18})[0-9A-F]+:`)

// Position formats a position for a message. It keeps only the time of a MongoDB position, because the rest encodes
// the document's shard key, which may be a masked or excluded field.
func Position(p checkpoint.Position) string {
	return longOrder.ReplaceAllString(p.String(), ":${1}…:")
}
