package pipeline

import (
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Op says what a change did. Later releases may add ops.
type Op string

// These ops change one document.
const (
	// OpCopy delivers a document that existed before the stream started. It has a Document and no Before.
	OpCopy    Op = "copy"
	OpInsert  Op = "insert"
	OpUpdate  Op = "update"
	OpReplace Op = "replace"
	OpDelete  Op = "delete"
	// OpMoved says that a document was removed from one shard because its shard key changed. The document still
	// exists: an OpInsert on its new shard comes before or after this change.
	OpMoved Op = "moved"
)

// These ops change a collection or a database. Sinks receive them, but the projectors of documents do not.
const (
	OpDrop   Op = "drop"
	OpRename Op = "rename"
	// OpDropDatabase follows the drops of a database's collections. Only a Need with a Pattern selects it.
	OpDropDatabase Op = "dropDatabase"
)

// OnDocument reports whether the op changes one document, and not a collection or a database.
func (op Op) OnDocument() bool { return op != OpDrop && op != OpRename && op != OpDropDatabase }

// Namespace names a collection.
type Namespace struct {
	Database   string
	Collection string
}

// String returns DATABASE.COLLECTION.
func (n Namespace) String() string { return n.Database + "." + n.Collection }

// Change is one committed change to a document, decoded as T. With T = bson.Raw nothing is decoded.
// Changes may share their documents, so treat them as read-only.
type Change[T any] struct {
	Op        Op
	Namespace Namespace
	// Key is the document's _id as text. Two keys differ exactly when the _ids differ.
	Key string
	// ID is the document's _id.
	ID bson.RawValue
	// ClusterTime is shared by the changes of one transaction or bulk insert.
	ClusterTime checkpoint.Time
	// Time is the server's clock at the change. For OpCopy, both times are those of the snapshot that was read.
	Time time.Time

	// Document is the document after the change. It is nil for OpDelete and OpMoved. For OpUpdate it depends on
	// the source's setting: with images it is exact; with lookups it may be a later state, or nil if the document
	// has been deleted since; with deltas alone it is nil.
	Document *T
	// Before is the document before the change. It is nil for OpCopy and OpInsert, and if the source has no images.
	Before *T
	// Survivor is set for OpMoved, and is the document as it now exists on its new shard. The changes of the two
	// shards interleave, so a projector that keeps the latest state should store this one.
	Survivor *T
	// Delta is set for OpUpdate.
	Delta *Delta
}

// Delta describes what an update did. Its paths are dotted.
type Delta struct {
	// Updated maps each path that was set to its new value.
	Updated bson.Raw
	// Removed lists the paths that were unset.
	Removed []string
	// Truncated lists the arrays that were shortened.
	Truncated []Truncation
	// Disambiguated maps each path in which a field's name has a dot, or is a number, to an array of the path's
	// parts: a string for a field's name, and a number for an index. It is nil if there is no such path, and
	// on MongoDB 6.0, which does not tell.
	Disambiguated bson.Raw
}

// Truncation says that the array at Path was shortened to Size elements.
type Truncation struct {
	Path string
	Size int
}

// Event is a change as it passes from a source to a sink: not yet decoded, and with its position.
// The fields that it shares with Change have the same meaning.
type Event struct {
	Position checkpoint.Position
	// Match is the collection's name as a Need spells it. For OpRename it is the old name, or the new one if no
	// Need selects the old.
	Match string

	Op        Op
	Namespace Namespace
	// To is the new name, for OpRename.
	To          Namespace
	Key         string
	ID          bson.RawValue
	ClusterTime checkpoint.Time
	Time        time.Time
	Document    bson.Raw
	Before      bson.Raw
	Survivor    bson.Raw
	Delta       *Delta

	// Raw is the whole change event as MongoDB sent it, without any document that was looked up. It is nil for a
	// document that was read by a walk or for the retry of a parked event.
	Raw bson.Raw

	// Walk is set if a walk read the event, which is then an OpCopy or a change replayed from a log. Only that
	// walk's target applies it.
	Walk *Walk
	// LogPosition is set if a walk replayed the change from a log, and is its position in that log as text. Unlike
	// Position it is the same in every replay, and it distinguishes the changes to one document.
	LogPosition string
	// Except lists the targets that must skip this change, because their copy has not reached its document yet and
	// will read it with the change included, or because it deletes an event of their log. A sink does not receive an
	// event that all its targets must skip.
	Except []string
	// Uncopied lists the targets with KeepsPast whose copy has not reached the document yet. They apply the change
	// nevertheless, and the copy later delivers the document with the change included, if it still exists.
	Uncopied []string
	// Staged lists the targets whose new tables must get this change. See ForStaged.
	Staged []string
	// MayWait says that the targets are not all at this event's position, so a key between documents may reject the event
	// although it is valid. It is the same for all the events of an attempt. Only a Settler needs it.
	MayWait bool
	// Logs has an entry for each target that reads the collection as an EventLog, unless the change is a delete.
	Logs []LogEntry
	// Aggregate may be set by a sink on an event of an outbox. If one is parked, the later ones with the same Aggregate
	// wait behind it, whatever their documents.
	Aggregate string
	// KeepData is set on a drop or a rename that a skip or the policy Continue has let the stream pass, unless a
	// target of its collections is being rebuilt. The operator was told that the sink keeps those collections' data.
	KeepData bool
	// OfDrop is set on an OpDelete that the source of a log has derived from the drop or rename of the document's
	// collection. The document may be gone already. No replay delivers such a delete.
	OfDrop bool
	// Reread is set on the retry of a parked event that was stored without its documents. It is an OpReplace with the
	// document as it is now, or an OpDelete, whatever the parked event was.
	Reread bool
	// ResumePoint may be set by a source that can resume just after this event, so that an IncrementalProjector can
	// commit there.
	ResumePoint ResumePoint

	// Defect is set by a source on an event that halts the stream unless a policy or an operator allows it: the
	// drop of a watched collection, a change that lacks an image, or a change that cannot be read. A sink receives
	// only the last kind, whose cause is BadEvent, and only with Bid.Park. It parks the event as it is, not Whole.
	//
	// An event of a chunk has a Defect if another shard holds a document with the same _id. A WalkVerify always
	// receives such an event, and counts it in Findings.Duplicate.
	Defect *recovery.Fault
}

// For reports whether a target that needs the event's collection should apply the event.
func (e *Event) For(target string) bool {
	if e.Walk != nil {
		return e.Walk.Target == target && !e.Walk.Staged
	}
	return !slices.Contains(e.Except, target)
}

// String names the event by its op, collection and key. It shows nothing else of the document.
func (e *Event) String() string {
	if !e.Op.OnDocument() {
		return fmt.Sprintf("the %s of %s at %s", e.Op, e.Namespace, e.ClusterTime)
	}
	return fmt.Sprintf("the %s of _id %s in %s at %s", e.Op, e.Key, e.Namespace, e.ClusterTime)
}

// After returns the document as it is after the change, which for OpMoved is the Survivor. It returns nil for a
// delete, and if the source gave no document.
func (e *Event) After() bson.Raw {
	switch e.Op {
	case OpMoved:
		return e.Survivor
	case OpDelete:
		return nil
	}
	return e.Document
}

// Names returns the old and the new name of a dropped or renamed collection, as a Need would spell them.
func (e *Event) Names() (from, to string) {
	if e.Match == e.Namespace.String() || e.Match == e.To.String() {
		return e.Namespace.String(), e.To.String()
	}
	return e.Namespace.Collection, e.To.Collection
}

// fault returns the event's Defect with the event's position in it.
func (e *Event) fault() *recovery.Fault {
	fault := *e.Defect
	fault.Event = e.Position
	return &fault
}

// Span is a run of consecutive events with the checkpoint that follows them. It may hold no events.
// An event whose op is not OnDocument must be alone in its span.
type Span struct {
	Events     []Event
	Checkpoint checkpoint.Checkpoint
	// Bytes is the memory that the events keep alive.
	Bytes int
	// Partial says that the span ends inside a source transaction that is too large for one span. The spans that
	// follow hold the rest of the transaction, and the last of them is not Partial.
	Partial bool
	// CaughtUp says that the source had no more events to deliver.
	CaughtUp bool
	// Late says that this span or an earlier one has documents as they were after this span's checkpoint.
	Late bool
	// Warning says which guarantee is weakened at this point of the stream, if any.
	Warning string
}
