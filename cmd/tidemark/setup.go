package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// closeTimeout limits the time for closing connections, because a server may not answer.
const closeTimeout = time.Second

// stream holds the arguments of the library's functions for one sink of the configuration.
type stream struct {
	name string
	// sinkName is what a user types for the sink: SINK, or with a directory PIPELINE/SINK. No two sinks share it.
	sinkName string
	file     *pipelineFile // nil with --stream
	config   config.Sink   // zero with --stream
	sink     pipeline.Sink
	toKafka  bool            // whether the sink writes topics and not tables
	source   pipeline.Source // set only in the streams that setup.ledgers returns
	options  []pipeline.Option

	// migrate creates the sink's tables or topics, and script returns the commands that would do the same.
	migrate func(context.Context) error
	script  func() string
}

// setup holds the clients and the streams of all the configuration files. Creating it sends nothing to any server,
// except in the one case that chooseMaskKey explains.
type setup struct {
	files   []*pipelineFile // empty with --stream
	streams []stream
	closers []func(context.Context)
}

// runFunc is the RunE of a cobra.Command.
type runFunc func(*cobra.Command, []string) error

// withSetup returns a function that loads the configuration, creates its clients, runs body, and closes the clients.
func (a *app) withSetup(needsSource bool, body func(ctx context.Context, env *setup, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		if ledger, err := a.ledger.chosenLedger(cmd, args); err != nil {
			return err
		} else if ledger != "" {
			return a.withProgramStream(cmd.Context(), ledger, body)
		}
		set, err := a.loadConfig()
		if err != nil {
			return err
		}
		env := new(setup)
		defer env.close()
		var outages error
		for _, file := range set.Files {
			err := a.addFile(cmd.Context(), env, a.newPipelineFile(set, file), file.Sinks, needsSource)
			if err != nil && !isOutage(err) {
				return err
			}
			outages = errors.Join(outages, err)
		}
		a.inputValid = true
		if len(env.streams) == 0 {
			return outages
		}
		// One pipeline's outage does not keep a command from the others.
		err = body(cmd.Context(), env, args)
		if err == nil && len(args) > 0 {
			return nil
		}
		return errors.Join(outages, err)
	}
}

// isOutage reports whether an error of addFile was caused by a server, so that the configuration may be right.
func isOutage(err error) bool {
	return errors.Is(err, errLedgerUnreadable) || errors.Is(err, connect.ErrLookup)
}

// addFile adds a stream for each of the given sinks of a file. After an error, it has added none.
func (a *app) addFile(ctx context.Context, env *setup, file *pipelineFile, sinks []config.Sink, needsSource bool) error {
	var streams []stream
	for _, sink := range sinks {
		s, err := a.newStream(ctx, env, file, sink)
		if err != nil {
			return fmt.Errorf("%s: sinks.%s.%w", file.path, sink.Name, err)
		}
		streams = append(streams, s)
	}
	// Every command needs a Kafka source, because there is a stream for each of its partitions.
	if needsSource || file.config.Source.Kafka != nil {
		if err := env.connectSource(file); err != nil {
			return fmt.Errorf("%s: source.%w", file.path, err)
		}
	}
	env.files, env.streams = append(env.files, file), append(env.streams, streams...)
	return nil
}

// fromFile makes a stream's messages advise the commands that read a configuration file.
func fromFile(s *runconfig.Settings[pipeline.Status]) { s.FromFile = true }

func inDirectory(s *runconfig.Settings[pipeline.Status]) { s.InDirectory = true }

// nameStream returns a sink's stream with only its names and its configuration.
func nameStream(file *pipelineFile, sink config.Sink) stream {
	s := stream{name: file.config.Name + "/" + sink.Name, sinkName: sink.Name, file: file, config: sink, toKafka: sink.Kafka != nil}
	if file.inDirectory {
		s.sinkName = s.name
	}
	return s
}

func (a *app) newStream(ctx context.Context, env *setup, file *pipelineFile, sink config.Sink) (s stream, err error) {
	policy := file.config.Recovery
	policy.OnBadEvent = sink.OnBadEvent
	s = nameStream(file, sink)
	s.options = []pipeline.Option{
		pipeline.WithLanes(sink.Lanes), pipeline.WithLease(file.config.Lease), pipeline.WithLogger(a.log),
		pipeline.WithCopyRate(file.config.Source.MongoDB.CopyRate), pipeline.WithPolicy(policy), fromFile,
	}
	if file.inDirectory {
		s.options = append(s.options, inDirectory)
	}
	if a.bar != nil {
		s.options = append(s.options, pipeline.WithObserver(a.bar.observe))
	}
	if s.toKafka {
		err = env.addKafkaSink(&s, sink.Kafka)
	} else {
		err = env.addPostgresSink(ctx, &s, sink)
	}
	return s, err
}

func (env *setup) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var closing sync.WaitGroup
	for _, closer := range env.closers {
		closing.Go(func() { closer(ctx) })
	}
	go func() {
		closing.Wait()
		cancel()
	}()
	<-ctx.Done()
}

// withStreams is like withSetup, and passes the stream of the sink that the argument names, or else every stream.
func (a *app) withStreams(needsSource bool, body func(context.Context, *setup, []stream) error) runFunc {
	return a.withSetup(needsSource, func(ctx context.Context, env *setup, args []string) error {
		streams, err := a.selectStreams(env, env.streams, args)
		if err != nil {
			return err
		}
		return body(ctx, env, streams)
	})
}

// withLedgers is like withStreams, for a command that works on ledgers. With a Kafka source each partition has its own
// stream and ledger, and the argument may name one of those streams.
func (a *app) withLedgers(needsSource bool, body func(context.Context, []stream) error) runFunc {
	return a.withSetup(needsSource, func(ctx context.Context, env *setup, args []string) error {
		streams, err := env.ledgers(ctx)
		if err == nil {
			streams, err = a.selectStreams(env, streams, args)
		}
		if err != nil {
			return err
		}
		return body(ctx, streams)
	})
}

// ledgers returns a stream for each ledger, with its source set. If a Kafka source has no partitions yet, each sink
// is returned as one stream, which will be shown as new.
func (env *setup) ledgers(ctx context.Context) (all []stream, err error) {
	for _, s := range env.streams {
		if !s.file.hasSource() {
			all = append(all, s)
			continue
		}
		s.source = s.file.source()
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

// forEachStream calls work for all the streams concurrently. It returns the results of the calls that succeeded, in
// the streams' order, and the errors of the others.
func forEachStream[T any](a *app, streams []stream, work func(stream) (T, error)) (succeeded []T, failures error) {
	results, errs := make([]T, len(streams)), make([]error, len(streams))
	var all sync.WaitGroup
	for i, s := range streams {
		all.Go(func() {
			defer a.logPanic()
			results[i], errs[i] = work(s)
		})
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
