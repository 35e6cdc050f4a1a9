package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A verify, a repair and a rebuild each compare a target's topics with its documents, in four stages:
//
//  1. The topics are read, and each key's last record is noted in an index (survey.go).
//  2. Keys of an earlier format are removed (removal.go).
//  3. Each document of the walk is judged against the index, and published if need be (judge.go).
//  4. Keys that no document has are removed (removal.go), and the findings are stored (findings.go).
//
// The stream's changes go on throughout. A change marks its document in the index, and the walk then leaves that
// document's keys alone. So a key is deleted only if its document was absent from the walk and has had no change
// since the walk began. Keys that another pipeline has written are never deleted (producers.go).

var (
	_ pipeline.Walker       = (*attempt)(nil)
	_ pipeline.TargetReader = (*attempt)(nil)
)

// comparison is what a holder remembers of one walk that compares. It is lost with the lease.
//
// Only its progress depends on whether an attempt commits. What an attempt notes in the index stays true after a
// rollback, since the same changes and documents then come again.
type comparison struct {
	walk    pipeline.Walk
	bridges []*comparedBridge
	index   *keyIndex

	listed     bool // the topics have been listed
	topics     map[bridgeCollection]*comparedTopic
	partitions []*comparedPartition
	surveyed   int // how many of partitions have been read

	// renamedTo holds the names that other collections have taken during the walk.
	renamedTo map[pipeline.Namespace]bool
	// projected names the walk's collections that a projector other than a bridge selects.
	projected []string
	// failure says why the comparison has stopped. The stream goes on.
	failure  *recovery.Fault
	progress progress
}

// comparedBridge is one of the sink's bridges.
type comparedBridge struct {
	projector int // its place among the sink's projectors
	needs     []pipeline.Need
	reader    *format.Reader
}

type bridgeCollection struct {
	bridge    *comparedBridge
	namespace pipeline.Namespace
}

// progress is how far a comparison has come with what it publishes.
type progress struct {
	stage walkStage
	// partition and offset say where the search for keys to remove goes on.
	partition int
	offset    int64
	extra     pipeline.Keys
	// othersKeys counts the keys that would have been removed, had another pipeline not written them.
	othersKeys int64
}

type walkStage int

const (
	surveying walkStage = iota
	judging
	summedUp
)

// comparisons holds a lease's comparisons, by target.
type comparisons struct {
	projectors  []Projector
	indexMemory int
	readingTime time.Duration
	// proposal belongs to the attempt that is open, or to the last one.
	proposal *proposal

	mu       sync.Mutex // Release may come while an attempt is open
	byTarget map[string]*comparison
}

// proposal is progress that counts once its attempt is known to have committed.
type proposal struct {
	comparison *comparison
	progress   progress
	// position is the one that the attempt has tried to commit, if it has.
	position checkpoint.Position
	// gap, if set, is stored in the ledger by the same commit.
	gap *checkpoint.Gap
}

func newComparisons(projectors []Projector) *comparisons {
	return &comparisons{projectors: projectors, indexMemory: indexMemory, readingTime: readingTime, byTarget: map[string]*comparison{}}
}

// refill says how a need's target is rebuilt. Only a bridge's records can be read back.
func (s *Sink) refill(need pipeline.Need) pipeline.Refill {
	bridged := slices.ContainsFunc(s.projectors, func(p Projector) bool {
		return p.bridge && slices.ContainsFunc(p.needs, func(n pipeline.Need) bool { return n.Selects(need.Collection) })
	})
	if !need.NoCopy && (need.Pattern != nil || bridged) {
		return pipeline.RefillPublish
	}
	return pipeline.RefillRepeat
}

// BeginWalk implements pipeline.Walker.
func (a *attempt) BeginWalk(_ context.Context, walk pipeline.Walk) error {
	all := a.writer.comparisons
	all.forget(walk.Target)
	if !walk.Mode.Compares() {
		return nil
	}
	c := &comparison{
		walk: walk, index: newKeyIndex(all.indexMemory, walk.Rebuild),
		topics: map[bridgeCollection]*comparedTopic{}, renamedTo: map[pipeline.Namespace]bool{},
	}
	for i, p := range all.projectors {
		if !p.bridge {
			continue
		}
		reader, err := format.NewReader(p.format)
		if err != nil {
			return err
		}
		c.bridges = append(c.bridges, &comparedBridge{projector: i, needs: p.needs, reader: reader})
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byTarget[walk.Target] = c
	return nil
}

// Met implements pipeline.Walker.
func (a *attempt) Met(_ context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	c, err := a.writer.comparisons.of(walk)
	if err != nil {
		return err
	}
	for _, e := range events {
		c.noteChange(e)
	}
	return nil
}

// noteChange tells every comparison of an event that Met is not given: a rename, or one that was parked.
func (a *attempt) noteChange(e *pipeline.Event) {
	all := a.writer.comparisons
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
	if !e.Op.OnDocument() || c.failed() || c.progress.stage == summedUp {
		return
	}
	for _, b := range c.bridges {
		if !selects(b.needs, e.Namespace, e.Match) {
			continue
		}
		key, err := b.reader.KeyOf(e)
		if err != nil {
			continue // no record can have its key
		}
		id, _ := c.identify(b, e.Namespace, key)
		if err := c.index.noteChange(id, c.walk.Mode == pipeline.WalkVerify); err != nil {
			c.failOnDisk(err)
			return
		}
		if e.Op != pipeline.OpDelete {
			c.keepBareKey(b, e)
		}
	}
}

// keepBareKey keeps the walk from deleting the key that an existing document had before id: document_key was set.
// That key has only the _id, so a consumer could take its delete for the document's.
func (c *comparison) keepBareKey(b *comparedBridge, e *pipeline.Event) {
	key := b.reader.BareKeyOf(e)
	if key == nil || c.failed() {
		return
	}
	id, _ := c.identify(b, e.Namespace, key)
	known, err := c.index.get(id)
	if err == nil && (len(known.records) > 0 || c.progress.stage == surveying) {
		err = c.index.noteChange(id, false)
	}
	if err != nil {
		c.failOnDisk(err)
	}
}

// identify returns the index's id for the document that a key stands for, and whether the key has a shard key.
func (c *comparison) identify(b *comparedBridge, ns pipeline.Namespace, key []byte) (id entryID, sharded bool) {
	identity, sharded := b.reader.Identity(key)
	return c.index.idOf(b.projector, ns, identity), sharded
}

func (c *comparison) failed() bool { return c.failure != nil }

func (c *comparison) fail(failure *recovery.Fault) {
	c.failure = failure
	c.index.close()
}

func (c *comparison) failOnDisk(err error) {
	c.fail(&recovery.Fault{
		Cause: recovery.SinkFailed, Err: fmt.Errorf("keep the index of the topics' keys: %w", err),
		Remedy: "Set TMPDIR, for the process that runs the stream, to a writable directory with 150 bytes free for each key; then run the command again",
	})
}

// of returns pipeline.ErrWalkLost unless this lease has begun the walk.
func (all *comparisons) of(walk pipeline.Walk) (*comparison, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	c := all.byTarget[walk.Target]
	if c == nil || c.walk != walk {
		return nil, fmt.Errorf("compare the topics of %s: %w", walk.Target, pipeline.ErrWalkLost)
	}
	return c, nil
}

func (all *comparisons) forget(target string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if c := all.byTarget[target]; c != nil {
		c.index.close()
		delete(all.byTarget, target)
	}
}

func (all *comparisons) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.byTarget {
		c.index.close()
	}
	clear(all.byTarget)
}

// committing notes the position that the open attempt is about to commit, and returns any gap to store with it.
func (all *comparisons) committing(lane checkpoint.Lane) *checkpoint.Gap {
	if all.proposal == nil {
		return nil
	}
	all.proposal.position = lane.Checkpoint.Position
	return all.proposal.gap
}

// settle is given the ledger's lane before each attempt. Even if the reply to the last commit was lost, the lane
// shows whether it took effect, so no delete is published twice and none is left out.
func (all *comparisons) settle(lane checkpoint.Lane) {
	p := all.proposal
	all.proposal = nil
	if p == nil || p.position.IsZero() || p.position != lane.Checkpoint.Position {
		return
	}
	c := p.comparison
	c.progress = p.progress
	if c.progress.stage == summedUp {
		c.index.close()
		c.topics, c.partitions, c.progress.extra = nil, nil, pipeline.Keys{}
	}
}
