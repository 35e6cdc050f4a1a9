package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// ledgerTimeout bounds a call that only reads or writes the ledger, so that a dead connection becomes a fault.
	ledgerTimeout  = 15 * time.Second
	releaseTimeout = 3 * time.Second // a lease that is not released expires by itself
	startGrace     = 2 * time.Second // how long a first start waits for a server that it cannot reach
	// maxQueuedBytes bounds the spans that one stream has read and not yet applied.
	maxQueuedBytes = 8 << 20
)

// stream is one stream as this process is configured to run it. All layers of Run share it. While it runs, only its
// history and its request change.
type stream struct {
	name string
	// group is the name that Run was given. A partition's stream has a longer name.
	group    string
	settings runconfig.Settings[Status]
	log      *slog.Logger
	hooks    hooks.Hooks[Status]

	source Source
	feed   Feed
	// copier is what walks read from. It is nil if the source can neither copy nor replay.
	copier Copier
	// replays says that walks read a log's changes again, and not the documents that exist.
	replays bool
	// partitioned says that the stream reads only partition, and that other streams fill the same targets.
	partitioned bool
	partition   Partition
	// groupWarnings returns the warnings about a partitioned source as a whole.
	groupWarnings func() []string
	// partitions is the group that runs this partition's stream, if one does.
	partitions *partitionGroup
	queueBytes int

	sink    Sink
	targets plan.Targets
	needs   map[string][]Need // by target
	logs    targetLogs
	// views describes those of the targets that are views, by name. Each partition's stream has all of them.
	views map[string]View
	// otherTargets are those that only the other partitions fill.
	otherTargets plan.Targets

	// request is set if the process was started for an operator's command, and not to run the stream.
	// coordinator is set too if that is a rebuild of all partitions.
	request     *plan.Request
	coordinator *rebuildCoordinator

	history history
}

// history is what this process has learned about a stream, over all the times that it has held the lease. Apart from
// the last group of fields, only the goroutine that runs the stream uses it.
type history struct {
	began       time.Time
	established bool // the stream is known to have run, here or elsewhere
	stoodBy     bool // the sink has accepted this process, and has named another holder
	opened      bool // this process has had a cursor open
	// firstPlan is the plan as this process first saw it, and nil until it has seen a checkpoint. A target that is
	// not in it was added by a newer process.
	firstPlan      *plan.Plan
	checkpointLost bool            // the last report shows a checkpoint that the ledger no longer has
	advice         []string        // what a Fitter has said that an operator could remove
	replacedReport json.RawMessage // what the last request for the lease has replaced, if the sink has said so
	turns          turns           // renewLoop reads it too, and it changes only after that has ended
	// lastWaiting is the highest number of the changes that waited when a partition's last Once run ended. Those up to
	// finalWaiting can wait no longer in its next run.
	lastWaiting, finalWaiting int64

	hadCheckpoint     atomic.Bool   // goes into every report that this process stores
	splitTransactions atomic.Int64  // source transactions that were applied in several commits
	unchangedCounts   atomic.Int64  // counts that commits have stored again unchanged, since they were last moved to the plan
	warnedOfDeletes   atomic.Bool   // an event has been deleted from an event log
	sizer             batchSizer    // the lanes use it too
	parked            parkedSummary // any goroutine may use it
}

func newStream(name string, source Source, sink Sink, options []Option) (*stream, error) {
	s, err := newStreamWithoutFeed(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	switch source := source.(type) {
	case Splitter:
		return nil, invalidArgument(name, errors.New("its source has a stream for each partition, and this function works on one stream: see pipeline.Streams"))
	case partitionSource:
		s.partitioned, s.partition, s.group = true, source.partition, source.group
		isOwn := func(t *plan.Target) bool { return t.IsView() || t.Selects(s.partition.Collection) }
		s.otherTargets = s.targets.Where(func(t *plan.Target) bool { return !isOwn(t) })
		s.targets = s.targets.Where(isOwn)
	}
	s.feed, err = s.source.Feed(s.sourceRequest())
	if err != nil {
		return nil, invalidArgument(name, err)
	}
	s.copier, _ = s.feed.(Copier)
	if log, ok := s.feed.(Replayer); ok {
		s.copier, s.replays = replayCopier{log, s.partition.Collection}, true
		for _, t := range s.targets {
			t.Replayed = true
		}
	}
	if err := cmp.Or(s.logs.checkSource(s.feed), s.checkPolicyIsPossible(), s.checkOriginsArePossible()); err != nil {
		return nil, invalidArgument(name, err)
	}
	return s, nil
}

func newStreamWithoutFeed(name string, source Source, sink Sink, options []Option) (*stream, error) {
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, invalidArgument(name, errors.New("a stream needs a name of printable characters"))
	}
	if source == nil || sink == nil {
		return nil, invalidArgument(name, errors.New("a stream needs a source and a sink"))
	}
	settings, err := newSettings(options)
	if err != nil {
		return nil, invalidArgument(name, err)
	}
	targets, needs, err := targetsOf(sink.Needs())
	if err != nil {
		return nil, invalidArgument(name, err)
	}
	logs, err := logsOf(targets, needs)
	if _, isKafka := source.(Splitter); isKafka && !logs.isEmpty() {
		err = errLogFromKafka
	}
	if err != nil {
		return nil, invalidArgument(name, err)
	}
	targets, views, err := withViews(targets, sink)
	if err != nil {
		return nil, invalidArgument(name, err)
	}
	return &stream{
		name: name, group: name, settings: settings, log: settings.Logger.With("stream", name), history: history{began: time.Now()},
		source: source, queueBytes: maxQueuedBytes, sink: sink, targets: targets, needs: needs, logs: logs, views: views,
	}, nil
}

func invalidArgument(name string, err error) error {
	return fmt.Errorf("stream %q: %w", name, recovery.Classify(err, recovery.Misconfigured))
}

func (s *stream) sourceRequest() Request {
	request := Request{Stream: s.group, Needs: s.sink.Needs(), Hurry: s.settings.Once, AmongMany: s.settings.InDirectory, Logger: s.log}
	if s.partitioned {
		request.Partition = s.partition
		request.MarkOf = func(ctx context.Context, other Partition) (checkpoint.Checkpoint, error) {
			record, err := readRecord(ctx, s.group+"/"+other.Name, s.sink)
			return record.Ledger.Mark(), err
		}
	}
	return request
}

// checkPolicyIsPossible rejects a policy that the source or the sink could not carry out when the time comes.
func (s *stream) checkPolicyIsPossible() error {
	p := s.settings.Policy
	if _, ok := s.sink.(Parker); !ok && s.parks() {
		return errors.New("the policy is to park bad events, which this sink cannot do")
	}
	if slices.Contains([]recovery.Action{p.OnInvalidate, p.OnHistoryLost, p.OnShardRemoved, p.OnMappingChange}, recovery.Rebuild) {
		if err := s.checkAutomaticRebuild(s.targets); err != nil {
			return fmt.Errorf("the policy is to rebuild, but %w", err)
		}
	}
	return nil
}

func (s *stream) parks() bool { return s.settings.Policy.OnBadEvent == recovery.Park }

func (s *stream) actionFor(fault *recovery.Fault) recovery.Action {
	return recovery.Decide(fault, s.settings.Policy)
}

// readRecord reads a stream's record, and checks that its ledger and its plan are usable.
func readRecord(ctx context.Context, name string, sink Sink) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	record, err := sink.Read(ctx, name)
	if err == nil {
		err = record.Ledger.Validate()
	}
	if err == nil {
		_, err = plan.DecodeShared(record.Ledger)
	}
	if err != nil {
		return Record{}, sinkFault(fmt.Errorf("read the ledger: %w", err))
	}
	return record, nil
}

// read is readRecord for the goroutine that runs the stream. It also updates the history.
func (s *stream) read(ctx context.Context) (Record, error) {
	record, err := readRecord(ctx, s.name, s.sink)
	if s.history.firstPlan == nil && len(record.Ledger) > 0 {
		s.history.firstPlan = plan.Of(record.Ledger)
		s.history.hadCheckpoint.Store(true)
	}
	return record, err
}

func (s *stream) encodeReport(report health.Report) json.RawMessage {
	report.HadCheckpoint = report.HadCheckpoint || s.history.hadCheckpoint.Load()
	return report.Encode()
}

func (s *stream) acquire(ctx context.Context, report health.Report) (Lease, error) {
	// A sink that has no clock must watch a whole lease pass before it can take over.
	ctx, cancel := context.WithTimeout(ctx, s.settings.Lease+ledgerTimeout)
	defer cancel()
	return s.sink.Acquire(ctx, Bid{
		Stream: s.name, Owner: s.settings.Owner, Lease: s.settings.Lease, Report: s.encodeReport(report), Park: s.parks(), Partition: s.partitioned,
		Replaced: func(report json.RawMessage) { s.history.replacedReport = report },
		Group:    s.group,
		Logger:   s.log,
	})
}

func (s *stream) release(ctx context.Context, lease Lease, last health.Report) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := lease.Release(ctx, s.encodeReport(last)); err != nil && !errors.Is(err, dedup.ErrDeposed) {
		s.log.Warn("could not release the lease, which will expire by itself", "error", err)
	}
}

// fenceAndRead returns the record once no earlier holder can change it any more.
func (s *stream) fenceAndRead(ctx context.Context, lease Lease) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if err := lease.Fence(ctx); err != nil {
		return Record{}, fmt.Errorf("fence earlier holders: %w", err)
	}
	return s.read(ctx)
}

func rewriteLedger(ctx context.Context, lease Lease, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if err := lease.Rewrite(ctx, from, to, gap); err != nil {
		return fmt.Errorf("write the ledger: %w", err)
	}
	return nil
}

// inspectSource returns the fault that opening the source at the mark would cause, or nil.
func (s *stream) inspectSource(ctx context.Context, mark checkpoint.Checkpoint) *recovery.Fault {
	facts, err := s.feed.Inspect(ctx, mark)
	if err == nil {
		_, err = recovery.Resume(mark, facts)
	}
	if err == nil || errors.Is(err, ErrReopen) {
		return nil
	}
	return recovery.Classify(err, recovery.SourceFailed)
}

// backOff waits before the next try. If the fault should end the run instead, it returns the run's error.
func (s *stream) backOff(ctx context.Context, fault *recovery.Fault, retry backoff.BackOff) error {
	fault = s.commands().inFault(fault)
	switch {
	case s.actionFor(fault) == recovery.Halt:
		return fmt.Errorf("%w: %w", ErrHalted, fault)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case isRefusal(fault), s.history.suggestsMistake(fault.Cause), s.endsWhenDone() && errors.Is(fault, recovery.ErrCopyBlocked):
		return fault
	}
	wait := retry.NextBackOff()
	s.log.Warn("recovering", "cause", fault.Cause, "retry_in", wait.Round(time.Millisecond), "runbook", fault.Error())
	return sleep.For(ctx, wait)
}

// endsWhenDone reports whether this is a Once run or an operator's request, whose caller waits for it to end.
func (s *stream) endsWhenDone() bool { return s.settings.Once || s.request != nil }

// suggestsMistake reports whether a fault probably comes from a wrong setting. Whoever has just started the process
// wants to hear about that at once, so the run ends instead of retrying.
func (h *history) suggestsMistake(cause recovery.Cause) bool {
	switch cause {
	case recovery.Misconfigured, recovery.SourceRefused:
		return !h.opened
	case recovery.SinkRefused:
		return !h.opened && !h.stoodBy
	case recovery.SourceUnreachable, recovery.SinkUnreachable:
		return !h.established && time.Since(h.began) >= startGrace
	default:
		return false
	}
}

// attachHooks connects the stream to package monitor, unless the process only carries out an operator's request.
// readStatus is nil for a partitioned source as a whole.
func (s *stream) attachHooks(ctx context.Context, readStatus func(context.Context) (Status, error)) {
	if s.settings.Attach == nil || s.request != nil {
		return
	}
	probe := hooks.Probe[Status]{Stream: s.name, Partition: s.partitioned, Read: readStatus}
	if reader, ok := s.feed.(OldestReader); ok {
		probe.Oldest = reader.Oldest
	}
	s.hooks = s.settings.Attach(ctx, probe)
}

// notify calls a hook if it is set.
func notify[T any](hook func(T), value T) {
	if hook != nil {
		hook(value)
	}
}

func (s *stream) notifyEnded(ctx context.Context, err error) {
	halted := errors.Is(err, ErrHalted)
	switch {
	case s.hooks.Ended == nil:
	case err == nil, ctx.Err() != nil && !halted:
		s.hooks.Ended(hooks.Failure{}, false)
	default:
		s.hooks.Ended(failureOf(sinkFault(err)), halted)
	}
}

func failureOf(fault *recovery.Fault) hooks.Failure {
	if fault == nil {
		return hooks.Failure{}
	}
	return hooks.Failure{Cause: fault.Cause, Message: redact.Runbook(fault), Advice: fault.Advice()}
}
