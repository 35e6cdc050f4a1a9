package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxRowTries is how often a row is verified, if it seems wrong while its document keeps changing.
const maxRowTries = 3

// RowState says how a row compares with its document.
type RowState string

// These states are as they should be.
const (
	RowEqual RowState = "equal"
	// RowFiltered says that the document does not match the table's filter, and has no row.
	RowFiltered RowState = "filtered"
	// RowAbsent says that there is neither a document nor a row.
	RowAbsent RowState = "absent"
	// RowDeleted says that the document is gone, and that its row is marked as deleted.
	RowDeleted RowState = "deleted"
)

// These states are wrong. They mean what the fields of Findings with the same names do.
const (
	RowMissing   RowState = "missing"
	RowExtra     RowState = "extra"
	RowDifferent RowState = "different"
	RowUnfit     RowState = "unfit"
)

// Repairable reports whether a repair has anything to write for a row in this state.
func (s RowState) Repairable() bool { return s == RowMissing || s == RowExtra || s == RowDifferent }

// RowFinding says how one row compares with its document. It holds values from both, so keep it out of logs.
type RowFinding struct {
	Target string
	// ID is spelled as in Findings.
	ID string
	// State is the state before any repair. Repaired says that the row is right now.
	State    RowState
	Repaired bool
	RowComparison
	// Parked has the document's parked events for this target.
	Parked []Parked
}

// VerifyRow compares one row of a table with its document, and reads no others. As in Verify, the holder compares the two at
// one position of the stream, so writes cause no false difference. Only the caller reads the values that differ.
//
// The id is spelled as in the table's id column. In a table with origins it is ORIGIN/ID, unless OnlyOrigins names the origin.
func VerifyRow(ctx context.Context, name string, source Source, sink Sink, target, id string, options ...Option) (RowFinding, error) {
	return compareOneRow(ctx, false, name, source, sink, target, id, options)
}

// RepairRow is like VerifyRow, and also corrects a missing, extra or different row. If the table's keys or triggers reject that,
// the row stays as it is and the stream does not halt.
func RepairRow(ctx context.Context, name string, source Source, sink Sink, target, id string, options ...Option) (RowFinding, error) {
	return compareOneRow(ctx, true, name, source, sink, target, id, options)
}

func compareOneRow(ctx context.Context, repair bool, name string, source Source, sink Sink, target, typed string, options []Option) (f RowFinding, err error) {
	if _, isLog := source.(Splitter); isLog {
		return f, notCompared(name, errors.New("its source is a log, which has no document to compare a row with"))
	}
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return f, err
	}
	row, err := s.identifyRow(target, typed)
	if err != nil {
		return f, notCompared(name, err)
	}
	if err := s.checkHasRun(ctx); err != nil {
		return f, err
	}
	walk := func(repair bool) (Findings, error) { return row.walk(ctx, repair, source, options) }
	f, err = row.verify(ctx, walk)
	if err != nil || !repair || !f.State.Repairable() {
		return f, err
	}
	if err := checkRemoval(ctx, s, plan.Targets{row.target}); err != nil {
		return f, err
	}
	if _, err := walk(true); err != nil {
		return f, err
	}
	after, err := walk(false)
	f.Repaired = err == nil && stateOf(after) == RowEqual
	return f, err
}

func notCompared(name string, err error) error {
	return fmt.Errorf("stream %s: %w", name, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "Nothing was compared"})
}

// identifyRow finds the row that a user has named.
func (s *stream) identifyRow(target, typed string) (*rowCheck, error) {
	verifier, ok := s.sink.(RowVerifier)
	if !ok || s.copier == nil {
		return nil, errors.New("only a table can be verified by id, because a topic must be read whole to find a key's last record; verify the whole target")
	}
	if _, err := s.targets.Choose([]string{target}); err != nil {
		return nil, err
	}
	var origin string
	switch origins := s.settings.Origins; {
	case len(origins) > 1:
		return nil, errors.New("a row has one origin, and several were given")
	case len(origins) == 1:
		origin = origins[0]
	}
	id, err := verifier.IdentifyRow(target, origin, typed)
	return &rowCheck{rowReader: &rowReader{stream: s, sink: verifier, target: s.targets.Find(target)}, id: id}, err
}

// rowCheck is the row that VerifyRow or RepairRow is about.
type rowCheck struct {
	*rowReader
	id RowID
}

// verify gets the holder's verdict on the row, and then reads the row and its document to explain it.
func (c *rowCheck) verify(ctx context.Context, walk func(repair bool) (Findings, error)) (f RowFinding, err error) {
	s := c.stream
	// This first reading rejects an id that the table's key cannot hold, on which the holder would fail again and again.
	if _, err := c.sink.CompareRow(ctx, c.target.Name, c.id, nil); err != nil {
		return f, fmt.Errorf("stream %s: %w", s.name, c.explainFailure(ctx, err))
	}
	var reading rowReading
	for range maxRowTries {
		found, err := walk(false)
		if err != nil {
			return f, err
		}
		reading, err = c.read(ctx, c.id)
		if err != nil {
			return f, fmt.Errorf("stream %s: %w", s.name, err)
		}
		f = reading.finding(c.target.Name, c.id, stateOf(found))
		if !f.State.Repairable() || (reading.steady && (f.State != RowDifferent || len(f.Differences) > 0)) {
			break
		}
	}
	if f.State == RowAbsent && c.id.Malformed != nil {
		return f, notCompared(s.name, c.id.Malformed)
	}
	if f.State == RowAbsent && c.id.Origin != "" {
		s.settings.Origins = []string{c.id.Origin}
		if _, err := s.chooseFromSource(ctx, plan.Targets{c.target}); err != nil { // the origin may be misspelled
			return f, err
		}
	}
	f.Parked, err = c.parked(ctx, c.id)
	return f, err
}

// explainFailure returns a fault about the mapping if that has changed, since the table may then lack the new columns.
// Otherwise it returns the failure.
func (c *rowCheck) explainFailure(ctx context.Context, failure error) error {
	s := c.stream
	record, err := s.read(ctx)
	if err != nil || !plan.Of(record.Ledger).Remaps(c.target) {
		return failure
	}
	return &recovery.Fault{
		Cause:  recovery.MappingChanged,
		Err:    fmt.Errorf("the mapping or version of %s has changed since it was filled, so its rows cannot be compared", c.target.Name),
		Remedy: "Verify with the configuration that the stream runs with, or first run " + s.rebuildCommand(plan.Targets{c.target}),
	}
}

// walk has the holder verify or repair the row. The findings of a repair are empty if the sink has rejected it.
func (c *rowCheck) walk(ctx context.Context, repair bool, source Source, options []Option) (Findings, error) {
	s, err := newStream(c.stream.name, source, c.stream.sink, options) // a stream serves one request
	if err != nil {
		return Findings{}, err
	}
	request := plan.NewRequest(plan.KindVerify, plan.Targets{c.target})
	if c.id.Origin != "" {
		request.Limit([]string{c.id.Origin})
	}
	request.LimitToRow(plan.Row{ID: c.id.Text, Type: byte(c.id.Document.Type), Value: c.id.Document.Value, Repair: repair})
	if err := (&streamRunner{stream: s}).runRequest(ctx, request); err != nil {
		return Findings{}, err
	}
	verifier, _ := s.sink.(Verifier)
	found, ended, err := verifier.Findings(ctx, s.name, Walk{ID: request.ID, Target: c.target.Name, Mode: WalkVerify})
	if err == nil && !ended && !repair {
		err = errInterrupted(plan.KindVerify, c.target.Name)
	}
	if err != nil {
		return found, fmt.Errorf("stream %s: %w", s.name, err)
	}
	return found, nil
}

// stateOf returns the verdict in the findings of one row. RowEqual stands for all the states that are as they should be.
func stateOf(found Findings) RowState {
	switch {
	case found.Unfit.Count > 0:
		return RowUnfit
	case found.Missing.Count > 0:
		return RowMissing
	case found.Extra.Count > 0:
		return RowExtra
	case found.Different.Count > 0:
		return RowDifferent
	}
	return RowEqual
}
