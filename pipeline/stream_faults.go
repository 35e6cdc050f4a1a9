package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file gives errors their causes, and words the faults and the advice of a stream that cannot run.

// sinkFault gives a cause to an error that has none. Errors of the source get theirs from sourceFault first.
func sinkFault(err error) *recovery.Fault {
	if _, busy := errors.AsType[*dedup.BusyError](err); busy {
		return recovery.Classify(err, recovery.Busy)
	}
	return recovery.Classify(err, recovery.SinkFailed)
}

// sourceFault gives a cause to an error of the source, unless that is ErrReopen.
func sourceFault(err error) error {
	if errors.Is(err, ErrReopen) {
		return ErrReopen
	}
	return recovery.Classify(err, recovery.SourceFailed)
}

// faultWithCause returns the fault in err's chain if it has one of the causes, and otherwise nil.
func faultWithCause(err error, causes ...recovery.Cause) *recovery.Fault {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && slices.Contains(causes, fault.Cause) {
		return fault
	}
	return nil
}

// finalError returns the error with which a fault ends a run.
func finalError(fault *recovery.Fault) error {
	if recovery.Decide(fault, recovery.Policy{}) == recovery.Halt {
		return fmt.Errorf("%w: %w", ErrHalted, fault)
	}
	return fault
}

var errOutdated = errors.New("this process is outdated")

// refusalError is the Err of a fault that concerns only this process. It is not stored as the stream's halt.
type refusalError struct{ error }

func (e refusalError) Unwrap() error { return e.error }

func refuse(fault *recovery.Fault) *recovery.Fault {
	return &recovery.Fault{Cause: fault.Cause, Err: refusalError{fault.Err}, Remedy: fault.Remedy}
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[refusalError](err)
	return refused
}

func checkpointLostFault(partitioned bool) *recovery.Fault {
	const rebuild, seek = "make the sink match the source with `tidemark rebuild`", "choose where to resume with `tidemark checkpoint set --time T`"
	remedy := "Restore it; or " + rebuild + "; or " + seek
	if partitioned { // a rebuild gives a partition no new checkpoint
		remedy = "Restore it; or " + seek + ", and then " + rebuild
	}
	return &recovery.Fault{Cause: recovery.UnreadableLedger, Err: errors.New("the stream's checkpoint has gone from the sink"), Remedy: remedy}
}

func causeOf(reason reconcile.Reason) recovery.Cause {
	causes := map[reconcile.Reason]recovery.Cause{
		reconcile.OtherDatabase: recovery.SourceChanged,
		reconcile.MissingTarget: recovery.Misconfigured,
		reconcile.Damaged:       recovery.DestinationChanged,
	}
	return cmp.Or(causes[reason], recovery.MappingChanged)
}

// stopFault returns the fault for a decision that keeps the process from writing.
func (s *stream) stopFault(decision reconcile.Decision) *recovery.Fault {
	stops := decision.Stops()
	stopped, toRebuild := s.targets.In(stops), s.targetsToRebuild(decision)
	rebuild, caution := s.rebuildCommand(toRebuild), ""
	if slices.ContainsFunc(toRebuild, func(t *plan.Target) bool { return t.Refill == plan.RefillCompare }) {
		caution = ". The rebuild empties any column or child table that this configuration no longer maps"
	}
	fault := &recovery.Fault{Cause: causeOf(stops[0].Reason), Err: errors.New(reasons(stops))}
	switch stops[0].Reason {
	case reconcile.OtherDatabase:
		fault.Remedy = "If this is another pipeline, give it a name and tables or topics of its own. If the data has moved, stop the " +
			"stream's processes and run " + s.rebuildCommand(nil) + " with this configuration, which replaces the rows that came from the old database"
	case reconcile.MissingTarget:
		fault.Remedy = "Nothing was changed, because this command would move the stream past changes that it cannot apply. " +
			"Use the stream's own configuration, or first run the stream with this one. " +
			"If that run halts too, put back what is missing for this command, and remove it afterwards"
	case reconcile.Outdated:
		fault.Err = fmt.Errorf("%w: its mapping or version of %s has been replaced by a newer one", errOutdated, stopped)
		fault.Remedy = "Run the newer one in its place. To go back to this one, run " + rebuild + " with it" + caution
	case reconcile.Superseded:
		fault.Err = fmt.Errorf("%w: %w", errOutdated, fault.Err)
		fault.Remedy = "Run the newer one in its place. To go back to this one, start it again"
	case reconcile.Damaged:
		fault.Remedy = "Run " + rebuild + " to fill it again from the source"
	default:
		fault.Remedy = "Run " + rebuild + ", or set recovery.on_mapping_change to rebuild" + caution
	}
	if err := s.checkRebuild(stopped); err != nil && stops[0].Reason == reconcile.Remapped {
		fault.Remedy = "It cannot be rebuilt, because " + err.Error()
	}
	if stops[0].Action == reconcile.Refuse {
		return refuse(fault)
	}
	return fault
}

// targetsToRebuild returns the targets that an advised rebuild must cover, since it stores nothing while another target halts it.
func (s *stream) targetsToRebuild(decision reconcile.Decision) plan.Targets {
	return s.targets.In(slices.DeleteFunc(slices.Clone(decision.Verdicts), func(v reconcile.Verdict) bool {
		return v.Action != reconcile.Halt && !v.Requested
	}))
}

// maxReasons bounds a message about many targets.
const maxReasons = 5

func reasons(verdicts []reconcile.Verdict) string {
	var all []string
	for _, v := range verdicts[:min(len(verdicts), maxReasons)] {
		all = append(all, v.Why)
	}
	if more := len(verdicts) - len(all); more > 0 {
		all = append(all, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(all, "; ")
}

// describeDifference returns a warning that a process's configuration differs from the ledger, or "" if it does not.
func describeDifference(decision reconcile.Decision) string {
	verdicts := decision.Verdicts
	if len(verdicts) == 0 {
		return ""
	}
	if verdicts[0].Reason == reconcile.OtherDatabase {
		verdicts = verdicts[:1]
	}
	return "This configuration differs from the one that the stream last ran with: " + reasons(verdicts) + "."
}
