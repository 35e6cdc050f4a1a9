package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// withStreams runs body on the stream of the sink that args names, or on every stream if args is empty.
func (a *app) withStreams(ctx context.Context, args []string, needsSource bool, body func(*setup, []stream) error) error {
	return a.withSetup(ctx, needsSource, func(env *setup) error {
		streams, err := a.selectStreams(env, env.streams, args)
		if err != nil {
			return err
		}
		return body(env, streams)
	})
}

// withLedgers is like withStreams, for a command that works on ledgers. With a Kafka source each partition has its own
// stream and ledger, and args may name one of those streams.
func (a *app) withLedgers(ctx context.Context, args []string, needsSource bool, body func([]stream) error) error {
	return a.withSetup(ctx, needsSource, func(env *setup) error {
		streams, err := env.ledgers(ctx)
		if err == nil {
			streams, err = a.selectStreams(env, streams, args)
		}
		if err != nil {
			return err
		}
		return body(streams)
	})
}

// ledgers returns a stream for each ledger, with its source set. If a Kafka source has no partitions yet, each sink
// is returned as one stream, which will be shown as new.
func (env *setup) ledgers(ctx context.Context) (all []stream, err error) {
	if !env.hasSource() {
		return env.streams, nil
	}
	for _, s := range env.streams {
		s.source = env.source()
		partitions, err := pipeline.Streams(ctx, s.name, s.source, s.sink, s.options...)
		if err != nil {
			return nil, err
		}
		if len(partitions) == 0 {
			all = append(all, s)
		}
		for _, partition := range partitions {
			s.name, s.source = partition.Name, partition.Source
			all = append(all, s)
		}
	}
	return all, nil
}

// selectStreams returns the streams that args names, by their sink's name or their own. Empty args select all.
func (a *app) selectStreams(env *setup, streams []stream, args []string) ([]stream, error) {
	selected := slices.DeleteFunc(slices.Clone(streams), func(s stream) bool {
		return len(args) > 0 && !slices.Contains([]string{s.sinkName, s.name, env.file.Name + "/" + s.sinkName}, args[0])
	})
	if len(selected) == 0 {
		return nil, a.sinkRequired(env.streams)
	}
	return selected, nil
}

// sinkRequired returns the usage error of a command that needs the name of one of these streams' sinks.
func (a *app) sinkRequired(streams []stream) error {
	names := make([]string, len(streams))
	for i, s := range streams {
		names[i] = s.sinkName
	}
	return a.usageError(fmt.Errorf("name one of the file's sinks: %s", strings.Join(slices.Compact(names), ", ")))
}

// forEachStream calls work for all the streams concurrently. It returns the results of the calls that succeeded, in
// the streams' order, and the errors of the others.
func forEachStream[T any](a *app, streams []stream, work func(stream) (T, error)) (succeeded []T, failures error) {
	results, errs := make([]T, len(streams)), make([]error, len(streams))
	var all sync.WaitGroup
	for i, s := range streams {
		all.Go(func() { results[i], errs[i] = work(s) })
	}
	all.Wait()
	a.bar.clear()
	for i, err := range errs {
		if err == nil {
			succeeded = append(succeeded, results[i])
		}
	}
	return succeeded, errors.Join(errs...)
}
