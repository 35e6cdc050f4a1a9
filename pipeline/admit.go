package pipeline

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// admitEvery is how often a standby compares itself with the ledger.
const admitEvery = 3 * time.Second

// admit refuses a process that must leave the stream alone. It comes before the bid for the lease, since even
// that replaces the stream's report. The holder decides again once it has fenced the others.
func (s *stream) admit(ctx context.Context) error {
	record, err := s.read(ctx)
	if err != nil {
		return err
	}
	held := record.Owner != ""
	last, _ := decodeReport(record.Report) // one that cannot be read says nothing, and the holder replaces it
	s.foundHalt, s.lostLedger = haltIn(record, last), last.lostLedger(record)
	if s.lostLedger {
		s.hadCheckpoint.Store(true) // its own report must say so too, if the lease runs out before its bid
	}
	if s.lostLedger && !held {
		fault := s.ledgerGoneFault()
		fault.Err = refusalError{fault.Err}
		return fault
	}
	own := s.request
	if held {
		own = nil // not even a rebuild takes a stream to another database while that is running
	}
	decision := s.compareWith(record, own, true)
	stops := decision.Stops()
	if len(stops) > 0 && (stops[0].Reason == reconcile.OtherDatabase || (stops[0].Action == reconcile.Refuse && !held)) {
		return s.stopFault(decision)
	}
	s.admitted = time.Now()
	if !held || s.request != nil || len(record.Ledger) == 0 {
		return nil
	}
	if difference := describeDifference(decision); difference != s.difference {
		s.difference = difference
		if difference != "" {
			s.log.Warn("standing by with another configuration than the holder's, whose targets are the ones that are filled", "difference", difference)
		}
	}
	return s.checkStandbySource(ctx, record)
}

// admitIsDue reports whether a process that is standing by must look at the ledger before its next bid. One that
// may be refused once it has the lease looks every time, so that it knows of a halt which its bid would replace.
func (s *stream) admitIsDue() bool {
	return time.Since(s.admitted) >= admitEvery || (s.stoodBy && (!s.sawLedger || s.request != nil || s.difference != ""))
}

// checkStandbySource refuses a standby whose source is another deployment than the holder's, so that it never counts
// as ready. Any other fault of the source is left for when it takes over.
func (s *stream) checkStandbySource(ctx context.Context, record Record) error {
	resolver, ok := s.feed.(Resolver)
	if !ok || s.sourceChecked {
		return nil
	}
	if cluster, _ := resolver.Origin(record.Ledger.Mark()); cluster == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	fault := s.inspectSource(ctx, record.Ledger.Mark())
	s.sourceChecked = fault == nil || recovery.Decide(fault, s.Policy) != recovery.Retry // after an outage it asks again
	if fault == nil || fault.Cause != recovery.SourceChanged {
		return nil
	}
	return &recovery.Fault{Cause: fault.Cause, Err: refusalError{fault.Err}, Remedy: fault.Remedy}
}
