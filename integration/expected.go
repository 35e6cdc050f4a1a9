package integration

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// expectedChanges returns what should have taken effect under a copy that had ended by end, for comparison
// with got. The stream chooses when the copy reaches a document, so that time is taken from got, and
// the rest follows from it. A document that was copied must get that copy and each later change.
// Any other must have been absent when the copy passed, and must get each change from then on.
func expectedChanges(existing []document, source, got []change, copies func(document) bool, end checkpoint.Time) ([]change, error) {
	// cut is the time up to which a document's changes were left to the copy.
	cut := map[document]checkpoint.Time{}
	firstGiven := map[document]checkpoint.Time{}
	var copied []change
	for _, c := range got {
		if _, seen := cut[c.document]; c.op == pipeline.OpCopy && seen {
			return nil, fmt.Errorf("doubled: %s took effect, though the document had been copied", c)
		} else if c.op == pipeline.OpCopy && copies(c.document) {
			cut[c.document], copied = c.at, append(copied, c)
		} else {
			firstGiven[c.document] = min(c.at, cmp.Or(firstGiven[c.document], c.at))
		}
	}

	// A count and not a flag, because a document that moves may arrive before it leaves.
	present := map[document]int{}
	for _, d := range existing {
		present[d] = 1
	}
	absentFrom := map[document]checkpoint.Time{}
	for _, c := range source {
		limit, wasCopied := cut[c.document]
		if !wasCopied {
			limit = min(end, cmp.Or(firstGiven[c.document], end+1)-1)
		}
		if c.at > limit || !copies(c.document) {
			continue
		}
		switch c.op {
		case pipeline.OpInsert:
			present[c.document]++
		case pipeline.OpDelete:
			present[c.document]--
			if present[c.document] == 0 {
				absentFrom[c.document] = c.at
			}
		}
	}
	for _, c := range copied {
		if present[c.document] == 0 {
			return nil, fmt.Errorf("invented: %s took effect, but there was no such document then", c)
		}
	}
	for _, d := range existing {
		if cut[d] == 0 && absentFrom[d] == 0 {
			return nil, fmt.Errorf("lost: the copy of %s never took effect", d)
		}
	}

	want := slices.DeleteFunc(slices.Clone(source), func(c change) bool { return c.at <= cmp.Or(cut[c.document], absentFrom[c.document]) })
	want = append(want, copied...) // after the changes of their time
	slices.SortStableFunc(want, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	return want, nil
}
