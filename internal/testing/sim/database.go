package sim

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// state is all that the sink has committed. Its slices are replaced and never changed, so a copy is
// a snapshot.
type state struct {
	epoch   dedup.Epoch
	owner   string
	expires time.Time
	report  json.RawMessage

	stamps     []dedup.Epoch // one for each lane's row; lane 0 has one before the ledger starts
	ledger     checkpoint.Ledger
	gaps       []checkpoint.Gap
	effects    []*entry
	tables     map[string]*table
	parked     []pipeline.Parked
	lastParked int64
	contents   contents
	numbers    map[logNumber]int64

	// Only the checks read these.
	fenced      dedup.Epoch  // of the last Fence that succeeded
	entryStates []entryState // by entry
}

// entryState says whether an entry was applied or skipped.
type entryState struct {
	applied bool
	waived  bool // a gap names it
	jumped  bool // a gap moved the stream over it
}

type database struct {
	state
	history   []state // before each commit
	locks     map[int]*transaction
	downUntil time.Time
	posted    json.RawMessage
}

// transaction is a backend that holds rows.
type transaction struct {
	holder   string
	process  *Process // nil for one that the stream's user may not terminate
	inFlight bool     // its commit has been sent, and its client has given up
	ended    bool
}

// Outage ends every transaction, and fails every call to the sink for d.
func (w *World) Outage(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note("the sink is down for %s", d)
	w.db.endAll()
	w.db.downUntil = time.Now().Add(d)
}

// Rewind is a crash or a failover that loses the sink's latest n commits, with their effects.
// A lease's renewal counts as one.
func (w *World) Rewind(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	db := &w.db
	db.endAll()
	if keep := max(0, len(db.history)-n); keep < len(db.history) {
		db.state, db.history = db.history[keep], db.history[:keep]
		w.replans++
	}
	w.note("the sink loses %d commits, and stands at %s in epoch %d", n, db.ledger.Mark().Position, db.epoch)
}

// CommitsSinceStart returns how many commits the sink can lose and still have a ledger. Losing more
// halts a stream that had started.
func (w *World) CommitsSinceStart() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if first := slices.IndexFunc(w.db.history, func(s state) bool { return len(s.ledger) > 0 }); first >= 0 {
		return len(w.db.history) - first
	}
	if len(w.db.ledger) > 0 {
		return 0
	}
	return len(w.db.history)
}

// Commits returns the number of commits that the sink has, for use with Rewind.
func (w *World) Commits() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.db.history)
}

// save must come before each change to the state.
func (db *database) save() { db.history = append(db.history, db.state) }

// stale returns the state before the last n changes to the mark.
func (db *database) stale(n int) state {
	s := db.state
	for i := len(db.history) - 1; i >= 0 && n > 0; i-- {
		if earlier := db.history[i]; earlier.ledger.Mark().Position != s.ledger.Mark().Position {
			s, n = earlier, n-1
		}
	}
	return s
}

func (db *database) end(tx *transaction) {
	tx.ended = true
	for lane, holder := range db.locks {
		if holder == tx {
			delete(db.locks, lane)
		}
	}
}

func (db *database) endAll() {
	for _, tx := range db.locks {
		db.end(tx)
	}
}

// finish commits a transaction by calling store, now or after late. Until then it can still be ended.
func (w *World) finish(tx *transaction, late time.Duration, store func()) error {
	if tx.ended {
		return errEnded
	}
	tx.inFlight = late > 0
	if tx.inFlight {
		time.AfterFunc(late, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			_ = w.finish(tx, 0, store) // nobody waits for the reply
		})
		return nil
	}
	w.db.save()
	store()
	w.db.end(tx)
	return nil
}

// storeLane is the effect of a span's commit.
func (w *World) storeLane(tx *transaction, number int, lane checkpoint.Lane, entries []*entry) {
	db, before := &w.db, w.db.state
	w.note("%s commits %v in lane %d of %d, to %s", tx.holder, names(entries), number, lane.Of, lane.Checkpoint.Position)
	db.ledger = slices.Clone(db.ledger)
	db.ledger[number] = lane
	db.effects = slices.Concat(db.effects, entries)
	w.copyEntryStates()
	for _, e := range entries {
		w.checkEffect(e)
		db.entryStates[e.index].applied, e.wasSettled = true, true
	}
	w.checkSpan(entries)
	w.checkLedger(before)
}

// storeLedger is the effect of a rewrite.
func (w *World) storeLedger(l *lease, to checkpoint.Ledger, gap *checkpoint.Gap) {
	db, before := &w.db, w.db.state
	w.note("%s rewrites the ledger to %d lanes at %s, with a gap: %t", l.p.name, len(to), to.Mark().Position, gap != nil)
	db.ledger, db.stamps = slices.Clone(to), slices.Repeat([]dedup.Epoch{l.epoch}, len(to))
	if gap != nil {
		db.gaps = append(slices.Clip(db.gaps), *gap)
	}
	if w.files {
		w.noteRewrite(l.p, gap)
		w.checkTargets(before)
		return
	}
	if w.copies {
		w.checkReplan(l.p, before, gap)
		w.checkTargets(before)
		return
	}
	if gap != nil {
		w.allowGap(*gap)
	}
	w.checkLedger(before)
}

// copyEntryStates makes the entries' states safe to change, for every entry.
func (w *World) copyEntryStates() {
	entryStates := make([]entryState, len(w.log.entries))
	copy(entryStates, w.db.entryStates)
	w.db.entryStates = entryStates
}

func (s *state) stateOf(e *entry) entryState {
	if e.index < len(s.entryStates) {
		return s.entryStates[e.index]
	}
	return entryState{}
}

// settled reports whether the mark may pass an entry. A drop is given to the sink even when waived.
func (s *state) settled(e *entry) bool {
	is := s.stateOf(e)
	return is.applied || is.jumped || (is.waived && !e.drop)
}

func (s *state) record() pipeline.Record {
	record := pipeline.Record{Ledger: slices.Clone(s.ledger), Report: s.report, Gaps: slices.Clone(s.gaps), Parked: int64(len(s.parked))}
	if s.expires.After(time.Now()) {
		record.Owner = s.owner
	}
	return record
}
