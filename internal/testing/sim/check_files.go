package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// The invariant of a World with files: whichever process has written last, the sink equals the source as that
// process's file reads it, unless a copy or a rebuild is under way or a gap covers the difference. A process that
// has halted writes nothing.

// Collections are those that a File may name.
var Collections = []string{"a", "b", "c"}

// checkFiles runs after every commit and rewrite. Counts says how many entries each lane has behind it.
func (w *World) checkFiles(counts []int) {
	p := w.planOf(w.db.ledger)
	// The pipeline cannot notice a truncation at once.
	unnoticed := p.Targets[tableTarget].Destination != strconv.Itoa(w.db.contents.truncations)
	wrong := w.fileDifferences(w.db.contents.writer, counts, func(target string) bool {
		return p.pendingWalk(target) != nil || (target == tableTarget && unnoticed)
	})
	if len(wrong) > 0 {
		w.violate("after an edit, %s; the plan is %s", slices.Min(wrong), p.stored)
	}
}

// FileDifferences says how the sink differs from the source as that is now, other than by a gap.
func (w *World) FileDifferences(f File) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.fileDifferences(&f, []int{len(w.log.entries)}, func(string) bool { return false })
}

func (w *World) fileDifferences(f *File, counts []int, unfinished func(target string) bool) (wrong []string) {
	for _, d := range w.everyDocument() {
		want := w.log.documents(counts[d.lane(len(counts))])[d]
		if !f.hasDocuments() {
			want = nil
		}
		for target, to := range f.wanted(d) {
			have := w.db.contents.cells[to.location]
			switch {
			case unfinished(target), have.excused:
			case have.version != want:
				wrong = append(wrong, fmt.Sprintf("%s holds %s for %s, and the source has %s",
					target, w.log.describe(have.version.value()), d, w.log.describe(want.value())))
			case want != nil && have.mapping != to.mapping:
				wrong = append(wrong, fmt.Sprintf("%s holds %s under the mapping %s, and not %s", target, d, have.mapping, to.mapping))
			}
		}
	}
	return wrong
}

// everyDocument returns each key that was ever written, in each collection.
func (w *World) everyDocument() []id {
	all := map[id]bool{}
	for _, e := range w.log.entries {
		for _, collection := range Collections {
			all[id{collection, e.Key}] = true
		}
	}
	return sorted(all)
}

// noteRewrite notes who has rewritten the ledger, and which missing deletes its gap mentions.
func (w *World) noteRewrite(by *Process, gap *checkpoint.Gap) {
	c := &w.db.contents
	c.writer = by.file
	w.note("its plan is %s", w.planOf(w.db.ledger).stored)
	if gap == nil || by.file.TopicRefill != pipeline.RefillRepeat || !strings.Contains(gap.Effect, "the deletes of that time") {
		return
	}
	c.cells = cloneMap(c.cells)
	source := w.log.documents(w.log.count(w.db.ledger.Furthest()))
	for p, have := range c.cells {
		if p.collection != "" && source[id(p)] != have.version && by.file.topicTarget(p.collection) != "" {
			have.excused = true
			c.cells[p] = have
		}
	}
}
