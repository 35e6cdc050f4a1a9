package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Sink is where changes take effect. It also stores each stream's lease and ledger, so that an effect and its
// position can commit together.
type Sink interface {
	// Needs lists the collections that the sink wants.
	Needs() []Need
	// Prepare creates whatever the sink needs that does not exist yet.
	Prepare(ctx context.Context) error
	// Read returns what is committed for a stream, or an empty Record if the stream has never run. It writes
	// nothing, and works before Prepare.
	Read(ctx context.Context, stream string) (Record, error)
	// Acquire takes a stream's lease under a new epoch. If a live process has it, it returns a *dedup.HeldError.
	Acquire(ctx context.Context, bid Bid) (Lease, error)
}

// Record is all that a sink stores about a stream.
type Record struct {
	Ledger checkpoint.Ledger
	// Owner names the holder of the lease. It is empty if the lease was released or has expired.
	Owner string
	// Report is the last report that a holder stored.
	Report json.RawMessage
	// Gaps holds the most recent gaps, oldest first.
	Gaps []checkpoint.Gap
	// Parked is the number of parked events.
	Parked int64
	// ParkedByTarget divides that number by Parked.Target. If a Parker leaves it nil, a status reads all the entries.
	ParkedByTarget map[string]int64
	// Waiting says that changes behind the mark still wait for others. See Settler.
	Waiting bool
}

// Bid is a request for a stream's lease.
type Bid struct {
	Stream string
	Owner  string
	// Lease is how long the holder may be silent before another process may take over.
	Lease time.Duration
	// Report is stored with the lease. A sink need not understand it.
	Report json.RawMessage
	// Park asks a Parker to park bad events instead of rejecting their spans.
	Park bool
	// Partition says that the stream is one partition of a Splitter, whose other streams use the same sink.
	Partition bool
	// Replaced, if set, is for Acquire to call with the report that Report has replaced, before it returns a Lease. That
	// report may hold a halt which was stored after the caller's last Read, and which the caller must not lose.
	Replaced func(report json.RawMessage)
	// Group is the name that Run was given, which the streams of all partitions share.
	Group string
	// Logger is the stream's logger. If it is nil, a sink uses slog.Default.
	Logger *slog.Logger
}

// Lease is the right to write a stream. Once another process has fenced it, nothing written through it takes
// effect, and its methods return dedup.ErrDeposed. It is used concurrently.
type Lease interface {
	Epoch() dedup.Epoch
	// Fence makes sure that no earlier holder can commit any more, and ends that holder's attempts if necessary.
	// It returns a *dedup.BusyError if an attempt cannot be ended.
	Fence(ctx context.Context) error
	// Renew extends the lease and stores the report. It must not wait for attempts.
	Renew(ctx context.Context, report json.RawMessage) error
	// Release gives up the lease and stores the report. It frees the Lease's resources even if it fails.
	Release(ctx context.Context, report json.RawMessage) error
	// Rewrite replaces the ledger and records the gap, if there is one, atomically. It fails unless the stored
	// ledger is the Same as from.
	Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error
	// Begin locks a lane and starts an attempt on it. If another attempt has the lock, it returns a
	// *dedup.BusyError. It is not called again for that lane until the attempt's Commit or Rollback has returned.
	Begin(ctx context.Context, lane int) (Attempt, dedup.Row, error)
}

// Attempt is one transaction of a sink.
type Attempt interface {
	// Project applies the events in order. They take effect only on Commit. The events are either one chunk of a
	// walk or changes from the stream, and never a mixture.
	Project(ctx context.Context, events []Event) error
	// Commit stores the lane and the events' effects atomically. After an error the commit may or may not have
	// happened, so the stream reads the ledger again.
	Commit(ctx context.Context, lane checkpoint.Lane) error
	// Rollback ends the attempt. It is always called, and does nothing after a successful Commit.
	Rollback(ctx context.Context)
}

// Need says that a sink wants the changes of a collection. Several needs may name the same collection.
type Need struct {
	// Collection is a name in the source's database, or DATABASE.COLLECTION if the source watches a cluster.
	Collection string
	// Pattern takes the place of Collection. It selects every collection whose name matches it and none of Except,
	// apart from the server's system and temporary collections. Dropping such a collection does not halt the stream.
	Pattern *regexp.Regexp
	Except  []*regexp.Regexp
	// Only, if set, narrows Pattern to the names for which it is true, so that a pattern's collections can have different
	// needs. It is called concurrently. The stream cannot store it, so Mapping must change when its answers do.
	Only func(name string) bool
	// Documents says that the sink needs the whole document with each update.
	Documents bool
	// IgnoresDelta says that the sink never reads an update's Delta. It can then be given an update whose Delta is
	// too large for MongoDB to send, which for any other sink is a bad event.
	IgnoresDelta bool
	// Images says that the sink needs the exact document before and after each change.
	Images bool
	// ImagesFor, with Images, names the setting that needs them, as in "its route's key". A stream then does not start
	// while one of the collections is known to keep none.
	ImagesFor string
	// DocumentKey says that a document is identified by its whole document key, including the shard key, and not
	// by its _id alone. An event's ID is then that key as a document, and its Key is that document as text.
	DocumentKey bool
	// EventLog, if set, says that the collection is an event log. All of a target's needs for the collection must have
	// the same one, and the sink's attempts must be LogKeepers. Such a target is always filled and rebuilt by a WalkCopy.
	// With a Pattern, which then needs a Target, each selected collection is a log of its own, and the stream has one lane.
	EventLog *EventLog
	// KeepsSequences says that the target stores each aggregate's last sequence, and calls LogEntry.Follows itself.
	KeepsSequences bool
	// Verifiable says that the sink can compare the target with a replay of its EventLog, in a WalkVerify or a
	// WalkRepair. The sink must be a Verifier.
	Verifiable bool
	// Exclusions are the entries of the sink's configuration that keep collections or fields out of the sink.
	// For a need with no Target, changing the excluded paths of a collection counts as changing its mapping.
	Exclusions []Exclusion
	// Fields are the fields that the sink reads by name. Check warns of those that no sampled document has.
	Fields []Field
	// Settings words the configuration behind Mapping, such as "topic_prefix": "cdc", so that Plan can say what has changed.
	// Those of all needs are joined and stored with every commit, so they must be few. A value that begins with # is not shown.
	Settings map[string]string

	// Target names what the sink fills from the collection: a table, or a projector's output. Needs with the same
	// Target are copied and rebuilt together, and must agree on the fields below. A sink that names its targets
	// must check Event.For. If Target is empty, a named collection is a target with that name, and the collections
	// that only patterns select are the target "*".
	Target string
	// Mapping and Version say how the target is filled. If either differs from the one that filled the target, it
	// must be rebuilt. A process with a lower Version, or with a Mapping that has been replaced, is outdated.
	Mapping string
	Version int
	// Refill says how the target is rebuilt. If it is empty, the target cannot be rebuilt.
	Refill Refill
	// Swaps, with RefillReset, says that a copy fills new tables beside the old ones. See Swapper.
	Swaps bool
	// NoCopy says that the target wants only changes, and never a copy of the existing documents.
	NoCopy bool
	// FirstCopy makes one exception to NoCopy, for an outbox: a new target gets the documents that exist, before any
	// later change. The stream waits for that copy, which omits collections that a target with NoCopy has had before.
	FirstCopy bool
	// Origins, with RefillCompare, says that the target keeps the documents of its collections apart by their origin.
	// That is the name of a collection that one of its needs names. Otherwise it is the first group of the first Pattern
	// that matches, or the name if that group is missing or empty. Two collections with one origin halt the stream.
	//
	// When a collection is dropped, renamed, or added to or removed from the needs, a WalkRepair with Walk.Origins
	// corrects its origin, and the target is not rebuilt. The sink must be an OriginKeeper.
	Origins bool
	// KeepsPast says that the target keeps what the source no longer has, such as deleted documents or earlier versions.
	// It receives every change even during its copy (see Event.Uncopied), and a gap is recorded if it misses any.
	KeepsPast bool
	// HistoryOf names the target whose changes this one lists, and with which it is rebuilt. It needs KeepsPast. A log is
	// replayed into a history only once, since another replay would list its changes twice.
	HistoryOf string
}

// Selects reports whether the need covers the collection with this name, spelled as in Collection.
func (n Need) Selects(name string) bool {
	if !n.isPattern() {
		return name == n.Collection
	}
	if n.Only != nil && !n.Only(name) {
		return false
	}
	return n.Pattern.MatchString(name) && !slices.ContainsFunc(n.Except, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

func (n Need) isPattern() bool { return n.Pattern != nil }

// Excludes reports whether one of the need's Exclusions excludes the whole collection. A source does not read
// such a collection for this need, even if the need selects its name.
func (n Need) Excludes(ns Namespace, name string) bool {
	return slices.ContainsFunc(n.Exclusions, func(e Exclusion) bool { return len(e.Paths) == 0 && e.Matches(ns, name) })
}

// Hides returns the Setting that excludes or masks all or part of the field at a dotted path, or "" if none does.
// The value of a hidden field must not appear in any key or message.
func (n Need) Hides(ns Namespace, name, field string) (setting string) {
	overlaps := func(path string) bool { return pathsOverlap(path, field) }
	for _, e := range n.Exclusions {
		if slices.ContainsFunc(e.Paths, overlaps) && e.Matches(ns, name) {
			return e.Setting
		}
	}
	return ""
}

// Field is a field of the documents that a sink reads.
type Field struct {
	// Path is dotted, and starts at the document's root. It needs no step for the elements of an array, and the step
	// {key} stands for every key of a map.
	Path string
	// Within is the beginning of Path that the configuration gives elsewhere, such as the path of a child table's array.
	Within string
	// Reader says what reads the field, for messages, as in "the column total of orders".
	Reader string
}

// Exclusion is an entry of the configuration that keeps a collection or some of its fields out of a sink.
// An entry that matches nothing may be a mistake that lets private data through, so an Auditor checks each one.
type Exclusion struct {
	// Setting is the entry's configuration key, for messages: exclude_fields, exclude_collections or mask.
	Setting string
	// Collection is a name, or DATABASE.COLLECTION. Pattern takes its place in an entry that covers many.
	Collection string
	Pattern    *regexp.Regexp
	// Paths are the dotted paths that are excluded or masked. If there are none, the whole collection is excluded.
	Paths []string
}

// Matches reports whether the entry applies to the collection ns, which a Need spells as name. An entry may name
// the collection with or without its database, however the source names it.
func (e Exclusion) Matches(ns Namespace, name string) bool {
	if e.Pattern == nil {
		return e.Collection == ns.Collection || e.Collection == ns.String()
	}
	return reconcile.PatternMatches(e.Pattern, ns.Database, ns.Collection, name != ns.Collection)
}

// PartialProjector is an Attempt that can take any number of events in bounded memory. A stream with one lane
// then applies each source transaction in one attempt, however large it is.
type PartialProjector interface {
	// ProjectPartial is Project for events that end inside a source transaction. More calls follow in the same
	// attempt, and the last one is a call of Project, perhaps with no events. A looked-up document shows the state
	// after the whole transaction, so it may refer to a document that only a later call delivers.
	ProjectPartial(ctx context.Context, events []Event) error
}

// Mailbox is a Sink through which other processes can send a request to a stream's holder. If the sink has no
// Mailbox, Rebuild, Verify, RetryParked and DropParked wait until they can take the lease themselves, and a holder
// that cannot advance releases the lease without knowing whether a standby will take it.
type Mailbox interface {
	// Post stores a request in place of the stream's last one. It needs no lease.
	Post(ctx context.Context, stream string, request json.RawMessage) error
	// Posted returns the last request, or nil. The holder calls it twice a second.
	Posted(ctx context.Context, stream string) (json.RawMessage, error)
}

// Diagnoser is a Lease that can find out why an attempt makes no progress.
type Diagnoser interface {
	// Diagnose says what a lane's attempt is waiting for. The text must contain nothing from a document. It is
	// called between renewals of the lease, and must not wait for the attempt. A second line, if there is one, says
	// what to do, in place of the general advice.
	Diagnose(ctx context.Context, lane int) (string, error)
}

// Permanent marks a projector's error as one that the same change would always cause. The change is then a bad
// event, which halts the stream or is parked. Any other error is retried for ever.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &recovery.Fault{Cause: recovery.BadEvent, Err: err}
}

// Parked is an entry of the dead letter queue: a bad event, or a later change to the same document that waits
// behind it.
type Parked struct {
	// Number is unique in the stream, and rises in the order in which a document's events were parked.
	Number int64
	Target string
	// Event identifies the change. It has at least its Op, Match, Namespace, Key, ID, ClusterTime and Time.
	Event Event
	// Whole says that the event was stored with its documents, and that a retry applies it as it was.
	// Otherwise a retry reads the document from the source again.
	Whole bool
	// Reason says why the event was parked, and At says when.
	Reason string
	At     time.Time
}

// Parker is a Sink that can park bad events, in the attempt that commits their span. Its attempts are Unparkers.
// Once an event is parked Whole, the sink parks the same document's later events too, whatever Bid.Park says.
type Parker interface {
	// Parked returns the committed entries whose Number is above after, in order. It returns as many as fit in a
	// few megabytes, and none only if there are no more. It writes nothing, and works before Prepare.
	Parked(ctx context.Context, stream string, after int64) ([]Parked, error)
}

// Unparker is an Attempt that can remove parked events. Its writes take effect only on Commit.
type Unparker interface {
	// Retry applies each entry's event to its target and removes the entry. An entry stays if its event is still
	// bad, with the new reason, or if its document has an earlier entry. An entry that is not Whole comes as an
	// OpReplace or an OpDelete, which gives the state of its document at this position of the stream.
	Retry(ctx context.Context, entries []Parked) error
	// Drop removes the entries with these numbers.
	Drop(ctx context.Context, numbers []int64) error
}

// Fitter is a Sink whose targets have a schema that the mapping must fit, as tables do.
type Fitter interface {
	// Fit checks a target against its mapping. It is called after Prepare, and before anything is projected into the
	// target. With alter, it first adds what the mapping needs, as long as that removes nothing.
	Fit(ctx context.Context, target string, alter bool) (Shape, error)
}

// Shape is what a Fitter found out about a target.
type Shape struct {
	// Occupied says that the target is not empty.
	Occupied bool
	// Inherited says that an earlier stream filled the target from the same source. Its first copy is then a
	// rebuild, which also removes the documents that have been deleted since.
	Inherited bool
	// Incarnation changes whenever the sink has to create the target, so that a lost target is filled again.
	Incarnation string
	// Advice says what an operator could remove, now that the mapping has changed.
	Advice string
	// Warning says how the target may become wrong although no write fails, and gives the remedy.
	Warning string
	// OneLane says that changes to different documents must be applied in the source's order, for example because
	// of a unique key. The stream then uses one lane, however many were asked for.
	OneLane bool
	// Linked says that a key ties the target's documents to others, in the same target or in another. OneLane must be set
	// too, and the sink's attempts must be Settlers.
	Linked bool
	// RefersTo names the targets whose rows this one's refer to. Those are filled before it, and swept after it.
	RefersTo []string
	// Referenced says that other rows refer to the target's. They may be a projector's, so it is filled before those.
	Referenced bool
	// Reads names the targets that a View reads itself, by this process's definition. It is filled after them.
	Reads []string
}

// Inspector is a Sink that can tell whether something else has emptied, replaced or altered its targets.
type Inspector interface {
	// Inspect describes each target's destination as it is now. stored has the descriptions in the stream's ledger,
	// by target, and lacks the targets that have none yet. A target that is missing from the result keeps its stored
	// description.
	//
	// The holder calls it after Fit whenever it reads the ledger, and every few seconds while attempts run.
	// Check calls it too, so it must write nothing and work before Prepare.
	Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]Destination, error)
}

// Destination is where a target is written.
type Destination struct {
	// Description identifies the destination in a form that the sink chooses. It is stored with every commit, so it
	// should be short, and later releases must be able to read it.
	Description string
	// Damage, if set, says what the destination has lost since the stored description was made, such as "the table
	// orders was truncated". The stream then rebuilds the target, or halts if it cannot. It stores the new
	// description with that decision, and Inspect must not report the same damage against the new description.
	Damage string
	// Notice, if set, says what the destination has lost in ordinary upkeep, such as an old partition. The stream only logs it.
	Notice string
}

// ErrDestinationChanged is wrapped by the error of an attempt that finds a destination changed since Fit checked
// it. The stream rolls the attempt back, calls Fit and Inspect again, and resumes from the ledger at once.
var ErrDestinationChanged = errors.New("a destination has changed since it was inspected")

// Reserver is a Sink that keeps two streams from filling one destination from different sources.
type Reserver interface {
	// Reserve records that a stream fills these targets from these collections, and ends its other reservations.
	// The holder calls it after Prepare and before Fit, whenever it takes the lease or starts a rebuild.
	//
	// If another stream fills one of the destinations from another source, Reserve records nothing and returns a
	// *recovery.Fault that names that stream. The cause is Misconfigured if the reservation is New, and
	// DestinationTaken otherwise.
	Reserve(ctx context.Context, r Reservation) error
}

// Reservation says which collections a stream fills its targets from.
type Reservation struct {
	// Stream is the name of the ledger. Group is the name that Run was given, which a Splitter's streams share.
	Stream, Group string
	// New says that the stream has no checkpoint yet.
	New bool
	// Cluster identifies the deployment that has the collections. It is empty if the source cannot tell.
	Cluster string
	// Sources lists the collections that each target's needs name. It lacks those that only a pattern selects.
	Sources map[string][]Namespace
	// Origins has an entry for each target that has origins. Only the stream of a partition has Sources for such a target.
	Origins map[string]OriginSource
	// Sweeping names the targets from which a repair or a rebuild is about to remove what the source lacks.
	Sweeping []string
	// DryRun asks Reserve to check the reservation and record nothing. Check sets it, so it must work before Prepare.
	DryRun bool
}
