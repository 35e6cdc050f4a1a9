package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// The partitions of one process share groupQueueBytes for what they have read and not yet applied.
	groupQueueBytes = 4 * maxQueuedBytes
	minQueueBytes   = 1 << 20
	// maxParallel bounds the partitions that a Once run or a Wait works on at the same time.
	maxParallel = 16
)

// Stream is one of the streams that Run makes of a source. Pass its name and source to the functions that work on
// one checkpoint: ReadStatus, Init, Skip, Seek and those for parked events.
type Stream struct {
	Name   string
	Source Source
}

// Streams returns the streams that Run makes of a source. A Splitter has one for each partition that exists now,
// which may be none. Any other source has one, with the given name.
func Streams(ctx context.Context, name string, source Source, sink Sink, options ...Option) (streams []Stream, err error) {
	splitter, ok := source.(Splitter)
	if !ok {
		return []Stream{{name, source}}, nil
	}
	g, err := newPartitionGroup(name, splitter, sink, options)
	if err != nil {
		return nil, err
	}
	partitions, err := g.list(ctx)
	for _, p := range partitions {
		streams = append(streams, g.streamOf(p))
	}
	return streams, err
}

// partitionSource is the source of one partition's stream. It exposes only the Source part of its Splitter.
type partitionSource struct {
	Source
	partition Partition
	group     string
}

// partitionGroup runs the streams of a Splitter's partitions.
type partitionGroup struct {
	// whole has the settings and the targets of the source as a whole. It has no feed and no ledger.
	whole    *stream
	splitter Splitter
	options  []Option
	// members has a runner for each partition. They are kept, so that each has its history when it is assigned again.
	members  map[string]*streamRunner
	warnings atomic.Pointer[[]string]
	views    groupViews
}

func newPartitionGroup(name string, splitter Splitter, sink Sink, options []Option) (*partitionGroup, error) {
	whole, err := newStreamWithoutFeed(name, splitter, sink, options)
	if err != nil {
		return nil, err
	}
	if observe := whole.settings.Observer; observe != nil {
		var mu sync.Mutex // WithObserver promises that calls do not overlap
		options = append(slices.Clone(options), WithObserver(func(status Status) {
			mu.Lock()
			defer mu.Unlock()
			observe(status)
		}))
	}
	return &partitionGroup{
		whole: whole, splitter: splitter, options: options, members: map[string]*streamRunner{},
		views: groupViews{waits: map[string]*partitionsWait{}},
	}, nil
}

func (g *partitionGroup) wholeStream() *stream { return g.whole }

func (g *partitionGroup) ranStreams() (streams []*stream) {
	for _, name := range slices.Sorted(maps.Keys(g.members)) {
		streams = append(streams, g.members[name].stream)
	}
	return streams
}

func (g *partitionGroup) streamOf(p Partition) Stream {
	return Stream{Name: g.whole.name + "/" + p.Name, Source: partitionSource{g.splitter, p, g.whole.name}}
}

func (g *partitionGroup) newStream(p Partition) (*stream, error) {
	s := g.streamOf(p)
	return newStream(s.Name, s.Source, g.whole.sink, g.options)
}

func (g *partitionGroup) list(ctx context.Context) ([]Partition, error) {
	partitions, err := g.splitter.Partitions(ctx, g.whole.sourceRequest())
	if err != nil {
		return nil, fmt.Errorf("stream %s: list its partitions: %w", g.whole.name, sourceFault(err))
	}
	return partitions, nil
}

// runners returns the partitions' runners, set up for this many to run at the same time.
func (g *partitionGroup) runners(partitions []Partition, parallel int) (runners []*streamRunner, err error) {
	// Whether a fault suggests a wrong setting depends on what the whole process has seen, and not on one partition.
	all := &g.whole.history
	for _, r := range g.members {
		all.opened = all.opened || r.stream.history.opened || r.stream.history.stoodBy
	}
	for _, p := range partitions {
		if g.members[p.Name] == nil {
			s, err := g.newStream(p)
			if err != nil {
				return nil, err
			}
			s.groupWarnings, s.partitions = g.lastWarnings, g
			g.members[p.Name] = &streamRunner{stream: s}
		}
		r := g.members[p.Name]
		r.stream.queueBytes = min(max(groupQueueBytes/parallel, minQueueBytes), maxQueuedBytes)
		own := &r.stream.history
		own.opened, own.established = own.opened || all.opened, own.established || all.established || all.opened
		runners = append(runners, r)
	}
	return runners, nil
}

func (g *partitionGroup) run(ctx context.Context) (err error) {
	s := g.whole
	s.attachHooks(ctx, nil)
	defer func() { s.notifyEnded(ctx, err) }()
	if err := cmp.Or(g.refreshWarnings(ctx), g.checkOriginsAtStart(ctx)); err != nil {
		return fmt.Errorf("stream %s cannot start: %w", s.name, err)
	}
	err = g.prepareUnlessPaused(ctx)
	switch {
	case err == nil && s.settings.Once:
		notify(s.hooks.Standby, "")
		return g.runOnceWithViews(ctx)
	case err == nil:
		return g.runAssignedAndStay(ctx)
	case ctx.Err() != nil && !s.settings.Once:
		return nil
	}
	return err
}

// prepare prepares the sink. That also reveals a wrong setting, even if there is no partition yet.
func (g *partitionGroup) prepare(ctx context.Context) error {
	s := g.whole
	for retry := sleep.NewBackOff(); ; {
		err := s.sink.Prepare(ctx)
		if err == nil {
			return nil
		}
		notify(s.hooks.AcquireFailed, failureOf(sinkFault(err)))
		if err := s.backOff(ctx, sinkFault(err), retry); err != nil {
			return fmt.Errorf("stream %s cannot start: %w", s.name, err)
		}
	}
}

// runAssigned runs whichever partitions the Splitter assigns to this process, until stop ends.
func (g *partitionGroup) runAssigned(stop context.Context) error {
	s := g.whole
	ctx, cancel := context.WithCancel(stop)
	defer cancel()
	var runErr, auditErr error
	var auditing sync.WaitGroup
	auditing.Go(func() {
		auditErr = g.auditLoop(ctx)
		cancel()
	})
	err := g.splitter.Share(ctx, s.sourceRequest(), func(assigned context.Context, partitions []Partition) {
		notify(s.hooks.Standby, "")
		defer g.notifyUnassigned(ctx, assigned)
		if len(partitions) == 0 {
			s.log.Info("ready", "partitions", 0)
			s.history.established = true // as for a standby, a later outage is not a sign of a wrong address
			<-assigned.Done()
			return
		}
		if len(g.lastWarnings()) > 0 {
			_ = g.refreshWarnings(assigned) // a missing topic may have appeared; auditLoop handles any error
		}
		runners, err := g.runners(partitions, len(partitions))
		if err == nil {
			err = g.runPartitions(ctx, assigned, runners, cancel)
		}
		if assigned.Err() == nil || (err != nil && ctx.Err() != nil) {
			runErr = err
			cancel()
		}
	})
	cancel()
	auditing.Wait()
	switch {
	case stop.Err() != nil:
		return nil
	case auditErr != nil:
		return fmt.Errorf("stream %s %w: %w", s.name, ErrHalted, auditErr)
	case runErr != nil:
		return runErr
	}
	return fmt.Errorf("stream %s cannot start: %w", s.name, sourceFault(err))
}

// notifyUnassigned tells the monitor that this process has given its partitions up. It is not ready again until the
// Splitter assigns it another set, which after a mere rebalance follows at once.
func (g *partitionGroup) notifyUnassigned(running, assigned context.Context) {
	if running.Err() != nil {
		return
	}
	fault, ok := errors.AsType[*recovery.Fault](context.Cause(assigned))
	if !ok {
		fault = &recovery.Fault{Cause: recovery.Starting, Err: errors.New("this process waits to be assigned its partitions")}
	}
	notify(g.whole.hooks.AcquireFailed, failureOf(fault))
}

// forEach calls f for every partition that exists now. It retries listing them during an outage of the source.
func (g *partitionGroup) forEach(ctx context.Context, f func(*streamRunner) error) error {
	partitions, err := g.list(ctx)
	for retry := sleep.NewBackOff(); err != nil; {
		if g.whole.backOff(ctx, recovery.Classify(err, recovery.SourceFailed), retry) != nil {
			return err
		}
		partitions, err = g.list(ctx)
	}
	runners, err := g.runners(partitions, maxParallel)
	if err != nil {
		return err
	}
	return inParallel(runners, maxParallel, f)
}

// inParallel calls f for up to n of the runners at a time, and joins the errors.
func inParallel(runners []*streamRunner, n int, f func(*streamRunner) error) error {
	errs, slots := make([]error, len(runners)), make(chan struct{}, n)
	var all sync.WaitGroup
	for i, r := range runners {
		slots <- struct{}{}
		r.stream.history.began = time.Now()
		all.Go(func() {
			defer func() { <-slots }()
			errs[i] = f(r)
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

func (g *partitionGroup) audit(ctx context.Context) ([]string, error) {
	return g.auditRequest(ctx, g.whole.sourceRequest())
}

func (g *partitionGroup) auditRequest(ctx context.Context, request Request) ([]string, error) {
	auditor, ok := g.splitter.(PartitionAuditor)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	return auditor.AuditPartitions(ctx, request)
}

// refreshWarnings audits the source and logs the new warnings. It returns an error only for a mistake in the
// configuration, since the partitions' own streams report an outage.
func (g *partitionGroup) refreshWarnings(ctx context.Context) error {
	warnings, err := g.audit(ctx)
	if err != nil {
		if faultWithCause(err, recovery.Misconfigured) != nil {
			return err
		}
		return nil
	}
	for _, warning := range warnings {
		if !slices.Contains(g.lastWarnings(), warning) {
			g.whole.log.Warn(warning)
		}
	}
	g.warnings.Store(&warnings)
	return nil
}

// auditLoop returns nil when ctx ends, or earlier with a fault that halts every partition.
func (g *partitionGroup) auditLoop(ctx context.Context) error {
	for sleep.For(ctx, auditEvery) == nil {
		if err := g.refreshWarnings(ctx); err != nil {
			return auditFault(err, true)
		}
	}
	return nil
}

func (g *partitionGroup) lastWarnings() []string {
	if warnings := g.warnings.Load(); warnings != nil {
		return *warnings
	}
	return nil
}
