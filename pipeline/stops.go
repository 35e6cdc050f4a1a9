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

// stopFault returns the fault for verdicts that have one reason.
func (s *stream) stopFault(stops []reconcile.Verdict) *recovery.Fault {
	which := s.targets.where(func(t *target) bool {
		return slices.ContainsFunc(stops, func(v reconcile.Verdict) bool { return v.Target == t.name })
	})
	fault := &recovery.Fault{Cause: causeOf(stops[0].Reason), Err: errors.New(reasons(stops))}
	switch stops[0].Reason {
	case reconcile.OtherDatabase:
		fault.Remedy = "If this is another pipeline, give it a name and tables or topics of its own. If the data has moved, stop the " +
			"stream's processes and run " + s.rebuildCommand(nil) + " with this configuration, which replaces the rows that came from the old database"
	case reconcile.Lacking:
		fault.Remedy = "Nothing was changed, because this command would move the stream past changes that it cannot apply. " +
			"Use the stream's own configuration, or first run the stream with this one"
	case reconcile.Outdated:
		fault.Err = fmt.Errorf("this process is outdated: its mapping or version of %s has been replaced by a newer one", which)
		fault.Remedy = "Run the newer one in its place. To go back to this one, run " + s.rebuildCommand(which) + " with it"
	case reconcile.Superseded:
		fault.Err = fmt.Errorf("this process is outdated: %w", fault.Err)
		fault.Remedy = "Run the newer one in its place. To go back to this one, start it again"
	case reconcile.Damaged:
		fault.Remedy = "Run " + s.rebuildCommand(which) + " to fill it again from the source"
	default:
		fault.Remedy = "Run " + s.rebuildCommand(which) + ", or set recovery.on_mapping_change to rebuild"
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
