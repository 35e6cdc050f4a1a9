package pipeline

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// newPartitionsEvery is how often a tail looks for partitions that have been created since it began.
const newPartitionsEvery = 2 * time.Second

// OnlyTargets limits Verify, Repair and Tail to the named targets. A table's history is verified with it. Tail also takes
// the name of a collection, such as one of those that a pattern selects. The other functions ignore this option.
func OnlyTargets(names ...string) Option {
	return func(s *runconfig.Settings[Status]) { s.Targets = slices.Concat(s.Targets, names) }
}

// Tail shows changes as they happen, as the sink would get them: with its mappings, masks, exclusions, filters and routes.
// It takes no lease, stores nothing and sends no request to the sink, so it works whether or not the stream runs.
//
// Once Tail has returned, every later change is in the sequence, once and in the source's order. With a Splitter that is
// the order of each partition. The sequence can be used once. It goes on after an outage of the source, and ends when ctx
// does, or with an error if changes can no longer be read.
func Tail(ctx context.Context, name string, source Source, sink Sink, options ...Option) (iter.Seq2[Preview, error], error) {
	s, err := newStreamWithoutFeed(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	t := &tail{stream: s, known: map[string]bool{}}
	if err := t.choose(); err != nil {
		return nil, fmt.Errorf("stream %s: %w", name, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "Name another target, or none"})
	}
	readers, err := t.open(ctx)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", name, err)
	}
	return func(yield func(Preview, error) bool) { t.follow(ctx, readers, yield) }, nil
}

// NowReader is a Feed that can be read from the present on, which Tail needs. Every Copier is one.
type NowReader interface {
	// Now returns the checkpoint after everything that is committed now.
	Now(ctx context.Context) (checkpoint.Checkpoint, error)
}

// tail is one call of Tail.
type tail struct {
	stream *stream
	// targets are those whose previews are shown. request asks the source for their collections.
	targets plan.Targets
	request Request
	// known has the names of the partitions that have a reader.
	known map[string]bool
}

// choose finds the targets that OnlyTargets names, and the needs that they have.
func (t *tail) choose() error {
	s := t.stream
	all := s.targets.WithoutViews()
	names := s.settings.Targets
	t.targets = all.Where(func(target *plan.Target) bool { return len(names) == 0 || slices.Contains(names, target.Name) })
	for _, name := range names {
		switch target := s.targets.Find(name); {
		case target != nil && target.IsView():
			return fmt.Errorf("%s is a view, which has no changes of its own; they go to the tables that it reads", name)
		case target != nil:
		case len(all.Selecting(name)) == 0:
			return fmt.Errorf("it has no target or collection called %q; its targets are %s", name, all)
		default:
			for _, target := range all.Selecting(name) {
				limited := *target
				limited.Selects = func(collection string) bool { return collection == name }
				t.targets = append(t.targets, &limited)
			}
		}
	}
	t.request = s.sourceRequest()
	t.request.ReadOnly, t.request.Hurry = true, false
	t.request.Needs = slices.DeleteFunc(slices.Clone(t.request.Needs), func(n Need) bool {
		if n.Origins {
			return !slices.Contains(t.targets.Names(), n.Target)
		}
		return len(names) > 0 && !n.isPattern() && len(t.targets.Selecting(n.Collection)) == 0
	})
	return nil
}

// open returns a reader at the present end of the source, or of each of its partitions.
func (t *tail) open(ctx context.Context) (readers []*tailReader, err error) {
	if _, partitioned := t.stream.source.(Splitter); partitioned {
		readers, err = t.newPartitions(ctx)
	} else {
		readers = make([]*tailReader, 1)
		readers[0], err = t.newReader(t.stream.name, t.request)
	}
	if err == nil {
		err = t.audit(ctx, readers)
	}
	if err != nil {
		return nil, err
	}
	for _, r := range readers {
		source, ok := r.feed.(NowReader)
		if !ok {
			return nil, recovery.Classify(errors.New("its source cannot start at the present"), recovery.Misconfigured)
		}
		r.mark, err = source.Now(ctx)
		if err != nil {
			return nil, sourceFault(err)
		}
	}
	return readers, nil
}

// audit looks for the mistakes that would keep a stream from starting, such as a misspelled exclusion that lets data through.
func (t *tail) audit(ctx context.Context, readers []*tailReader) (err error) {
	var warnings []string
	if auditor, ok := t.stream.source.(PartitionAuditor); ok {
		warnings, err = auditor.AuditPartitions(ctx, t.request)
	} else if len(readers) == 1 {
		if auditor, ok := readers[0].feed.(Auditor); ok {
			warnings, err = auditor.Audit(ctx)
		}
	}
	if err != nil {
		return sourceFault(err)
	}
	for _, warning := range warnings {
		t.stream.log.Warn(warning)
	}
	return nil
}

// newPartitions returns a reader for each partition that has none yet. Those start at their partitions' beginning.
func (t *tail) newPartitions(ctx context.Context) (readers []*tailReader, err error) {
	splitter, _ := t.stream.source.(Splitter)
	partitions, err := splitter.Partitions(ctx, t.request)
	if err != nil {
		return nil, fmt.Errorf("list its partitions: %w", sourceFault(err))
	}
	for _, p := range partitions {
		if t.known[p.Name] || len(t.targets.Selecting(p.Collection)) == 0 {
			continue
		}
		request := t.request
		request.Partition = p
		r, err := t.newReader(t.stream.name+"/"+p.Name, request)
		if err != nil {
			return nil, err
		}
		t.known[p.Name], readers = true, append(readers, r)
	}
	return readers, nil
}

// follow runs the readers, and yields their previews until one fails, ctx ends or the caller has had enough.
func (t *tail) follow(parent context.Context, readers []*tailReader, yield func(Preview, error) bool) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	previews := make(chan Preview)
	start := func(readers []*tailReader) {
		for _, r := range readers {
			running.Go(func() { stop(r.run(ctx, previews)) })
		}
	}
	start(readers)
	if _, partitioned := t.stream.source.(Splitter); partitioned {
		running.Go(func() { stop(t.watchPartitions(ctx, start)) })
	}
	for {
		select {
		case p := <-previews:
			if !yield(p, nil) {
				return
			}
		case <-ctx.Done():
			if parent.Err() == nil {
				yield(Preview{}, context.Cause(ctx))
			}
			return
		}
	}
}

// watchPartitions starts a reader for each new partition, until ctx ends or the source rejects the configuration.
func (t *tail) watchPartitions(ctx context.Context, start func([]*tailReader)) error {
	for {
		if err := sleep.For(ctx, newPartitionsEvery); err != nil {
			return err
		}
		readers, err := t.newPartitions(ctx)
		if faultWithCause(err, recovery.Misconfigured) != nil {
			return fmt.Errorf("stream %s: %w", t.stream.name, err)
		}
		start(readers) // after any other error there are none, and the next round finds them
	}
}
