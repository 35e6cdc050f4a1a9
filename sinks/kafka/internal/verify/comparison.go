// Package verify compares a target's topics with its documents. A verify, a repair and a rebuild each do so in four
// stages, between which the stream's changes continue:
//
//  1. The topics are read, and each key's last record is noted in an index (readtopics.go).
//  2. Keys of an earlier format get a tombstone (removal.go).
//  3. Each document of the walk is compared with the index, and published if necessary (compare.go).
//  4. Keys that no document has are deleted (removal.go), and the findings are stored (findings.go).
//
// A change marks its document in the index, and the walk then skips that document's keys. So a key is deleted only if
// the walk did not find its document, and the document has not changed since the walk began. Keys that another
// pipeline has written are never deleted.
package verify

import (
	"fmt"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

const (
	// indexMemory is how much of an index stays in memory. It is enough for about 50,000 documents.
	indexMemory = 8 << 20
	// While other comparisons are open, as in a group of small walks, a new one gets a share of that, but at least this.
	minIndexMemory = 256 << 10
)

// Comparisons holds the comparisons of one lease, and is lost with that lease.
type Comparisons struct {
	// NewMap makes the storage of a comparison's index.
	NewMap func() *diskmap.Map
	// StepTime is how long one step reads topics, and so how long it delays changes. A step reads at least one page.
	StepTime time.Duration

	client     *kafkawire.Client
	registry   *avro.Registry // nil for none
	projectors []publisher.Projector
	checkpoint *ledger.Topic
	ledger     *ledger.Writer
	// now is the stream's time before the open attempt.
	now checkpoint.Time
	// pending belongs to the open attempt, or else to the last one.
	pending []*pendingProgress
	// tried is the position that this attempt has tried to commit, if it has come that far.
	tried checkpoint.Position

	mu       sync.Mutex // guards byTarget, since Close can be called while an attempt is open
	byTarget map[string]*comparison
}

// comparison is the state of one walk.
//
// Only its progress depends on whether an attempt commits. What an attempt notes in the index stays true after a
// rollback, because the same changes and documents then come again.
type comparison struct {
	all     *Comparisons
	walk    pipeline.Walk
	bridges []*bridge
	index   *keyIndex

	listed     bool // The topics have been listed.
	topics     map[writer]*topic
	partitions []*partition
	indexed    int // how many of the partitions have been read

	// renamedTo holds the names that other collections have been renamed to during the walk.
	renamedTo map[pipeline.Namespace]bool
	// projected names the walk's collections that a projector other than a bridge selects.
	projected []string
	// failure says why the comparison has stopped. The stream continues.
	failure  *recovery.Fault
	progress progress
}

// bridge is one of the sink's bridges.
type bridge struct {
	index     int // among the sink's projectors
	projector *publisher.Projector
	reader    *format.Reader
	avro      avro.Decoder
}

// progress is the part of a comparison's state that depends on what it has published.
type progress struct {
	stage stage
	// partition and offset say where the search for keys to remove continues.
	partition int
	offset    int64
	extra     pipeline.Keys
	// othersKeys counts the keys that were not removed only because another pipeline has written them.
	othersKeys int64
}

type stage int

const (
	readingTopics stage = iota
	comparingDocuments
	finished
)

// pendingProgress takes effect once its attempt is known to have committed.
type pendingProgress struct {
	comparison *comparison
	progress   progress
	// gap, if set, is stored in the ledger by the same commit.
	gap *checkpoint.Gap
}

// New returns the comparisons of a lease. They store their findings through the writer.
func New(projectors []publisher.Projector, registry *avro.Registry, checkpoint *ledger.Topic, w *ledger.Writer) *Comparisons {
	all := &Comparisons{
		StepTime: 300 * time.Millisecond, client: checkpoint.Cluster.Client, registry: registry,
		projectors: projectors, checkpoint: checkpoint, ledger: w, byTarget: map[string]*comparison{},
	}
	all.NewMap = func() *diskmap.Map { return diskmap.New(max(minIndexMemory, indexMemory/(1+all.countOpen()))) }
	return all
}

// countOpen returns how many comparisons have not finished. A finished one stays until the next walk of its target.
func (all *Comparisons) countOpen() (n int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.byTarget {
		if c.progress.stage != finished {
			n++
		}
	}
	return n
}

// BeginWalk discards the target's comparison, and starts a new one if the walk compares.
func (all *Comparisons) BeginWalk(walk pipeline.Walk) error {
	all.discard(walk.Target)
	if !walk.Mode.Compares() {
		return nil
	}
	c := &comparison{
		all: all, walk: walk, index: newKeyIndex(all.NewMap(), walk.Rebuild),
		topics: map[writer]*topic{}, renamedTo: map[pipeline.Namespace]bool{},
	}
	for i, p := range all.projectors {
		if p.Bridge {
			reader, err := format.NewReader(p.Format)
			if err != nil {
				return err
			}
			c.bridges = append(c.bridges, &bridge{index: i, projector: &p, reader: reader, avro: avro.Decoder{Registry: all.registry}})
		}
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byTarget[walk.Target] = c
	return nil
}

// NoteChanges tells a walk's comparison about the changes that the stream has applied to its target.
func (all *Comparisons) NoteChanges(walk pipeline.Walk, events []*pipeline.Event) error {
	c, err := all.of(walk)
	if err != nil {
		return err
	}
	for _, e := range events {
		c.noteChange(e)
	}
	return nil
}

// NoteInAll tells every comparison about an event that NoteChanges is not given: a rename, or a parked event's retry.
func (all *Comparisons) NoteInAll(e *pipeline.Event) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.byTarget {
		c.noteChange(e)
	}
}

func (c *comparison) noteChange(e *pipeline.Event) {
	if e.Op == pipeline.OpRename {
		c.renamedTo[e.To] = true
	}
	if !e.Op.OnDocument() || c.failed() || c.progress.stage == finished {
		return
	}
	for _, b := range c.bridges {
		if !b.projector.Selects(e.Namespace, e.Match) {
			continue
		}
		if err := c.noteChangeIn(b, e); err != nil {
			c.failOnDisk(err)
			return
		}
		if e.Op != pipeline.OpDelete {
			c.keepBareKey(b, e)
		}
	}
}

// noteChangeIn marks the places that a bridge publishes a change to. Its error is from the index.
func (c *comparison) noteChangeIn(b *bridge, e *pipeline.Event) error {
	collection := format.CollectionOf(e)
	deleted, written, _ := b.reader.PlacesOf(e) // A document that cannot be published has no place.
	for _, place := range []*format.Place{deleted, written} {
		if place == nil {
			continue
		}
		if err := c.index.noteChange(c.idOf(b, collection, *place), c.walk.Mode == pipeline.WalkVerify); err != nil {
			return err
		}
	}
	if written == nil {
		return nil
	}
	return c.noteKeyWritten(b, collection, *written)
}

// keepBareKey keeps the walk from deleting the key that an existing document had before id: document_key was set.
// That key has only the _id, so a consumer could mistake its delete for a delete of the document.
func (c *comparison) keepBareKey(b *bridge, e *pipeline.Event) {
	key := b.reader.BareKeyOf(e)
	if key == nil || c.failed() {
		return
	}
	collection := format.CollectionOf(e)
	id := c.idOf(b, collection, b.reader.PlaceOf(collection, format.Record{Key: key}, format.OldKey))
	known, err := c.index.get(id)
	if err == nil && (len(known.records) > 0 || c.progress.stage == readingTopics) {
		err = c.index.noteChange(id, false)
	}
	if err != nil {
		c.failOnDisk(err)
	}
}

func (c *comparison) failed() bool { return c.failure != nil }

func (c *comparison) fail(failure *recovery.Fault) {
	c.failure = failure
	c.index.close()
}

func (c *comparison) failOnDisk(err error) {
	c.fail(&recovery.Fault{
		Cause: recovery.SinkFailed, Err: fmt.Errorf("store the index of the topics' keys: %w", err),
		Remedy: "Set TMPDIR, for the process that runs the stream, to a writable directory with 150 bytes free for each key; then run the command again",
	})
}

// of returns the walk's comparison, or pipeline.ErrWalkLost if the walk was not begun under this lease.
func (all *Comparisons) of(walk pipeline.Walk) (*comparison, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	c := all.byTarget[walk.Target]
	if c == nil || c.walk != walk {
		return nil, fmt.Errorf("compare the topics of %s: %w", walk.Target, pipeline.ErrWalkLost)
	}
	return c, nil
}

// afterReading is of for a step that needs the topics to have been read. If the end of that stage was never
// committed, the walk is lost, and the pipeline begins it again.
func (all *Comparisons) afterReading(walk pipeline.Walk) (*comparison, error) {
	c, err := all.of(walk)
	if err != nil || c.failed() || c.progress.stage != readingTopics {
		return c, err
	}
	all.discard(walk.Target)
	return nil, fmt.Errorf("the topics of %s have not been read to their end: %w", walk.Target, pipeline.ErrWalkLost)
}

func (all *Comparisons) discard(target string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if c := all.byTarget[target]; c != nil {
		c.index.close()
		delete(all.byTarget, target)
	}
}

// Close discards all comparisons.
func (all *Comparisons) Close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.byTarget {
		c.index.close()
	}
	clear(all.byTarget)
}

// BeforeCommit notes the lane that the open attempt is about to commit, and returns any gap to store with it.
func (all *Comparisons) BeforeCommit(lane checkpoint.Lane) (gap *checkpoint.Gap) {
	all.tried = lane.Checkpoint.Position
	for _, p := range all.pending {
		switch {
		case p.gap == nil:
		case gap == nil:
			gap = new(*p.gap)
		default: // A commit stores one gap, so that has the effects of all the walks.
			gap.Effect += " " + p.gap.Effect
		}
	}
	return gap
}

// BeforeAttempt takes the committed lane, and keeps the last attempt's progress if that attempt committed. The lane
// shows this even if the commit's reply was lost, so no delete is published twice and none is skipped.
func (all *Comparisons) BeforeAttempt(lane checkpoint.Lane) {
	pending, committed := all.pending, !all.tried.IsZero() && all.tried == lane.Checkpoint.Position
	all.pending, all.tried, all.now = nil, checkpoint.Position{}, lane.Checkpoint.Time
	if !committed {
		return
	}
	for _, p := range pending {
		c := p.comparison
		c.progress = p.progress
		if c.progress.stage == finished {
			c.index.close()
			c.topics, c.partitions, c.progress.extra = nil, nil, pipeline.Keys{}
		}
	}
}
