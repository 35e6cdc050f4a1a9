package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Run works through these layers. Each calls only those below it, and the files of a layer share a prefix.
//
//	run.go       streamRunner  stands by until it can take the lease; partition.go runs one for each partition
//	holder.go    leaseHolder   renews the lease and runs sessions; after a fault it starts again from the ledger
//	session.go   session       reads one cursor, and queues its spans in the lanes
//	walk.go      walker        queues the chunks of copies, verifies and rebuilds between those spans
//	apply.go     applier       claims a lane (CLAIMED, APPLIED or BUSY), projects and commits: the mark moves here
//	stream.go    stream        has the source, the sink, the targets and the settings
//
// The files operator_*.go have the other public functions. Decisions that need no I/O are in internal/.

const (
	standbyPoll = 250 * time.Millisecond // how soon a standby notices a released lease
	admitEvery  = 3 * time.Second        // how often a standby compares its configuration with the ledger
	// yieldFor is how long a holder that has released the lease for another process waits before it tries to take it
	// again. It spans many of that process's polls.
	yieldFor = 2 * time.Second
)

// ErrHalted is wrapped by the error of a stream that cannot continue until an operator decides what to do. That
// error also wraps a *recovery.Fault, which has the cause.
var ErrHalted = errors.New("halted")

// Run applies the source's changes to the sink until ctx ends, and then returns nil. The name identifies the stream's
// ledger in the sink. While another process runs the same stream, Run stands by to take over.
//
// Faults are retried for ever. Run returns an error only if the stream halts (see ErrHalted), if its first start
// fails because of a wrong address, password or setting, or if ctx ends before a Once run has finished. A Once run
// ends by refreshing the full views and building the missing indexes. It also fails if a view cannot be computed, the
// sink refuses an index, or its copy is blocked (see recovery.ErrCopyBlocked).
//
// With a Splitter, the processes share its partitions. A partition that halts does not stop the others, and Run
// returns when none of this process's partitions is still running. Until then, a halted one behaves as with Stay.
//
// While the stream is paused, Run waits. A Once run fails with ErrPaused instead.
func Run(ctx context.Context, name string, source Source, sink Sink, options ...Option) error {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return err
	}
	if single, ok := r.(*streamRunner); ok && !single.stream.settings.Once {
		single.onHalt = single.stream.settings.OnHalt
	}
	if err := r.run(ctx); err != nil || !r.wholeStream().settings.Once {
		return err
	}
	s := r.wholeStream()
	if err := finishViews(ctx, r); err != nil {
		return errors.Join(err, s.buildIndexes(ctx, s.targets.WithoutViews().Names()))
	}
	return s.buildIndexes(ctx, nil)
}

// runner carries out the public functions that accept any source. It is a streamRunner, or for a Splitter a
// partitionGroup.
type runner interface {
	// wholeStream returns the stream that has all the targets and the settings.
	wholeStream() *stream
	// ranStreams returns the streams that have a ledger, and that run or wait has worked on.
	ranStreams() []*stream
	run(ctx context.Context) error
	wait(ctx context.Context) error
	status(ctx context.Context) (Status, error)
	rebuild(ctx context.Context, names []string) (advice []string, err error)
	// check examines the ledgers and the source, and reports whether the sink answers at all.
	check(ctx context.Context, c *Checkup) (sinkAnswers bool, err error)
}

func newRunner(name string, source Source, sink Sink, options []Option) (runner, error) {
	if splitter, ok := source.(Splitter); ok {
		return newPartitionGroup(name, splitter, sink, options)
	}
	s, err := newStream(name, source, sink, options)
	return &streamRunner{stream: s}, err
}

// streamRunner runs one stream in this process, first as a standby and then as the holder of its lease.
type streamRunner struct {
	stream *stream

	admitted      time.Time    // when admit last allowed this process to ask for the lease
	difference    string       // how its configuration then differed from the holder's
	earlierHalt   *earlierHalt // the halt that admit last found, if any
	sourceChecked bool         // its source has been compared with the checkpoint
	viewsChecked  bool         // the sink has been asked about its new and changed views
	blockedSince  time.Time    // since when a waiting request has seen that the holder's copy is blocked, or zero
	holderState   State        // the holder's state, as a waiting request last saw it

	// onHalt is set if the runner follows the ledger after a halt, instead of returning. See run_waiting.go.
	onHalt     func(halt error)
	haltStored bool   // the last halt was also stored as the stream's report
	resumed    string // the last Resume that made this process try again
}

func (r *streamRunner) wholeStream() *stream { return r.stream }

func (r *streamRunner) ranStreams() []*stream { return []*stream{r.stream} }

// run runs the stream until ctx ends, a Once run or a request is done, or it halts and the runner does not stay.
func (r *streamRunner) run(ctx context.Context) error {
	s := r.stream
	s.attachHooks(ctx, r.status)
	for {
		err := r.holdLoop(ctx)
		if r.onHalt == nil || !errors.Is(err, ErrHalted) {
			s.notifyEnded(ctx, err)
			return err
		}
		retry, halt := r.followHalt(ctx, err)
		if !retry {
			s.notifyEnded(ctx, halt)
			return nil
		}
	}
}

// holdLoop holds the lease whenever it can, and waits while the stream is paused.
func (r *streamRunner) holdLoop(ctx context.Context) error {
	s, err := r.stream, dedup.ErrDeposed
	r.admitted, r.haltStored = time.Time{}, false
	for errors.Is(err, dedup.ErrDeposed) && ctx.Err() == nil {
		var lease Lease
		lease, err = r.acquireLoop(ctx)
		if err == nil {
			err = holdLease(ctx, s, lease, r.earlierHalt)
			r.earlierHalt, r.haltStored = nil, errors.Is(err, ErrHalted) && !isRefusal(err)
		}
		if errors.Is(err, ErrPaused) && s.request == nil && !s.settings.Once {
			err, r.admitted = cmp.Or(r.waitWhilePaused(ctx), dedup.ErrDeposed), time.Time{}
		}
		if errors.Is(err, errYielded) {
			err = cmp.Or(sleep.For(ctx, yieldFor), dedup.ErrDeposed)
		}
	}
	return r.describeEnd(ctx, err)
}

// acquireLoop stands by until it has the lease.
func (r *streamRunner) acquireLoop(ctx context.Context) (Lease, error) {
	s, retry := r.stream, sleep.NewBackOff()
	prepared, holder := false, ""
	for {
		lease, err := r.tryAcquire(ctx, prepared)
		if err == nil || errors.Is(err, ErrPaused) {
			return lease, err
		}
		held, isHeld := errors.AsType[*dedup.HeldError](err)
		prepared = isHeld
		if isHeld {
			if held.Owner != holder {
				holder = held.Owner
				s.log.Info("standing by", "holder", holder)
			}
			s.history.established, s.history.stoodBy = true, true
			notify(s.hooks.Standby, holder)
			retry.Reset()
			err = r.submitRequest(ctx)
			if err == nil {
				err = sleep.For(ctx, standbyPoll)
			}
		} else {
			fault := recovery.Classify(err, recovery.SinkFailed)
			if ctx.Err() == nil {
				notify(s.hooks.AcquireFailed, failureOf(fault))
			}
			err = s.backOff(ctx, fault, retry)
		}
		if err != nil {
			return nil, err
		}
	}
}

// tryAcquire asks for the lease once, unless the ledger shows that this process must not run the stream.
func (r *streamRunner) tryAcquire(ctx context.Context, prepared bool) (Lease, error) {
	s := r.stream
	if !prepared {
		// A process that is refused should create nothing. Prepare explains any other error better than a read does.
		if err := r.admit(ctx); isRefusal(err) || errors.Is(err, ErrPaused) {
			return nil, err
		}
		if err := s.refuseWildcards(ctx); err != nil {
			return nil, err
		}
		if err := s.sink.Prepare(ctx); err != nil {
			return nil, err
		}
	}
	// A standby that might be refused once it has the lease reads the ledger before every try. That way it is nearly
	// always refused before its own report has replaced a halt.
	mayBeRefused := s.history.firstPlan == nil || s.request != nil || r.difference != ""
	if time.Since(r.admitted) >= admitEvery || (s.history.stoodBy && mayBeRefused) {
		if err := r.admit(ctx); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	s.history.replacedReport = nil
	lease, err := s.acquire(ctx, health.NewTracker(now, s.settings.Lease).Report(now))
	if err != nil || len(s.history.replacedReport) == 0 {
		return lease, err
	}
	if err := s.checkReplaced(ctx, lease); err != nil {
		return nil, err
	}
	r.noteReplaced(ctx, s.history.replacedReport)
	return lease, nil
}

// noteReplaced remembers whether the report that this process has just replaced was a halt. The report may have changed
// since admit read it.
func (r *streamRunner) noteReplaced(ctx context.Context, report json.RawMessage) {
	r.earlierHalt = nil
	if last, _ := health.Decode(report); last.State == health.Halted {
		record, _ := readRecord(ctx, r.stream.name, r.stream.sink) // without a ledger, the halt is kept until a session begins
		r.earlierHalt = &earlierHalt{last, record.Ledger}
	}
}

// admit refuses a process that must not run the stream. It comes before the request for the lease, because even that
// replaces the stream's report. The holder decides again once it has fenced the other processes.
func (r *streamRunner) admit(ctx context.Context) error {
	s := r.stream
	record, err := s.read(ctx)
	if err != nil {
		return err
	}
	held := record.Owner != ""
	last, _ := health.Decode(record.Report) // an unreadable report tells nothing, and the holder will replace it
	if err := cmp.Or(s.checkNotForgotten(record, last), s.checkNotPaused(ctx, record)); err != nil {
		return err
	}
	r.earlierHalt = nil
	if last.State == health.Halted {
		r.earlierHalt = &earlierHalt{last, record.Ledger}
	}
	s.history.checkpointLost = last.CheckpointLost(record.Ledger)
	if s.history.checkpointLost {
		s.history.hadCheckpoint.Store(true) // if the lease expires now, this process's report must say so too
		if !held {
			return refuse(checkpointLostFault(s.partitioned))
		}
	}
	request := s.request
	if held {
		request = nil // not even a rebuild may move a running stream to another database
	}
	decision := s.compareAsWriter(record, request)
	stops := decision.Stops()
	if readsOtherDatabase(decision) || (len(stops) > 0 && stops[0].Action == reconcile.Refuse && !held) {
		return s.stopFault(decision)
	}
	if err := r.checkChangedViews(ctx, plan.Shared(record.Ledger)); err != nil {
		return err
	}
	r.admitted = time.Now()
	if !held || s.request != nil {
		return nil
	}
	err = r.compareAsStandby(ctx, record.Ledger, decision)
	if err == nil && last.Failing {
		r.offerIfAble(ctx, record)
	}
	return err
}

// compareAsStandby warns of a configuration that differs from the holder's, and refuses another source.
func (r *streamRunner) compareAsStandby(ctx context.Context, ledger checkpoint.Ledger, decision reconcile.Decision) error {
	s := r.stream
	if len(ledger) == 0 {
		return nil
	}
	if difference := describeDifference(decision); difference != r.difference {
		r.difference = difference
		if difference != "" {
			s.log.Warn("standing by with another configuration than the holder's; only the holder's targets are filled", "difference", difference)
		}
	}
	return r.checkStandbySource(ctx, ledger.Mark())
}

// checkStandbySource refuses a standby that reads a different deployment than the holder, so that it never counts as
// ready. Any other fault of the source can wait until the standby takes over.
func (r *streamRunner) checkStandbySource(ctx context.Context, mark checkpoint.Checkpoint) error {
	s := r.stream
	if cluster, _ := s.origin(mark); cluster == "" || r.sourceChecked {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	fault := s.inspectSource(ctx, mark)
	r.sourceChecked = fault == nil || s.actionFor(fault) != recovery.Retry // after an outage it checks again
	if fault == nil || fault.Cause != recovery.SourceChanged {
		return nil
	}
	return refuse(fault)
}
