package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file explains a verdict on a row by reading the row and its document. That happens in the operator's process, so that
// no value passes through the ledger.

// maxExplainedRows is how many of a table's different rows a verify explains.
const maxExplainedRows = 20

// rowReader reads the rows of one target and their documents.
type rowReader struct {
	stream *stream
	sink   RowVerifier
	target *plan.Target
	// copier is nil until the first reading. It is apart from the stream's, which belongs to the cursor of a holder.
	copier Copier
}

// rowReading is a row and its document as the operator's process has seen them.
type rowReading struct {
	RowComparison
	hasDocument bool
	// steady says that the document has not changed since the mark, so that the differences are not due to lag.
	steady bool
}

// finding combines the reading with the holder's verdict.
func (r rowReading) finding(target string, id RowID, verdict RowState) RowFinding {
	f := RowFinding{Target: target, ID: id.Text, State: verdict, RowComparison: r.RowComparison}
	if verdict != RowDifferent || !r.steady {
		f.Differences, f.MoreDifferences = nil, false
	}
	if verdict != RowUnfit {
		f.Unfit = ""
	}
	switch {
	case verdict != RowEqual:
	case r.Filtered:
		f.State = RowFiltered
	case r.hasDocument:
	case r.MarkedDeleted:
		f.State = RowDeleted
	default:
		f.State = RowAbsent
	}
	return f
}

// read compares the row with its document as that was at the mark, and then looks whether the document has changed since.
func (r *rowReader) read(ctx context.Context, id RowID) (reading rowReading, err error) {
	s := r.stream
	collection, err := r.collectionOf(ctx, id)
	if err != nil {
		return reading, sourceFault(err)
	}
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil {
		return reading, err
	}
	before, err := r.findAtMark(ctx, record, collection, id)
	if err != nil {
		return reading, sourceFault(err)
	}
	reading.RowComparison, err = r.sink.CompareRow(ctx, r.target.Name, id, before)
	if err != nil {
		return reading, err
	}
	after, err := r.findNow(ctx, collection, id)
	if err != nil {
		return reading, sourceFault(err)
	}
	reading.hasDocument = before != nil
	reading.steady = before == after || (before != nil && after != nil && bytes.Equal(before.Document, after.Document))
	return reading, nil
}

func (r *rowReader) findAtMark(ctx context.Context, record Record, collection string, id RowID) (*Event, error) {
	mark := record.Ledger.Mark()
	if r.copier == nil {
		feed, err := r.stream.source.Feed(r.stream.sourceRequest())
		if err == nil {
			_, err = feed.Inspect(ctx, mark)
		}
		if err != nil {
			return nil, err
		}
		r.copier, _ = feed.(Copier) // the stream's own feed is one
	}
	e, err := r.stream.findDocument(ctx, r.copier, mark, collection, id.Document)
	if errors.Is(err, ErrNoSnapshot) {
		return r.findNow(ctx, collection, id)
	}
	return e, err
}

func (r *rowReader) findNow(ctx context.Context, collection string, id RowID) (*Event, error) {
	now, err := r.copier.Now(ctx)
	if err != nil {
		return nil, err
	}
	return r.stream.findDocument(ctx, r.copier, now, collection, id.Document)
}

// collectionOf returns the collection that fills the row, or "" if none has its origin.
func (r *rowReader) collectionOf(ctx context.Context, id RowID) (string, error) {
	if !hasOrigins(r.target) {
		return r.stream.needs[r.target.Name][0].Collection, nil
	}
	collections, err := r.stream.collectionsWithOrigins(ctx, r.target, []string{id.Origin})
	if len(collections) == 0 {
		return "", err
	}
	return collections[0], err
}

// parked returns the parked events of the row's document.
func (r *rowReader) parked(ctx context.Context, id RowID) (entries []Parked, err error) {
	key, err := bsonjson.AppendKey(nil, id.Document)
	if err != nil {
		return nil, err
	}
	for p, err := range ReadParked(ctx, r.stream.name, r.stream.sink) {
		if err != nil {
			return nil, err
		}
		if p.Target == r.target.Name && p.Event.Key == string(key) && (!hasOrigins(r.target) || r.target.Origins.Of(p.Event.Match) == id.Origin) {
			entries = append(entries, p)
		}
	}
	return entries, nil
}

// explainRows returns the differences in the first of a table's different rows. It leaves out a row whose id does not lead
// to its document, and one that has changed since the verify.
func (s *stream) explainRows(ctx context.Context, found Findings) (rows []RowFinding, err error) {
	verifier, ok := s.sink.(RowVerifier)
	if !ok {
		return nil, nil
	}
	reader := &rowReader{stream: s, sink: verifier, target: s.targets.Find(found.Target)}
	for _, text := range found.Different.First[:min(len(found.Different.First), maxExplainedRows)] {
		id, err := verifier.IdentifyRow(found.Target, "", text)
		if err != nil || id.Text != text {
			continue
		}
		reading, err := reader.read(ctx, id)
		if err != nil {
			return rows, fmt.Errorf("stream %s: read the values that differ: %w", s.name, err)
		}
		if f := reading.finding(found.Target, id, RowDifferent); len(f.Differences) > 0 {
			rows = append(rows, f)
		}
	}
	return rows, nil
}
