package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// A process's partitions share familyRoom for what they have read and not applied.
	familyRoom = 4 * maxQueuedBytes
	leastRoom  = 1 << 20
	// onceAtATime bounds the partitions that a Once run or a Wait works on together.
	onceAtATime = 16
)

// Stream is one of the streams that Run makes of a source. ReadStatus, Skip, Seek and the functions for
// parked events work on one.
type Stream struct {
	Name   string
	Source Source
}

// Streams returns the streams that Run makes of a source: one for each partition that a Splitter has now,
// which may be none, and for any other source the one that was named.
func Streams(ctx context.Context, name string, source Source, sink Sink, options ...Option) (streams []Stream, err error) {
	splitter, ok := source.(Splitter)
	if !ok {
		return []Stream{{name, source}}, nil
	}
	f, err := newFamily(name, splitter, sink, options)
	if err != nil {
		return nil, err
	}
	partitions, err := f.list(ctx)
	for _, p := range partitions {
		streams = append(streams, f.streamOf(p))
	}
	return streams, err
}

// partitionSource is a Splitter that is bound to one of its partitions.
type partitionSource struct {
	Source
	Partition
	given string
}

func (s *stream) markOf(ctx context.Context, other Partition) (checkpoint.Checkpoint, error) {
	record, err := readRecord(ctx, s.given+"/"+other.Name, s.sink)
	return record.Ledger.Mark(), err
}

// family is the streams of a Splitter's partitions. Its own stream has no feed and no ledger.
type family struct {
	*stream
	splitter Splitter
	options  []Option
	members  map[string]*stream // by partition, so that each remembers what it has seen across assignments
	warnings atomic.Pointer[[]string]
}

func newFamily(name string, splitter Splitter, sink Sink, options []Option) (*family, error) {
	s, err := newUnfed(name, splitter, sink, options)
	if err != nil {
		return nil, err
	}
	if observe := s.Observer; observe != nil {
		var turn sync.Mutex
		options = append(slices.Clone(options), WithObserver(func(status Status) {
			turn.Lock()
			defer turn.Unlock()
			observe(status)
		}))
	}
	return &family{stream: s, splitter: splitter, options: options, members: map[string]*stream{}}, nil
}

func (f *family) streamOf(p Partition) Stream {
	return Stream{Name: f.name + "/" + p.Name, Source: partitionSource{f.splitter, p, f.name}}
}

func (f *family) list(ctx context.Context) ([]Partition, error) {
	partitions, err := f.splitter.Partitions(ctx, f.wants())
	if err != nil {
		return nil, fmt.Errorf("stream %s: list its partitions: %w", f.name, sourceFault(err))
	}
	return partitions, nil
}

// streams returns the partitions' streams, of which so many will run together.
func (f *family) streams(partitions []Partition, together int) (streams []*stream, err error) {
	// Whether a fault is likely a mistake is a question about the process, and not about one assignment.
	for _, s := range f.members {
		f.opened = f.opened || s.opened || s.stoodBy
	}
	for _, p := range partitions {
		s := f.members[p.Name]
		if s == nil {
			own := f.streamOf(p)
			s, err = newStream(own.Name, own.Source, f.sink, f.options)
			if err != nil {
				return nil, err
			}
			s.sharedWarnings = f.lastWarnings
			f.members[p.Name] = s
		}
		s.room = min(max(familyRoom/together, leastRoom), maxQueuedBytes)
		s.opened, s.established = s.opened || f.opened, s.established || f.established || f.opened
		streams = append(streams, s)
	}
	return streams, nil
}

// prepare makes the sink's tables, and shows a wrong setting, though there may be no partition yet.
func (f *family) prepare(ctx context.Context) error {
	for retry := recovery.NewBackOff(); ; {
		err := f.sink.Prepare(ctx)
		if err == nil {
			return nil
		}
		tell(f.hooks.AcquireFailed, failureOf(sinkFault(err)))
		if err = f.backOff(ctx, sinkFault(err), retry); err != nil {
			return fmt.Errorf("stream %s cannot start: %w", f.name, err)
		}
	}
}

func (f *family) run(ctx context.Context) (err error) {
	f.attachHooks(ctx)
	defer func() { f.hooks.ended(ctx, err) }()
	err = f.auditOnce(ctx)
	if err != nil {
		return fmt.Errorf("stream %s cannot start: %w", f.name, err)
	}
	err = f.prepare(ctx)
	switch {
	case err == nil && f.Once:
		tell(f.hooks.Standby, "")
		return f.onEach(ctx, func(s *stream) error { return s.run(ctx) })
	case err == nil:
		return f.share(ctx)
	case ctx.Err() != nil && !f.Once:
		return nil
	}
	return err
}

// share runs whichever partitions fall to this process.
func (f *family) share(stop context.Context) error {
	ctx, end := context.WithCancel(stop)
	defer end()
	var failure, unwatchable error
	var auditing sync.WaitGroup
	auditing.Go(func() {
		unwatchable = f.keepAuditing(ctx)
		end()
	})
	err := f.splitter.Share(ctx, f.wants(), func(held context.Context, partitions []Partition) {
		tell(f.hooks.Standby, "")
		if len(partitions) > 0 && len(f.lastWarnings()) > 0 {
			_ = f.auditOnce(held) // a missing topic may have come; keepAuditing halts for any error
		}
		if len(partitions) == 0 {
			f.log.Info("ready", "partitions", 0)
			f.established = true // as a standby is: an outage that it meets later is no wrong address
			<-held.Done()
			return
		}
		streams, err := f.streams(partitions, len(partitions))
		if err == nil {
			err = together(streams, len(streams), func(s *stream) error {
				err := s.run(held)
				if errors.Is(err, ErrHalted) {
					s.log.Error("this partition is not running; the others go on", "runbook", err.Error())
				} else if err != nil {
					end()
				}
				return err
			})
		}
		if held.Err() == nil || (err != nil && ctx.Err() != nil) {
			failure = err
			end()
		}
	})
	end()
	auditing.Wait()
	switch {
	case stop.Err() != nil:
		return nil
	case unwatchable != nil:
		return fmt.Errorf("stream %s %w: %w", f.name, ErrHalted, unwatchable)
	case failure != nil:
		return failure
	}
	return fmt.Errorf("stream %s cannot start: %w", f.name, sourceFault(err))
}

// wait returns when every partition has what was committed to it, or at the first that cannot.
func (f *family) wait(ctx context.Context) error {
	// A name that matches no topic has no partition to wait for, so only the audit tells of it.
	if err := f.auditOnce(ctx); err != nil {
		return fmt.Errorf("stream %s: %w", f.name, err)
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var first atomic.Pointer[error]
	err := f.onEach(ctx, func(s *stream) error {
		err := s.wait(ctx)
		if err != nil && first.CompareAndSwap(nil, &err) {
			giveUp()
		}
		return err
	})
	if cause := first.Load(); cause != nil {
		return *cause
	}
	return err
}

// onEach works on every partition that there is now. An outage of the source is waited out.
func (f *family) onEach(ctx context.Context, work func(*stream) error) error {
	partitions, err := f.list(ctx)
	for retry := recovery.NewBackOff(); err != nil; partitions, err = f.list(ctx) {
		if f.backOff(ctx, recovery.Classify(err, recovery.SourceFailed), retry) != nil {
			return err
		}
	}
	streams, err := f.streams(partitions, onceAtATime)
	if err != nil {
		return err
	}
	return together(streams, onceAtATime, work)
}

// together works on up to n of the streams at a time.
func together(streams []*stream, n int, work func(*stream) error) error {
	errs, turns := make([]error, len(streams)), make(chan struct{}, n)
	var all sync.WaitGroup
	for i, s := range streams {
		turns <- struct{}{}
		s.began = time.Now()
		all.Go(func() {
			defer func() { <-turns }()
			errs[i] = work(s)
		})
	}
	all.Wait()
	return errors.Join(errs...)
}
