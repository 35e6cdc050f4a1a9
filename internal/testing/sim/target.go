package sim

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Target is something that a process fills. Its Refill says what it does with an event:
//
//   - RefillCompare keeps a row for each document, and refuses or parks a Bad one;
//   - RefillRepeat is a topic, which keeps all that it is given;
//   - any other adds each change's difference to a sum for its document, so that no repeat is hidden.
//
// Only a topic may have a Pattern.
type Target = pipeline.Need

// Sums returns a summing target of "orders".
func Sums(name string) Target {
	return Target{Target: name, Collection: namespace.Collection, Refill: pipeline.RefillReset}
}

// Mirror returns a target with a row for each document of "orders".
func Mirror(name string) Target {
	return Target{Target: name, Collection: namespace.Collection, Refill: pipeline.RefillCompare}
}

var topicPattern = regexp.MustCompile(`^[a-z]$`)

// Topic returns a target for all collections whose name is one letter.
func Topic(name string) Target {
	return Target{Target: name, Pattern: topicPattern, Refill: pipeline.RefillRepeat}
}

// table is what a target holds.
type table struct {
	target      Target // as it was last written
	incarnation int
	rows        map[id]int
	records     []*entry
	folds       map[string][]*entry // by aggregate

	// The last walk, with the documents that it or the stream has met, and what it has found.
	walk    pipeline.Walk
	met     map[id]seenBy
	checked int64
	swept   bool

	// Only the checks read these. An allowed gap names the walk during which it was recorded.
	excused map[id]string
	touched map[id]bool       // was excused at some time
	dropped map[string]*entry // the events of a log that were dropped, by key
	spoiled bool              // a gap excuses all of it
}

type seenBy int

const (
	unmet seenBy = iota
	agrees
	void
	missing
	extra
	different
)

// table returns an empty one if there is none. It must not be changed.
func (s *state) table(name string) *table {
	if t := s.tables[name]; t != nil {
		return t
	}
	return &table{}
}

// edit returns a table that is safe to change.
func (s *state) edit(name string) *table {
	t := *s.table(name)
	t.rows, t.met, t.excused, t.touched, t.records = cloneMap(t.rows), cloneMap(t.met), cloneMap(t.excused), cloneMap(t.touched), slices.Clip(t.records)
	s.tables = cloneMap(s.tables)
	s.tables[name] = &t
	return &t
}

func cloneMap[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

func (t *table) set(d id, value int) {
	t.rows[d] = value
	if value == 0 {
		delete(t.rows, d)
	}
}

func (t *table) allowGap(d id) { t.excused[d], t.touched[d] = t.walk.ID, true }

// Damage changes a row behind the stream's back: it removes one that exists, or else makes one up.
func (w *World) Damage(target, key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note("%s is damaged in %s", key, target)
	w.db.save()
	t, d := w.db.edit(target), id{namespace.Collection, key}
	t.allowGap(d)
	if t.rows[d] == 0 {
		t.set(d, -1)
	} else {
		t.set(d, 0)
	}
}

// DropTarget drops a target, which the sink creates again. No process may be running.
func (w *World) DropTarget(target string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.db.edit(target)
	*t = table{incarnation: t.incarnation + 1}
}

// AcceptBadChanges makes the sink take Bad changes.
func (w *World) AcceptBadChanges() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cured = true
}

// LoseLedger removes the stream's lanes, and leaves its lease and its report.
func (w *World) LoseLedger() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note("the ledger is lost")
	w.db.ledger = nil
}

// ForgetPlan leaves the ledger with no plan, like one that no holder has read yet.
func (w *World) ForgetPlan() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.db.ledger = slices.Clone(w.db.ledger)
	for i := range w.db.ledger {
		w.db.ledger[i].Plan, w.db.ledger[i].Revision = nil, 0
	}
}

// Holds returns the names of the changes whose documents a target holds: a topic's in the order in which
// it got them, and the others' by key.
func (w *World) Holds(target string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.db.table(target)
	all := names(t.records)
	for _, d := range sorted(t.rows) {
		all = append(all, w.log.describe(t.rows[d]))
	}
	return all
}

func (l *oplog) describe(value int) string {
	switch {
	case value == 0:
		return "nothing"
	case value < 0 || value > len(l.entries):
		return "the number " + strconv.Itoa(value)
	}
	return l.entries[value-1].Name
}

// targetSink is the sink of a World with documents.
type targetSink struct{ mailboxSink }

var _ interface {
	pipeline.Verifier
	pipeline.Fitter
	pipeline.Mailbox
	pipeline.Parker
	pipeline.WalkGrouper
} = targetSink{}

const parkedPage = 3

func (targetSink) GroupsWalks(string) bool { return true }

func (s targetSink) Needs() []pipeline.Need { return s.p.targets }

func (s targetSink) Fit(ctx context.Context, target string, _ bool) (shape pipeline.Shape, err error) {
	err = s.p.call(ctx, Call{Op: Fit}, func(Behavior) error {
		t := s.p.w.db.table(target)
		shape = pipeline.Shape{Occupied: len(t.rows) > 0, Incarnation: strconv.Itoa(t.incarnation)}
		return nil
	})
	return shape, err
}

func (s targetSink) Findings(ctx context.Context, _ string, walk pipeline.Walk) (found pipeline.Findings, ended bool, err error) {
	err = s.p.call(ctx, Call{Op: Look}, func(Behavior) error {
		t := s.p.w.db.table(walk.Target)
		found, ended = pipeline.Findings{Target: walk.Target, Checked: t.checked}, t.walk == walk && t.swept
		kinds := map[seenBy]*pipeline.Keys{missing: &found.Missing, extra: &found.Extra, different: &found.Different}
		for _, d := range sorted(t.met) {
			if keys := kinds[t.met[d]]; keys != nil {
				keys.Count, keys.First = keys.Count+1, append(keys.First, d.key)
			}
		}
		return nil
	})
	return found, ended, err
}

func (s targetSink) Parked(ctx context.Context, _ string, after int64) (page []pipeline.Parked, err error) {
	err = s.p.call(ctx, Call{Op: Look}, func(Behavior) error {
		for _, p := range s.p.w.db.parked {
			if p.Number > after && len(page) < parkedPage {
				page = append(page, p)
			}
		}
		return nil
	})
	return page, err
}
