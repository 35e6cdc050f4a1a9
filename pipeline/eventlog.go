package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// EventLog says that a collection is an append-only log. Its documents are events, and those with the same key belong
// to one aggregate. A target that declares it gets each aggregate's events once and in rising sequence.
type EventLog struct {
	// Key and Sequence are dotted paths. If Key is empty, the whole log is one aggregate.
	Key, Sequence string
}

// String returns the declaration as a program writes it.
func (l EventLog) String() string { return fmt.Sprintf("EventLog(%q, %q)", l.Key, l.Sequence) }

// Paths returns the paths by which the log is ordered: the key, if there is one, and then the sequence.
func (l EventLog) Paths() []string {
	if l.Key == "" {
		return []string{l.Sequence}
	}
	return []string{l.Key, l.Sequence}
}

func (l EventLog) validate() error {
	for _, path := range l.Paths() {
		invalid := func(name string) bool { return name == "" || name[0] == '$' || strings.ContainsRune(name, 0) }
		if slices.ContainsFunc(strings.Split(path, "."), invalid) {
			return fmt.Errorf("in %s, %q is not the path of a field", l, path)
		}
	}
	if pathsOverlap(l.Key, l.Sequence) {
		return fmt.Errorf("in %s, the key and the sequence must be separate fields", l)
	}
	return nil
}

// LogEntry is an event's place in the EventLog of one target.
type LogEntry struct {
	Target string
	Log    *EventLog
	// ByPattern says that a pattern has selected the log. It may select logs with the same name in other databases.
	ByPattern bool
	// Aggregate is the event's key, spelled as Event.Key spells an _id. It is empty if the log has no key.
	Aggregate string
	Sequence  int64
	// Defect is set if the event is bad for this target whatever its projector does: it changes an earlier event, lacks
	// its key or its sequence, or its sequence does not rise. A sink receives such an event only with Bid.Park.
	Defect error
	// NoAggregate says that the event has a Defect which hides its aggregate, so that it holds back no other event.
	NoAggregate bool

	// mayRepeat says that an operator has moved the stream back over the event.
	mayRepeat bool
}

// logName identifies the log of an event with this entry, in what the sink stores. A named log goes without its
// database, which a rebuild may change.
func (e *LogEntry) logName(ns Namespace) string {
	if e.ByPattern {
		return ns.String()
	}
	return ns.Collection
}

// InLog returns the event's entry for a target, or nil if the target does not read the event's collection as a log.
// A target's new tables have the same entry, under the StagedName too.
func (e *Event) InLog(target string) *LogEntry {
	for i := range e.Logs {
		if own := e.Logs[i].Target; own == target || (strings.HasPrefix(target, own) && target == StagedName(own)) {
			return &e.Logs[i]
		}
	}
	return nil
}

// Follows reports whether the event is to be applied after an event of its aggregate with the sequence last. The error
// is Permanent, and says that the sequence does not rise. There is none for an event that only comes again because an
// operator has moved the stream back.
func (e *LogEntry) Follows(last int64) (bool, error) {
	if e.Sequence > last || e.mayRepeat {
		return e.Sequence > last, nil
	}
	earlier := "an earlier event"
	if e.Log.Key != "" {
		earlier += " with the same " + e.Log.Key
	}
	return false, Permanent(errors.New("its sequence does not rise: its " + e.Log.Sequence + " is not above that of " + earlier))
}

// LogKey identifies an aggregate or an event. It is a hash, so it shows nothing of a document.
type LogKey [16]byte

// LogKeeper is the Attempt of a sink that has a Need with an EventLog. It stores numbers for the stream in named
// groups, such as the last sequence of each of a target's aggregates. An attempt sees its
// own writes, which take effect only on Commit. Two lanes never write the same key.
//
// If such a sink is a Parker, it parks an event that has a LogEntry Whole, and parks the later events of the same
// aggregate behind it. It parks an event whose LogEntry has a Defect without giving it to a projector.
type LogKeeper interface {
	// LoadNumbers returns the numbers of those keys that the group has. The keys are distinct.
	LoadNumbers(ctx context.Context, group string, keys []LogKey) (map[LogKey]int64, error)
	// StoreNumbers sets numbers in a group. The sink may keep the map. A number never falls until its group is emptied.
	StoreNumbers(ctx context.Context, group string, numbers map[LogKey]int64) error
	// ResetLog is called as a copy begins, and empties the group for its sequences. Unless the target Swaps its tables, that
	// group has the target's name. ResetLog also removes the parked events of a target with that name, since the copy reads
	// them again.
	ResetLog(ctx context.Context, group string) error
}

// LogCopier is a Copier that can read a collection in the order of an EventLog.
type LogCopier interface {
	// LogChunk is like Copier.Chunk, but returns each aggregate's events in rising sequence. It also returns the
	// documents that lack a key or a sequence. It returns no event whose insert the Reader has yet to deliver.
	LogChunk(ctx context.Context, at checkpoint.Checkpoint, collection string, log EventLog, cursor []byte, limit int) (Chunk, error)
	// BeyondInLog reports, for each document, whether it comes after a cursor of LogChunk.
	BeyondInLog(ctx context.Context, collection string, log EventLog, cursor []byte, documents []bson.Raw) ([]bool, error)
}

// pathsOverlap reports whether two dotted paths are the same, or one leads into the other.
func pathsOverlap(a, b string) bool {
	return a == b || strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".")
}
