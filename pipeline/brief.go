package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// plainCauses are those whose errors are never made from a document, apart from a message of Postgres in them. Any
// other's may hold a key, a value that a server has quoted, or whatever a projector chose to say.
var plainCauses = []recovery.Cause{
	recovery.Starting, recovery.SourceUnreachable, recovery.SourceRefused, recovery.SinkUnreachable, recovery.SinkRefused,
	recovery.Misconfigured, recovery.ResumeRejected, recovery.Busy, recovery.Stuck, recovery.Invalidated, recovery.HistoryLost,
	recovery.ShardRemoved, recovery.TransactionEnded, recovery.UnreadableLedger, recovery.MappingChanged, recovery.RebuildInterrupted,
	recovery.DestinationChanged, recovery.DestinationTaken, recovery.Unwatchable,
}

var summaries = map[recovery.Cause]string{
	recovery.SourceFailed:    "reading the source failed",
	recovery.SinkFailed:      "a request to the sink failed",
	recovery.ProjectorFailed: "a projector failed",
	recovery.NoProgress:      "the source is reopened again and again without progress",
	recovery.SourceChanged:   "the source is not the one that the checkpoint came from",
	recovery.BadEvent:        "an event cannot be applied",
	recovery.MissingImage:    "a change lacks an image that is needed",
}

// brief returns a fault's runbook without anything from a document.
func brief(fault *recovery.Fault) string {
	if slices.Contains(plainCauses, fault.Cause) {
		return withoutPostgresMessage(fault).Error()
	}
	summary, ok := summaries[fault.Cause]
	if !ok {
		summary = "the stream has met a fault"
	}
	if detail := harmless(fault.Err); detail != "" {
		summary += " (" + detail + ")"
	}
	err := fmt.Errorf("%s; the whole message may quote a document, so only the log and `tidemark status` have it", summary)
	return (&recovery.Fault{Cause: fault.Cause, Err: err, Remedy: fault.Remedy}).Error()
}

// harmless returns what an error's chain says by its types and codes alone, if anything.
func harmless(err error) string {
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
