package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file words the decisions that keep a process from writing.

var errOutdated = errors.New("this process is outdated")

// refusalError is the Err of a fault that is only this process's. It is not stored as the stream's halt.
type refusalError struct{ error }

func (e refusalError) Unwrap() error { return e.error }

func isRefusal(err error) bool {
	_, refused := errors.AsType[refusalError](err)
	return refused
}

// endingFor returns the error with which a run ends for a fault.
func endingFor(fault *recovery.Fault) error {
	if recovery.Decide(fault, recovery.Policy{}) == recovery.Halt {
		return fmt.Errorf("%w: %w", ErrHalted, fault)
	}
	return fault
}

func causeOf(reason reconcile.Reason) recovery.Cause {
	switch reason {
	case reconcile.OtherDatabase:
		return recovery.SourceChanged
	case reconcile.Lacking:
		return recovery.Misconfigured
	case reconcile.Damaged:
		return recovery.DestinationChanged
	default:
		return recovery.MappingChanged
	}
}

// targetsIn returns the targets that the verdicts are about.
func (s *stream) targetsIn(verdicts []reconcile.Verdict) targets {
	named := map[string]bool{}
	for _, v := range verdicts {
		named[v.Target] = true
	}
	return s.targets.where(func(t *target) bool { return named[t.name] })
}

// stopFault returns the fault for a decision that stops the process.
func (s *stream) stopFault(decision reconcile.Decision) *recovery.Fault {
	stops := decision.Stops()
	which := s.targetsIn(stops)
	// A rebuild stores nothing while another target halts it, so the advised one must cover them all.
	rebuilt := s.targetsIn(slices.DeleteFunc(slices.Clone(decision.Verdicts), func(v reconcile.Verdict) bool {
		return v.Action != reconcile.Halt && !v.Overruled
	}))
	rebuild, unmapped := s.rebuildCommand(rebuilt), ""
	if slices.ContainsFunc(rebuilt, func(t *target) bool { return t.refill == RefillCompare }) {
		unmapped = ". The rebuild empties any column or child table that this configuration no longer maps"
	}
	fault := &recovery.Fault{Cause: causeOf(stops[0].Reason), Err: errors.New(reasons(stops))}
	switch stops[0].Reason {
	case reconcile.OtherDatabase:
		fault.Remedy = "If this is another pipeline, give it a name and tables or topics of its own. If the data has moved, stop the " +
			"stream's processes and run " + s.rebuildCommand(nil) + " with this configuration, which replaces the rows that came from the old database"
	case reconcile.Lacking:
		fault.Remedy = "Nothing was changed, because this command would move the stream past changes that it cannot apply. " +
			"Use the stream's own configuration, or first run the stream with this one. " +
			"If that run halts too, put back what is missing for this command, and take it out afterwards"
	case reconcile.Outdated:
		fault.Err = fmt.Errorf("%w: its mapping or version of %s has been replaced by a newer one", errOutdated, which)
		fault.Remedy = "Run the newer one in its place. To go back to this one, run " + rebuild + " with it" + unmapped
	case reconcile.Superseded:
		fault.Err = fmt.Errorf("%w: %w", errOutdated, fault.Err)
		fault.Remedy = "Run the newer one in its place. To go back to this one, start it again"
	case reconcile.Damaged:
		fault.Remedy = "Run " + rebuild + " to fill it again from the source"
	default:
		fault.Remedy = "Run " + rebuild + ", or set recovery.on_mapping_change to rebuild" + unmapped
	}
	if err := s.canRebuild(which); err != nil && stops[0].Reason == reconcile.Remapped {
		fault.Remedy = "It cannot be rebuilt, because " + err.Error()
	}
	if stops[0].Action == reconcile.Refuse {
		fault.Err = refusalError{fault.Err}
	}
	return fault
}

// shownReasons bounds a message about many targets.
const shownReasons = 5

func reasons(verdicts []reconcile.Verdict) string {
	var all []string
	for _, v := range verdicts[:min(len(verdicts), shownReasons)] {
		all = append(all, v.Why)
	}
	if more := len(verdicts) - len(all); more > 0 {
		all = append(all, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(all, "; ")
}

// describeDifference returns a warning that a process would not fill the sink as its ledger says, or "".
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
