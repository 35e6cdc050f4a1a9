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
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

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

const (
	format = 1
	// logFormat is for an event of an event log, which a release without those must not retry.
	logFormat = 2
	// outboxFormat is for an event with an Aggregate.
	outboxFormat = 3
)

// stored is BSON, so that documents and _ids come back with every type as it was.
type stored struct {
	Format      int            `bson:"format"`
	Op          pipeline.Op    `bson:"op"`
	Match       string         `bson:"match"`
	Database    string         `bson:"database"`
	Collection  string         `bson:"collection"`
	Key         string         `bson:"key"`
	ID          bson.RawValue  `bson:"id"`
	ClusterTime bson.Timestamp `bson:"cluster_time"`
	Time        time.Time      `bson:"time"`
	Defect      string         `bson:"defect,omitempty"`
	Whole       *whole         `bson:"whole,omitempty"`
}

type whole struct {
	Document  []byte     `bson:"document,omitempty"`
	Before    []byte     `bson:"before,omitempty"`
	Survivor  []byte     `bson:"survivor,omitempty"`
	Raw       []byte     `bson:"raw,omitempty"`
	Delta     *delta     `bson:"delta,omitempty"`
	Walk      *walk      `bson:"walk,omitempty"`
	Except    []string   `bson:"except,omitempty"`
	Logs      []logEntry `bson:"logs,omitempty"`
	Aggregate []byte     `bson:"aggregate,omitempty"`
}

type delta struct {
	Updated       []byte       `bson:"updated,omitempty"`
	Removed       []string     `bson:"removed,omitempty"`
	Truncated     []truncation `bson:"truncated,omitempty"`
	Disambiguated []byte       `bson:"disambiguated,omitempty"`
}

type truncation struct {
	Path string `bson:"path"`
	Size int    `bson:"size"`
}

type walk struct {
	ID      string            `bson:"id"`
	Target  string            `bson:"target"`
	Mode    pipeline.WalkMode `bson:"mode"`
	Rebuild bool              `bson:"rebuild,omitempty"`
	// The entry's target says which tables it is for.
	Staged     bool               `bson:"-"`
	Partitions int                `bson:"-"`
	Origins    pipeline.OriginSet `bson:"-"`
	Row        pipeline.WalkRow   `bson:"-"`
}

// Encode returns the stored form of an event. Unless it is kept whole, that holds nothing of the document
// but its _id.
func Encode(e *pipeline.Event, keepWhole bool) ([]byte, error) {
	s := stored{
		Format: format, Op: e.Op, Match: e.Match, Database: e.Namespace.Database, Collection: e.Namespace.Collection,
		Key: e.Key, ID: e.ID, Time: e.Time, ClusterTime: bson.Timestamp{T: e.ClusterTime.Seconds(), I: e.ClusterTime.Increment()},
	}
	if e.Defect != nil {
		s.Defect = e.Defect.Err.Error()
	}
	if s.ID.IsZero() { // it could not be read
		s.ID = bson.RawValue{Type: bson.TypeNull}
	}
	if keepWhole {
		s.Whole = &whole{Document: e.Document, Before: e.Before, Survivor: e.Survivor, Raw: e.Raw, Walk: (*walk)(e.Walk), Except: e.Except}
		if len(e.Logs) > 0 {
			s.Format, s.Whole.Logs = logFormat, encodeLogEntries(e.Logs)
		}
		if e.Aggregate != "" {
			s.Format, s.Whole.Aggregate = outboxFormat, []byte(e.Aggregate)
		}
		if d := e.Delta; d != nil {
			s.Whole.Delta = &delta{Updated: d.Updated, Removed: d.Removed, Disambiguated: d.Disambiguated}
			for _, t := range d.Truncated {
				s.Whole.Delta.Truncated = append(s.Whole.Delta.Truncated, truncation(t))
			}
		}
	}
	data, err := bson.Marshal(s)
	if err != nil {
		return nil, fmt.Errorf("park %s: %w", e, err)
	}
	return data, nil
}

// Decode reads what Encode wrote. Its error wraps checkpoint.ErrFormat.
func Decode(data []byte) (e pipeline.Event, keptWhole bool, err error) {
	var s stored
	err = bson.Unmarshal(data, &s)
	if s.Format > outboxFormat || (err == nil && s.Format < 1) {
		err = fmt.Errorf("it has format %d, and this tidemark reads %d", s.Format, outboxFormat)
	}
	if err != nil {
		return e, false, fmt.Errorf("%w: a parked event: %w", checkpoint.ErrFormat, err)
	}
	e = pipeline.Event{
		Op: s.Op, Match: s.Match, Namespace: pipeline.Namespace{Database: s.Database, Collection: s.Collection},
		Key: s.Key, ID: s.ID, Time: s.Time.UTC(), ClusterTime: checkpoint.NewTime(s.ClusterTime.T, s.ClusterTime.I),
	}
	if s.Defect != "" {
		e.Defect = &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New(s.Defect)}
	}
	if w := s.Whole; w != nil {
		e.Document, e.Before, e.Survivor, e.Raw, e.Walk = w.Document, w.Before, w.Survivor, w.Raw, (*pipeline.Walk)(w.Walk)
		e.Except, e.Logs, e.Aggregate = w.Except, decodeLogEntries(w.Logs), string(w.Aggregate)
		if d := w.Delta; d != nil {
			e.Delta = &pipeline.Delta{Updated: d.Updated, Removed: d.Removed, Disambiguated: d.Disambiguated}
			for _, t := range d.Truncated {
				e.Delta.Truncated = append(e.Delta.Truncated, pipeline.Truncation(t))
			}
		}
	}
	return e, s.Whole != nil, nil
}
