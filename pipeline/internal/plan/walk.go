package plan

import (
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// Mode says what a walk does. pipeline.WalkMode documents the first four.
type Mode string

// These are the modes of a walk.
const (
	Copy   Mode = "copy"
	Repeat Mode = "repeat"
	Verify Mode = "verify"
	Repair Mode = "repair"
	// Retry and Drop go through the parked events, and have no target. No sink sees these two modes.
	Retry Mode = "retry"
	Drop  Mode = "drop"
)

// ReadBack says how reading a target back from its sink has ended. It is empty until then.
type ReadBack string

// These are the outcomes of reading a target back.
const (
	ReadBackFinished ReadBack = "finished"
	ReadBackFailed   ReadBack = "failed"
	// ReadBackGap says that it failed during a rebuild, and that a gap records the failure.
	ReadBackGap ReadBack = "gap"
)

// Walk is one pass over a target's documents, with its progress. It reads collections in the order of their names.
type Walk struct {
	// The first five fields are those of pipeline.Walk.
	ID      string `json:"id"`
	Target  string `json:"target"`
	Mode    Mode   `json:"mode"`
	Rebuild bool   `json:"rebuild,omitempty"`
	Staged  bool   `json:"staged,omitempty"`

	// View is set if the target is a view. Of the fields below, such a walk uses only Requests, Stale and Obstacle.
	View *ViewWalk `json:"view,omitempty"`

	// StillFirst says that this rebuild has replaced an unfinished first copy into new tables, so the target has filled none.
	StillFirst bool `json:"still_first,omitempty"`
	// Requests lists the ids of the requests that wait for the walk to end.
	Requests []string `json:"for,omitempty"`
	// Stale says that until the walk ends, the target lacks changes that are behind the mark.
	Stale bool `json:"stale,omitempty"`
	// Missed says that the stream has skipped changes since the walk began, so a new rebuild cannot just join it.
	Missed bool `json:"missed,omitempty"`
	// Except selects the collections that the walk does not read, because the target has all their documents.
	Except []reconcile.Source `json:"except,omitempty"`
	// Origins, if there are any, are the only ones that the walk covers. They are sorted.
	Origins []string `json:"origins,omitempty"`
	// Row is set if a verify covers only one row.
	Row *Row `json:"row,omitempty"`
	// Postponed counts how often this verify has had to start over for a repair of some origins.
	Postponed int `json:"postponed,omitempty"`

	// Paused says that the walk waits while the sender of its last request clears the target for all partitions.
	Paused   bool     `json:"gated,omitempty"`
	Begun    bool     `json:"begun,omitempty"`
	ReadBack ReadBack `json:"survey,omitempty"`
	// Collection is the collection that is being read, if any, and Cursor points into it.
	Collection string `json:"collection,omitempty"`
	Cursor     []byte `json:"cursor,omitempty"`
	// Passed is the greatest name that is finished. Renamed lists smaller names that must still be read, because a
	// rename has moved unread documents there.
	Passed  string   `json:"passed,omitempty"`
	Renamed []string `json:"renamed,omitempty"`
	// Read says that all chunks have been read, so that at most the sweep remains.
	Read bool `json:"read,omitempty"`
	// Obstacle says why the last try to swap a Staged walk's tables has failed.
	Obstacle string `json:"obstacle,omitempty"`
	// Removed says that the repair of a linked target has removed its extra rows.
	Removed bool `json:"removed,omitempty"`

	// Done counts the documents that were read, and Total is the source's estimate.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Skipped lists the documents that an operator has told the walk to skip.
	Skipped []Document `json:"skipped,omitempty"`

	// A Retry or a Drop has finished the parked events up to the number Entry, and handles only those in Entries.
	Entry   int64   `json:"entry,omitempty"`
	Entries Entries `json:"entries,omitzero"`
	// Remembered says up to which number a Drop has added the events of event logs to the plan's Logs.
	Remembered int64 `json:"remembered,omitempty"`
}

// Document identifies a document that a walk has read. In a replay, Record identifies one change to that document.
type Document struct {
	Target     string `json:"target"`
	Collection string `json:"collection"`
	Key        string `json:"key"`
	Record     string `json:"record,omitempty"`
	// Waiting says that the document's change waits in the sink, and is not in a chunk.
	Waiting bool `json:"waiting,omitempty"`
	// Digest is set for an event of an event log, and is a hash of its whole document.
	Digest string `json:"digest,omitempty"`
}

// DocumentError is the Err of a fault that a walk's document has caused.
type DocumentError struct {
	Document Document
	Err      error
}

func (e *DocumentError) Error() string { return e.Err.Error() }
func (e *DocumentError) Unwrap() error { return e.Err }

// Entries selects parked events: those in Numbers if there are any, else those up to Through if it is set, else all.
type Entries struct {
	Numbers []int64 `json:"numbers,omitempty"`
	Through int64   `json:"through,omitempty"`
}

// Has reports whether the parked event with this number is selected.
func (e Entries) Has(number int64) bool {
	if len(e.Numbers) > 0 {
		return slices.Contains(e.Numbers, number)
	}
	return e.Through == 0 || number <= e.Through
}

// priority orders walks, lowest first: paused ones, then the short ones over parked events, then those that fill an
// incomplete target, then those that may find nothing wrong, such as verifies, then those that only wait for a swap,
// and last those of views.
func (w *Walk) priority() int {
	switch {
	case w.Paused:
		return -1
	case w.OnParked():
		return 0
	case w.OnView():
		return 4
	case w.AwaitsSwap():
		return 3
	case w.Stale:
		return 1
	}
	return 2
}

// Restart discards the walk's progress.
func (w *Walk) Restart() {
	*w = Walk{
		ID: w.ID, Target: w.Target, Mode: w.Mode, Rebuild: w.Rebuild, Staged: w.Staged, StillFirst: w.StillFirst,
		Requests: w.Requests, Stale: w.Stale, Except: w.Except, Origins: w.Origins, Row: w.Row, Postponed: w.Postponed, Skipped: w.Skipped,
	}
}

// Refills reports whether the walk rebuilds what the target has filled before. Only then may it replace a table that it has not made.
func (w *Walk) Refills() bool { return w.Rebuild && !w.StillFirst }

// Compares reports whether the walk compares its target with the source.
func (w *Walk) Compares() bool { return w.Mode == Verify || w.Mode == Repair }

// OnParked reports whether the walk goes through parked events, and not through documents.
func (w *Walk) OnParked() bool { return w.Mode == Retry || w.Mode == Drop }

// Pending reports whether the walk has yet to start on a collection. A walk does not return to a name before its
// current one, even if a collection with that name has been created since.
func (w *Walk) Pending(collection string) bool {
	return !w.Read && collection != w.Collection && (collection > max(w.Passed, w.Collection) || slices.Contains(w.Renamed, collection))
}

// Advance records that the walk has read n more documents of a collection, up to a cursor. last says that the
// collection has no more.
func (w *Walk) Advance(collection string, cursor []byte, n int, last bool) {
	w.Done += int64(n)
	w.Collection, w.Cursor = collection, cursor
	w.Renamed = slices.DeleteFunc(w.Renamed, func(name string) bool { return name == collection })
	if last {
		w.finishCollection()
	}
}

func (w *Walk) finishCollection() {
	w.Collection, w.Cursor, w.Passed = "", nil, max(w.Passed, w.Collection)
}

// Omits reports whether a walk's Except keeps it from reading a collection.
func (p *Plan) Omits(w *Walk, collection string) bool {
	if len(w.Except) == 0 || collection == w.Collection || slices.Contains(w.Renamed, collection) {
		return false
	}
	return reconcile.AnySelects(w.Except, Qualify(p.Database, collection))
}

// Estimate adds up the sizes of those collections that the walk of t reads.
func (p *Plan) Estimate(w *Walk, t *Target, collections map[string]int64) (documents int64) {
	for name := range t.Candidates(collections) {
		if w.Covers(t, name) && !p.Omits(w, name) {
			documents += collections[name]
		}
	}
	return documents
}

// NextCollection returns which of the collections the walk of t reads next, or "" if it has read them all.
func (p *Plan) NextCollection(w *Walk, t *Target, collections map[string]int64) (next string) {
	if w.Collection != "" {
		return w.Collection
	}
	if len(w.Renamed) > 0 {
		return w.Renamed[0]
	}
	for name := range t.Candidates(collections) {
		if (next == "" || name < next) && w.Pending(name) && w.Covers(t, name) && !p.Omits(w, name) {
			next = name
		}
	}
	return next
}

// FollowRename makes each walk read a renamed collection under its new name, if the walk would otherwise miss its
// documents. It reports whether that has changed the plan. A target with origins gets a repair instead.
func (p *Plan) FollowRename(from, to string, targets Targets) (changed bool) {
	for i := range p.Walks {
		w := &p.Walks[i]
		t := targets.Find(w.Target)
		unread := (w.Pending(from) || from == w.Collection) && !p.Omits(w, from)
		readAnyway := w.Pending(to) && !p.Omits(w, to)
		if t == nil || t.Origins != nil || !t.Selects(from) || !t.Selects(to) || !unread || readAnyway {
			continue
		}
		if to == w.Collection { // the cursor points into the documents that the rename has replaced
			w.finishCollection()
		}
		w.Renamed, changed = append(w.Renamed, to), true
	}
	return changed
}

// FirstChunk and MaxChunk are the numbers of documents in a session's first chunk and in the largest.
const (
	FirstChunk = 256
	MaxChunk   = 8192
	minChunk   = 16
	// chunkTime is how long the sink should take over a chunk, which is how long the chunk delays the changes after it.
	chunkTime = 400 * time.Millisecond

	// A stream counts as behind from when its changes are fallBehindAge old until they are only catchUpAge old.
	fallBehindAge = 15 * time.Second
	catchUpAge    = 3 * time.Second
	// behindPause is the time between two chunks while the stream is behind.
	behindPause = 2 * time.Second
)

// NextChunkSize returns how many documents to read next, after the sink took this long over a full chunk of a size.
func NextChunkSize(size int, took time.Duration) int64 {
	fitting := int64(chunkTime) * int64(size) / max(1, int64(took))
	return max(minChunk, min(fitting, 8*int64(size), MaxChunk))
}

// Behind reports whether a stream whose newest change has this age is behind. Its walks then nearly pause, so that
// the changes get the sink's time and all the lanes.
func Behind(wasBehind bool, age time.Duration) bool {
	return age > fallBehindAge || (wasBehind && age > catchUpAge)
}

// Throttle decides when a walk may read its next chunk.
type Throttle struct {
	// Rate is the limit in documents a second, or 0 for none.
	Rate int

	lastChunk time.Time
	notBefore time.Time // when the rate allows the next chunk
}

// Allow returns how many of size documents may be read now, which may be none.
func (t *Throttle) Allow(now time.Time, size int, behind bool) int {
	switch {
	case now.Before(t.notBefore), behind && now.Sub(t.lastChunk) < behindPause:
		return 0
	case t.Rate > 0:
		return min(size, max(1, t.Rate/2))
	}
	return size
}

// Record counts a chunk whose reading began at a time. The reader's waits for changes make chunks late, so up to half
// a second of unused allowance carries over.
func (t *Throttle) Record(began time.Time, documents int) {
	t.lastChunk = began
	if t.Rate == 0 {
		return
	}
	if earliest := began.Add(-time.Second / 2); t.notBefore.IsZero() {
		t.notBefore = began
	} else if t.notBefore.Before(earliest) {
		t.notBefore = earliest
	}
	t.notBefore = t.notBefore.Add(time.Duration(documents) * time.Second / time.Duration(t.Rate))
}
