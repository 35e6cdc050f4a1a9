package ledger

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file remembers what a transaction has parked and retried, for the stream's counts.

const numbersStillParked = `select number from tidemark.parked where stream = $1 and number = any($2)`

// ParkReport returns what the transaction has parked and retried so far.
func (tx *Tx) ParkReport() pipeline.ParkReport { return tx.report }

// ReportParked adds an event to the report, until a savepoint around this call is rolled back. Park calls it. So does a
// writer for a bad event that gets no entry, because a later bad event of its document has one.
func (tx *Tx) ReportParked(target string, e *pipeline.Event) {
	before := len(tx.report.Parked)
	tx.Session.OnRollback(func() { tx.report.Parked = tx.report.Parked[:before] })
	tx.report.Add(target, e)
}

// ReportRetried is called after a retry of the entries, and adds those that are gone to the report.
func (tx *Tx) ReportRetried(ctx context.Context, entries []*pipeline.Parked) error {
	var numbers []int64
	for _, entry := range entries {
		numbers = append(numbers, entry.Number)
	}
	if len(numbers) == 0 {
		return nil
	}
	rows, err := tx.query(ctx, "retry parked events", numbersStillParked, wire.Bigints(numbers))
	remaining := map[int64]bool{}
	for _, row := range rows {
		remaining[wire.Int(row[0])] = true
	}
	tx.report.Retried = append(tx.report.Retried, slices.DeleteFunc(numbers, func(n int64) bool { return remaining[n] })...)
	return err
}
