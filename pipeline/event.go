package pipeline

import (
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Event is a change as it passes from a source to a sink: still raw, and with its position.
// The fields that Change has too mean the same.
type Event struct {
	Position checkpoint.Position
	// Match is the collection's name as a Need spells it. For OpRename it is the old name, unless no
	// Need selects that.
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

	// Raw is the change event as MongoDB sent it, in one piece and without what was looked up.
	// It is nil for a document that was read and not changed: see Walk and Parked.
	Raw bson.Raw

	// Walk is set for what a walk has read: an OpCopy, or a change that a log gives again. The event is for that walk's target alone.
	Walk *Walk
	// Except lists the targets that leave this change to a copy, which has yet to reach its document.
	// A sink is not given an event that all of its collection's targets leave.
	Except []string

	// Defect is set by a source on an event that the stream may not pass without leave: a watched
	// collection's drop, a change that lacks an image, or one that cannot be read. A sink gets only the
	// last kind, of cause BadEvent, and only with Bid.Park: it parks the event as it is, and not Whole.
	// A chunk's event has one if another shard holds a document with its _id. A WalkVerify always gets it, and
	// counts it in Findings.Duplicate.
	Defect *recovery.Fault

	left bool // by all of its collection's targets
	// record tells a change that a log gives again from the others to its document.
	record string
}

// For reports whether a target that needs the event's collection is to apply the event.
func (e *Event) For(target string) bool {
	if e.Walk != nil {
		return e.Walk.Target == target
	}
	return !slices.Contains(e.Except, target)
}

// String names the event by its op, collection and key, and shows nothing else of its document.
func (e *Event) String() string {
	if e.Op.barrier() {
		return fmt.Sprintf("the %s of %s at %s", e.Op, e.Namespace, e.ClusterTime)
	}
	return fmt.Sprintf("the %s of _id %s in %s at %s", e.Op, e.Key, e.Namespace, e.ClusterTime)
}

// After returns the document as the change has left it, which for OpMoved is the Survivor. It is nil after a
// delete, and where the source gave none.
func (e *Event) After() bson.Raw {
	switch e.Op {
	case OpMoved:
		return e.Survivor
	case OpDelete:
		return nil
	}
	return e.Document
}

// Names returns what a Need would call the collection of a drop or a rename, and its new name.
func (e *Event) Names() (from, to string) {
	if e.Match == e.Namespace.String() || e.Match == e.To.String() {
		return e.Namespace.String(), e.To.String()
	}
	return e.Namespace.Collection, e.To.Collection
}

// fault returns the event's Defect, with the event named.
func (e *Event) fault() *recovery.Fault {
	fault := *e.Defect
	fault.Event = e.Position
	return &fault
}

// Span is a run of consecutive events with the checkpoint that follows them. It may hold no events.
// An event whose op is not OnDocument is alone in its span.
type Span struct {
	Events     []Event
	Checkpoint checkpoint.Checkpoint
	// Bytes is the memory that the events keep alive.
	Bytes int
	// Partial says that the span ends inside a transaction of the source, which is too large for one span.
	// The spans that follow hold the rest of it, and the last of them is not Partial.
	Partial bool
	// CaughtUp says that the source had nothing more to give.
	CaughtUp bool
	// Warning says which guarantee is weakened at this point of the stream, if any.
	Warning string
}
