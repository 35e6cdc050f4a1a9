// Package sim is a scripted source and an in-memory sink for the real pipeline to run between, under
// testing/synctest. A World checks the pipeline's invariants at every step and fails its test at the
// first that breaks.
//
// The sink enforces no more than Postgres does. In particular a commit compares neither epochs nor
// positions, so that a mistake of the pipeline takes effect and is seen.
package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Stream is the name of a World's one stream.
const Stream = "sim"

const shownSteps = 60 // of the trace, when a test fails

// World is one source, one sink, and the processes that run a stream between them.
type World struct {
	t     testing.TB
	began time.Time
	// copies says that the source has documents and the sink targets. What the targets hold is then checked,
	// in place of what has become of each event.
	copies bool
	// readsAhead says that a reader has several cursors. See ahead.go.
	readsAhead   bool
	cursors      int
	joinedSlices atomic.Int64
	// files says that each process has a File in place of targets.
	files bool
	// pieces says that the sink takes a large transaction in pieces.
	pieces bool
	// mailbox says that the sink has one even without documents.
	mailbox bool

	mu        sync.Mutex
	script    func(Call) Behavior
	log       oplog
	db        database
	processes []*Process
	opens     []recovery.Opening
	trace     []string
	broken    bool
	targets   map[string]Target // that any process has had
	plan      *plan             // the last that was decoded
	cured     bool              // the sink takes Bad changes
	replans   int               // counts the changes of the ledger's revision, up or down
}

// New returns an empty World. It must be called in a synctest bubble. Processes that still run when
// the test ends are killed.
func New(t testing.TB) *World {
	w := &World{t: t, began: time.Now(), log: newOplog(), db: database{locks: map[int]*transaction{}}}
	t.Cleanup(func() {
		w.mu.Lock()
		processes, trace := w.processes, w.trace
		w.mu.Unlock()
		for _, p := range processes {
			p.Kill()
		}
		for _, p := range processes {
			p.running.Wait()
		}
		if t.Failed() {
			t.Logf("the last steps:\n%s", strings.Join(trace[max(0, len(trace)-shownSteps):], "\n"))
		}
	})
	return w
}

// NewWithDocuments is New for a stream that copies. Its processes need targets.
func NewWithDocuments(t testing.TB) *World {
	w := New(t)
	w.copies, w.targets = true, map[string]Target{}
	return w
}

// Script has f decide the behavior of every later call to the source or the sink. It runs on the caller's
// goroutine, so it may also block, panic, or act on the World. Without one, every call succeeds at once.
func (w *World) Script(f func(Call) Behavior) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.script = f
}

// Applied returns the names of the events that have taken effect, in the order of their commits.
func (w *World) Applied() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return names(w.db.effects)
}

// Pending returns the names of the events that are neither applied nor excused by a gap.
func (w *World) Pending() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return names(slices.DeleteFunc(slices.Clone(w.log.entries), w.db.settled))
}

// Ledger returns the stored ledger.
func (w *World) Ledger() checkpoint.Ledger {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.db.ledger)
}

// Passed reports whether the stored mark is at or after the named event.
func (w *World) Passed(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.IndexFunc(w.log.entries, func(e *entry) bool { return e.Name == name })
	return w.log.entries[i].within(w.db.ledger.Mark().Position)
}

// Opens returns the request of every cursor that was opened.
func (w *World) Opens() []recovery.Opening {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.opens)
}

// Status returns what pipeline.ReadStatus says. No fault touches it.
func (w *World) Status() pipeline.Status {
	status, err := pipeline.ReadStatus(w.t.Context(), Stream, readOnlySink{w: w})
	if err != nil {
		w.t.Errorf("read the status: %v", err)
	}
	return status
}

// note adds a step to the trace. The caller holds mu.
func (w *World) note(format string, args ...any) {
	if !w.broken {
		w.trace = append(w.trace, fmt.Sprintf("%14s  ", time.Since(w.began))+fmt.Sprintf(format, args...))
	}
}

// violate fails the test. Only the first violation is shown, since it causes the rest. The caller holds mu.
func (w *World) violate(format string, args ...any) {
	if !w.broken {
		w.t.Errorf("invariant broken: "+format, args...)
	}
	w.broken = true
}

func names(entries []*entry) []string {
	var all []string
	for _, e := range entries {
		all = append(all, e.Name)
	}
	return all
}
