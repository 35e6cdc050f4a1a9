package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// closeTimeout limits the time for closing connections, because a server may not answer.
const closeTimeout = time.Second

// stream holds the arguments of the library's functions for one sink of the configuration.
type stream struct {
	name     string
	sinkName string
	sink     pipeline.Sink
	toKafka  bool            // whether the sink writes topics and not tables
	source   pipeline.Source // set only in the streams that setup.ledgers returns
	options  []pipeline.Option

	// migrate creates the sink's tables or topics, and script returns the commands that would do the same.
	migrate func(context.Context) error
	script  func() string
}

// setup holds the clients and the streams that a configuration describes. Creating it sends nothing to any server,
// except in the one case that chooseMaskKey explains.
type setup struct {
	file    *config.File // nil with --stream
	streams []stream
	// At most one of these is set. Both are nil if the command does not need the source.
	mongoClient *mongo.Client
	kafkaSource *kafka.Source
	closers     []func(context.Context)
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
		file, err := a.loadConfig()
		if err != nil {
			return err
		}
		env := &setup{file: file}
		defer env.close()
		for _, sink := range file.Sinks {
			if err := a.addStream(cmd.Context(), env, sink); err != nil {
				a.inputValid = errors.Is(err, errLedgerUnreadable)
				return fmt.Errorf("%s: sinks.%s.%w", a.configPath, sink.Name, err)
			}
		}
		// Every command needs a Kafka source, because there is a stream for each of its partitions.
		if needsSource || file.Source.Kafka != nil {
			if err := env.connectSource(); err != nil {
				return fmt.Errorf("%s: source.%w", a.configPath, err)
			}
		}
		a.inputValid = true
		return body(cmd.Context(), env, args)
	}
}

// fromFile makes a stream's messages advise the commands that read a configuration file.
func fromFile(s *runconfig.Settings[pipeline.Status]) { s.FromFile = true }

func (a *app) addStream(ctx context.Context, env *setup, sink config.Sink) (err error) {
	policy := env.file.Recovery
	policy.OnBadEvent = sink.OnBadEvent
	s := stream{
		name: env.file.Name + "/" + sink.Name, sinkName: sink.Name, toKafka: sink.Kafka != nil,
		options: []pipeline.Option{
			pipeline.WithLanes(sink.Lanes), pipeline.WithLease(env.file.Lease), pipeline.WithLogger(a.log),
			pipeline.WithCopyRate(env.file.Source.MongoDB.CopyRate), pipeline.WithPolicy(policy), fromFile,
		},
	}
	if a.bar != nil {
		s.options = append(s.options, pipeline.WithObserver(a.bar.observe))
	}
	if s.toKafka {
		err = env.addKafkaSink(&s, sink.Kafka)
	} else {
		err = env.addPostgresSink(ctx, &s, sink)
	}
	env.streams = append(env.streams, s)
	return err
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
