// Package parking holds the rules and the stored form of parked events (the dead letter queue), for all sinks.
//
// An event is parked in one of two ways:
//
//   - Whole, with its documents, if a projector must see every change. A retry applies it as it was. Later changes
//     to its document are parked behind it with the reason WaitsBehind, and are retried in order.
//   - By reference, with only its _id, if the target needs only the document's latest state. A retry reads the
//     document again. Nothing waits behind such an entry: a later bad event replaces it and keeps its number, and a
//     later event that Supersedes it removes it.
package parking

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// WaitsBehind is the reason of an event that is parked only because its document has an entry that is kept whole.
const WaitsBehind = "it waits behind an earlier change to its document"

// CanPark reports whether a bad event may be parked. A drop or a rename has no document by which it could be
// retried, so it halts the stream.
func CanPark(e *pipeline.Event) bool { return e.Op.OnDocument() }

// Supersedes reports whether applying the event makes its document's entry by reference needless. It does if it
// has the whole document or deletes it, since a retry could then tell the target nothing more.
func Supersedes(e *pipeline.Event) bool { return e.After() != nil || e.Op == pipeline.OpDelete }

// Reason returns the text that is stored for the error that made an event a bad one.
func Reason(err error) string {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		err = fault.Err
	}
	return Shorten(err.Error())
}

// Shorten returns text that every ledger can store: about limits.MaxReasonBytes of valid UTF-8, with no NUL.
func Shorten(text string) string {
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
	if len(text) <= limits.MaxReasonBytes {
		return text
	}
	return strings.ToValidUTF8(text[:limits.MaxReasonBytes], "\uFFFD") + "..."
}

// Full returns the fault that halts a stream at a bad event for which the ledger has no room. The limit is a clause
// such as "100 events are parked, which is the most that this sink keeps".
func Full(e *pipeline.Event, limit, reason string) *recovery.Fault {
	fault := decoding.BadEvent(e, fmt.Errorf("%s, so this one cannot be parked: %s", limit, Shorten(reason)))
	fault.Remedy = "Fix their cause and run `tidemark dlq retry` (in Go, pipeline.RetryParked), or discard them with `tidemark dlq drop` (pipeline.DropParked)"
	return fault
}

// Retried returns an entry's event with a position that is unique to the entry. The id of a record or a message is
// derived from the position, so every retry of the entry has the same id, wherever in the stream it happens.
func Retried(entry pipeline.Parked) pipeline.Event {
	entry.Event.Position = checkpoint.Position{}.At(fmt.Appendf(nil, "%d/%d", entry.Number, entry.At.UnixNano()))
	return entry.Event
}
