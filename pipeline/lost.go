package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file is about a stream whose checkpoint has gone from its sink. It must not start as a new one, which would
// leave changes out and keep what was deleted meanwhile.

// lostLedger reports whether the report was made by a stream that had a checkpoint, which the record lacks.
func (r report) lostLedger(record Record) bool {
	return len(record.Ledger) == 0 && (r.HadCheckpoint || (r.State == StateHalted && r.Cause == recovery.UnreadableLedger))
}

func ledgerGoneFault() *recovery.Fault {
	return &recovery.Fault{Cause: recovery.UnreadableLedger, Err: errors.New("the stream's checkpoint has gone from the sink"),
		Remedy: "Restore it; or make the sink right again from the source with `tidemark rebuild`; " +
			"or choose where to go on with `tidemark checkpoint set --time T`"}
}

// ledgerGoneFault is the fault for this stream. A rebuild gives no checkpoint to a log's partition.
func (s *stream) ledgerGoneFault() *recovery.Fault {
	fault := ledgerGoneFault()
	if s.targets.replay() {
		fault.Remedy = "Restore it; or choose where to go on with `tidemark checkpoint set --time T`, " +
			"and then make the sink right again with `tidemark rebuild`"
	}
	return fault
}

// ledgerGone halts a stream whose checkpoint has vanished, if a second reading agrees.
func (t *term) ledgerGone(ctx context.Context) error {
	if again, err := t.read(ctx); err != nil || len(again.Ledger) > 0 {
		return cmp.Or(err, errors.New("one reading of the ledger found nothing"))
	}
	return t.ledgerGoneFault()
}

// replaceLostLedger gives a stream that has lost its checkpoint a new one at the present, with a rebuild of every
// target and a gap. It does nothing to any other stream.
func (s *stream) replaceLostLedger(ctx context.Context) error {
	record, err := readRecord(ctx, s.name, s.sink)
	last, unreadable := decodeReport(record.Report)
	if err != nil || unreadable != nil || !last.lostLedger(record) {
		return nil //nolint:nilerr // the rebuild itself retries or reports what keeps the ledger from being read
	}
	if _, err := s.readUnheld(ctx); err != nil {
		return err
	}
	now, err := s.documents.Now(ctx)
	if err != nil {
		return sourceFault(err)
	}
	p := planOf(nil)
	for _, t := range s.targets {
		p.rebuild(t, true)
	}
	gap := &checkpoint.Gap{Cause: string(recovery.UnreadableLedger), To: now.Time, By: byOperator, At: time.Now().UTC(), Effect: fmt.Sprintf(
		"The checkpoint had gone from the sink. The stream goes on from %s, and rebuilds %s from the source.", now.Time.Wall().Format(time.RFC3339), s.targets)}
	return s.overwrite(ctx, nil, checkpoint.NewLedger(now, 1).Replan(p.encode()), gap, last)
}
