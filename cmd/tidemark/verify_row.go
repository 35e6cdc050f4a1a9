package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// A value is cut to shownRunes in the text output, beginning runesBefore its first difference. The JSON output has it whole.
	shownRunes  = 200
	runesBefore = 40
)

// verifyRow carries out verify --id.
func (a *app) verifyRow(ctx context.Context, s stream, table, id string, repair bool) error {
	compare := pipeline.VerifyRow
	if repair {
		compare = pipeline.RepairRow
	}
	found, err := compare(ctx, s.name, s.file.source(), s.sink, table, id, s.options...)
	a.bar.clear()
	if err != nil {
		return err
	}
	result := oneRowResult{Name: s.name, Table: table, rowResult: newRowResult(found), sinkName: s.sinkName, repairing: repair}
	return errors.Join(writeResults(a, []oneRowResult{result}))
}

// rowResult is a pipeline.RowFinding as the JSON output has it.
type rowResult struct {
	ID              string             `json:"id"`
	State           pipeline.RowState  `json:"state"`
	Repaired        bool               `json:"repaired,omitempty"`
	Filtered        bool               `json:"filtered,omitempty"`
	Reason          string             `json:"reason,omitempty"`
	Differences     []differenceResult `json:"differences,omitempty"`
	MoreDifferences bool               `json:"more_differences,omitempty"`
	Parked          []parkedResult     `json:"parked,omitempty"`
}

type differenceResult struct {
	Table  string            `json:"table"`
	Place  string            `json:"place,omitempty"`
	State  pipeline.RowState `json:"state"`
	Column string            `json:"column,omitempty"`
	Stored *string           `json:"stored"`
	Wanted *string           `json:"source"`
	Masked bool              `json:"masked,omitempty"`
}

type parkedResult struct {
	Number int64  `json:"number"`
	Reason string `json:"reason"`
}

func newRowResult(f pipeline.RowFinding) rowResult {
	r := rowResult{ID: f.ID, State: f.State, Repaired: f.Repaired, Filtered: f.Filtered, Reason: f.Unfit, MoreDifferences: f.MoreDifferences}
	for _, d := range f.Differences {
		r.Differences = append(r.Differences, differenceResult(d))
	}
	for _, p := range f.Parked {
		r.Parked = append(r.Parked, parkedResult{p.Number, p.Reason})
	}
	return r
}

// oneRowResult is the result of verify --id.
type oneRowResult struct {
	Name  string `json:"name"`
	Table string `json:"table"`
	rowResult

	sinkName  string
	repairing bool
}

func (r oneRowResult) hasProblems() bool {
	return r.State == pipeline.RowUnfit || (r.State.Repairable() && !r.Repaired)
}

var rowSummaries = map[pipeline.RowState]string{
	pipeline.RowEqual:     "equal to the source",
	pipeline.RowFiltered:  "filtered out: the document does not match where, and rightly has no row",
	pipeline.RowAbsent:    "absent on both sides: there is no such document, and no such row",
	pipeline.RowDeleted:   "deleted: the document is gone, and its row is marked so",
	pipeline.RowMissing:   "missing: the document has no row",
	pipeline.RowExtra:     "extra: the row has no document",
	pipeline.RowDifferent: "different from the source",
	pipeline.RowUnfit:     "unfit: the document cannot be written to the table",
}

func (r oneRowResult) write(out io.Writer) {
	summary := rowSummaries[r.State]
	switch {
	case r.State == pipeline.RowExtra && r.Filtered:
		summary = "extra: the document is filtered out by where, and still has a row"
	case r.Reason != "":
		summary += ": " + r.Reason
	}
	fmt.Fprintln(out, printable(fmt.Sprintf("%s: %s: id %s: %s", r.Name, r.Table, r.ID, summary)))
	r.writeDifferences(out, "  ")
	for _, p := range r.Parked {
		fmt.Fprintf(out, "  parked as event %d: %s\n", p.Number, printable(p.Reason))
	}
	verify := "tidemark verify " + shell.Quote(r.sinkName+"."+r.Table)
	switch {
	case r.Repaired:
		fmt.Fprintln(out, "  repaired")
	case !r.State.Repairable():
	case r.repairing:
		fmt.Fprintf(out, "  still wrong: a key, a trigger or a policy keeps it so. If other wrong rows are in its way, `%s --repair` fixes them together\n", printable(verify))
	default:
		fmt.Fprintln(out, printable(fmt.Sprintf("  `%s --id %s --repair` fixes it", verify, shell.Quote(r.ID))))
	}
}

func (r rowResult) writeDifferences(out io.Writer, prefix string) {
	for _, d := range r.Differences {
		fmt.Fprintln(out, printable(prefix+d.String()))
	}
	if r.MoreDifferences {
		fmt.Fprintln(out, printable(prefix+"and more differences"))
	}
}

func (d differenceResult) String() string {
	child := fmt.Sprintf("%s at %s", d.Table, d.Place)
	if d.State != pipeline.RowDifferent {
		return fmt.Sprintf("%s: the row is %s", child, d.State)
	}
	column := "column " + d.Column
	if d.Place != "" {
		column = child + ", " + column
	}
	stored := showValue(d.Stored, d.Wanted)
	if d.Masked {
		stored = "a value that is not shown because the column is masked"
	}
	return fmt.Sprintf("%s: the table has %s, and the source gives %s", column, stored, showValue(d.Wanted, d.Stored))
}

// showValue quotes a value. Of a long one, it shows the part where it begins to differ from the other.
func showValue(value, other *string) string {
	if value == nil {
		return "NULL"
	}
	runes, from := []rune(*value), 0
	if other != nil && max(len(runes), len([]rune(*other))) > shownRunes {
		for _, r := range *other {
			if from == len(runes) || runes[from] != r {
				break
			}
			from++
		}
		from = max(0, from-runesBefore)
	}
	to := min(len(runes), from+shownRunes)
	shown := string(runes[from:to])
	if from > 0 {
		shown = "…" + shown
	}
	if to < len(runes) {
		shown += "…"
	}
	if shown != printable(shown) {
		return strconv.Quote(shown)
	}
	return "'" + shown + "'"
}
