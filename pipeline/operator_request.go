package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Rebuild makes the named targets, or all of them, match the source again while changes keep arriving. It also
// switches them to this process's mappings and versions, and takes the stream past a halt that a rebuild repairs, such
// as lost history. It returns advice about what an operator could now remove from the sink, and about what an
// event log lacks.
//
// The stream's holder does the work. If there is none, the caller becomes the holder and applies changes as Run
// would, so pass the same options as to Run. A rebuild that has begun survives its caller and any crash, and another
// call for the same targets waits for it. All this also applies to Verify, Repair, RetryParked and DropParked.
func Rebuild(ctx context.Context, name string, source Source, sink Sink, names []string, options ...Option) (advice []string, err error) {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	advice, err = r.rebuild(ctx, names)
	if err != nil {
		return advice, err
	}
	s := r.wholeStream()
	if err := s.refreshViews(ctx, s.targets, recovery.SinkRefused); err != nil { // no holder may be left to do it
		s.log.Warn("the rebuild is done, but a full view is out of date", "runbook", err.Error())
	}
	if err := s.buildIndexes(ctx, names); err != nil {
		s.log.Warn("the rebuild is done, but an index is missing", "runbook", err.Error())
	}
	return advice, nil
}

func (r *streamRunner) rebuild(ctx context.Context, names []string) (advice []string, err error) {
	s := r.stream
	if s.partitioned {
		return nil, notRebuilt(s.name, errors.New("a target is rebuilt from all of its partitions together: name the whole source"))
	}
	chosen, err := s.targets.Choose(names)
	if err == nil {
		err = s.checkRebuild(chosen)
	}
	if err != nil {
		return nil, notRebuilt(s.name, err)
	}
	chosen, err = s.chooseFromSource(ctx, chosen)
	if err != nil {
		return nil, err
	}
	if err := checkRemoval(ctx, s, chosen); err != nil {
		return nil, err
	}
	if len(chosen) == len(s.targets) && len(s.settings.Origins) == 0 {
		if err := replaceLostCheckpoint(ctx, s); err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.name, err)
		}
	}
	request := plan.NewRequest(plan.KindRebuild, chosen).Limit(s.settings.Origins)
	err = r.runRequest(ctx, request)
	if err == nil {
		_, err = s.failureOfRequest(ctx, request)
	}
	if err == nil {
		err = checkDeletesPublished(ctx, s, chosen)
	}
	if err == nil {
		advice, err = s.noticesAfterRebuild(ctx, chosen)
	}
	var related []string
	if err == nil {
		related, err = s.describeRelatedRepairs(ctx, request)
	}
	return slices.Concat(distinct(s.history.advice), advice, related, notRebuiltNotices(chosen, len(names) > 0)), err
}

func notRebuilt(name string, err error) error {
	return fmt.Errorf("stream %s: %w", name, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "Nothing was rebuilt"})
}

// checkRemoval rejects a repair or a rebuild that would remove another stream's rows. It does so before the request
// is posted, because the holder would halt for it.
func checkRemoval(ctx context.Context, s *stream, chosen plan.Targets) error {
	if _, ok := s.sink.(Reserver); !ok {
		return nil
	}
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil || record.Owner == "" {
		return nil //nolint:nilerr // this process will become the holder, or will report why it cannot
	}
	if len(s.compare(record).Verdicts) > 0 {
		return nil // the holder does not carry out a request from a different configuration
	}
	if err := s.reserve(ctx, record.Ledger, Reservation{DryRun: true, Sweeping: chosen.Names()}); reservedByAnother(err) {
		return fmt.Errorf("stream %s: nothing was changed: %w", s.name, finalError(sinkFault(err)))
	}
	return nil
}

// replaceLostCheckpoint gives a stream that has lost its checkpoint a new one at the present time, together with a
// rebuild of every target and a gap. It does nothing to any other stream.
func replaceLostCheckpoint(ctx context.Context, s *stream) error {
	record, err := readRecord(ctx, s.name, s.sink)
	last, decodeErr := health.Decode(record.Report)
	if err != nil || decodeErr != nil || !last.CheckpointLost(record.Ledger) {
		return nil //nolint:nilerr // the rebuild itself retries or reports an error in reading the ledger
	}
	if _, err := readWhenFree(ctx, s); err != nil {
		return err
	}
	now, err := s.copier.Now(ctx)
	if err != nil {
		return sourceFault(err)
	}
	p := plan.Of(nil)
	for _, t := range s.targets {
		p.Rebuild(t, true)
	}
	gap := &checkpoint.Gap{
		Cause: string(recovery.UnreadableLedger), To: now.Time, By: byOperator, At: time.Now().UTC(),
		Effect: "The checkpoint had gone from the sink. " + describeRebuild(now.Time, s.targets),
	}
	return overwriteLedger(ctx, s, nil, checkpoint.NewLedger(now, 1).Replan(p.Encode()), gap, last)
}

// checkDeletesPublished returns an error if a rebuild could not publish the deletes that a log lacked.
func checkDeletesPublished(ctx context.Context, s *stream, rebuilt plan.Targets) error {
	verifier, ok := s.sink.(Verifier)
	if !ok {
		return nil
	}
	for _, t := range rebuilt.Where(func(t *plan.Target) bool { return t.Refill == plan.RefillPublish && !t.NoCopy }) {
		found, _, err := verifier.Findings(ctx, s.name, Walk{Target: t.Name, Mode: WalkRepair, Rebuild: true})
		if err != nil {
			return fmt.Errorf("stream %s: the documents of %s were published again, but not the deletes: %w", s.name, t.Name, err)
		}
		for _, limit := range found.Limits {
			s.log.Warn(limit, "target", t.Name)
		}
	}
	return nil
}

// Verification is the result of Verify or Repair.
type Verification struct {
	// Findings has an entry for each target that was compared.
	Findings []Findings
	// Unverified names the targets that cannot be compared with the source, such as projectors other than folds,
	// and all targets but views that are filled from a log.
	Unverified []string
	// Rows has the values that differ in the first twenty different rows of each table. Only Verify sets it, and only with
	// OnlyTargets.
	Rows []RowFinding
}

// Verify compares the sink's targets with the source. Each chunk of documents is compared at its own position in the
// stream, so neither lag nor concurrent writes affect the result. A view is compared with its query. If that fails on the
// data, Verify returns an error together with the findings about the other targets.
func Verify(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Verification, error) {
	return compareTargets(ctx, plan.KindVerify, name, source, sink, options)
}

// Repair is like Verify, and also fixes the missing, extra and different rows that it finds.
func Repair(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Verification, error) {
	return compareTargets(ctx, plan.KindRepair, name, source, sink, options)
}

func compareTargets(ctx context.Context, kind plan.Kind, name string, source Source, sink Sink, options []Option) (v Verification, err error) {
	s, err := streamToCompare(ctx, name, source, sink, options)
	if err != nil {
		return v, err
	}
	named, err := s.namedTargets()
	if err != nil {
		return v, notCompared(name, err)
	}
	isNamed := func(t *plan.Target) bool { return named.Find(t.Name) != nil }
	name, v.Unverified = s.name, s.otherTargets.Where(isNamed).Names()
	verifier, isVerifier := sink.(Verifier)
	canCompare := isVerifier && s.copier != nil && !s.replays
	var chosen plan.Targets
	for _, t := range s.targets.Where(isNamed) {
		replays, err := s.canReplay(ctx, t)
		if err != nil {
			return v, fmt.Errorf("stream %s: %w", name, err)
		}
		comparesDocuments := canCompare && (replays || t.Refill == plan.RefillCompare || (t.Refill == plan.RefillPublish && !t.NoCopy))
		if comparesDocuments || (t.IsView() && isVerifier && s.feed != nil) {
			chosen = append(chosen, t)
		} else {
			v.Unverified = append(v.Unverified, t.Name)
		}
	}
	slices.Sort(v.Unverified)
	if len(chosen) == 0 {
		return v, nil
	}
	if err := s.checkHasRun(ctx); err != nil {
		return v, err
	}
	chosen, err = s.chooseFromSource(ctx, chosen)
	if err != nil {
		return v, err
	}
	if kind == plan.KindRepair {
		if err := checkRemoval(ctx, s, chosen); err != nil {
			return v, err
		}
	}
	r, request := &streamRunner{stream: s}, plan.NewRequest(kind, chosen).Limit(s.settings.Origins)
	if err := r.runRequest(ctx, request); err != nil {
		return v, err
	}
	failed, failure := s.failureOfRequest(ctx, request)
	for _, t := range chosen.Where(func(t *plan.Target) bool { return !slices.Contains(failed, t.Name) }) {
		found, ended, err := verifier.Findings(ctx, name, Walk{ID: request.ID, Target: t.Name, Mode: WalkMode(kind)})
		if err == nil && !ended {
			err = errInterrupted(kind, t.Name)
		}
		if err == nil {
			err = s.noteDeletedEvents(ctx, kind, &found)
		}
		if err != nil {
			return v, fmt.Errorf("stream %s: %w", name, err)
		}
		v.Findings = append(v.Findings, found)
		if kind == plan.KindVerify && len(s.settings.Targets) > 0 {
			rows, err := s.explainRows(ctx, found)
			v.Rows, failure = append(v.Rows, rows...), errors.Join(failure, err)
		}
	}
	return v, failure
}

// namedTargets returns the targets of OnlyTargets with their histories, or all. It includes those of other partitions.
func (s *stream) namedTargets() (plan.Targets, error) {
	all := slices.Concat(s.targets, s.otherTargets)
	slices.SortFunc(all, func(a, b *plan.Target) int { return cmp.Compare(a.Name, b.Name) })
	return all.Choose(s.settings.Targets)
}

func (s *stream) checkHasRun(ctx context.Context) error {
	record, err := s.read(ctx)
	if err != nil || (len(record.Ledger) == 0 && record.Owner == "") {
		return fmt.Errorf("stream %s: %w", s.name, cmp.Or(err, errors.New("it has not run yet, so there is nothing to compare; run it first")))
	}
	return nil
}

func errInterrupted(kind plan.Kind, target string) error {
	return fmt.Errorf("the %s of %s was interrupted by a rebuild or a change of configuration; run it again", kind, target)
}

// streamToCompare returns the stream that carries out a Verify or a Repair. A log has no documents to compare with, so of a
// Splitter's targets only the views can be verified, and any one partition's stream can do that.
func streamToCompare(ctx context.Context, name string, source Source, sink Sink, options []Option) (*stream, error) {
	splitter, partitioned := source.(Splitter)
	if !partitioned {
		return newStream(name, source, sink, options)
	}
	g, err := newPartitionGroup(name, splitter, sink, options)
	if err != nil {
		return nil, err
	}
	if len(g.whole.views) == 0 {
		return g.whole, nil
	}
	partitions, err := g.list(ctx)
	if err != nil || len(partitions) == 0 {
		return g.whole, err
	}
	return g.newStream(partitions[0])
}

// ReadParked yields the entries of a stream's dead letter queue in order, and stops after an error. It needs no
// running process.
func ReadParked(ctx context.Context, name string, sink Sink) iter.Seq2[Parked, error] {
	return func(yield func(Parked, error) bool) {
		parker, more := sink.(Parker)
		for after := int64(0); more; {
			page, err := parker.Parked(ctx, name, after)
			if err != nil {
				yield(Parked{}, fmt.Errorf("stream %s: read the parked events: %w", name, err))
				return
			}
			for _, p := range page {
				after = p.Number
				if !yield(p, nil) {
					return
				}
			}
			more = len(page) > 0
		}
	}
}

// RetryParked applies the parked events with these numbers, or all of them, at the stream's present position.
// Events that are still bad stay parked.
func RetryParked(ctx context.Context, name string, source Source, sink Sink, numbers []int64, options ...Option) error {
	return unpark(ctx, plan.KindRetry, name, source, sink, numbers, options)
}

// DropParked discards the parked events with these numbers, or all that are parked now, and records the gap. The
// source may be nil, and the sink then needs no projectors.
func DropParked(ctx context.Context, name string, source Source, sink Sink, numbers []int64, options ...Option) error {
	return unpark(ctx, plan.KindDrop, name, source, sink, numbers, options)
}

func unpark(ctx context.Context, kind plan.Kind, name string, source Source, sink Sink, numbers []int64, options []Option) error {
	open := newStream
	if kind == plan.KindDrop {
		open = newOperatorStream
	}
	s, err := open(name, source, sink, options)
	if err != nil {
		return err
	}
	request := plan.NewRequest(kind, nil)
	request.Entries.Numbers = numbers
	var count int
	var last Parked
	unknown := slices.Clone(numbers)
	for p, err := range ReadParked(ctx, name, sink) {
		if err != nil {
			return err
		}
		if request.Entries.Has(p.Number) {
			count, last = count+1, p
			unknown = slices.DeleteFunc(unknown, func(n int64) bool { return n == p.Number })
		}
	}
	switch {
	case len(unknown) > 0:
		return fmt.Errorf("stream %s has no parked event with the number %d", name, unknown[0])
	case count == 0:
		return nil
	case s.copier == nil && !s.hasOnlyLedger():
		return fmt.Errorf("stream %s: its source cannot read a document again", name)
	case kind == plan.KindDrop:
		request.Entries.Through = last.Number
		request.Effect = fmt.Sprintf("Parked events were dropped: %d, the last being %s. Their changes never take effect.", count, &last.Event)
	}
	if s.hasOnlyLedger() {
		return dropWithoutSource(ctx, s, request)
	}
	r := &streamRunner{stream: s}
	return r.runRequest(ctx, request)
}
