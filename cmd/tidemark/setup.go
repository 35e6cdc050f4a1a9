package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/config"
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
	file    *config.File
	streams []stream
	// At most one of these is set. Both are nil if the command does not need the source.
	mongoClient *mongo.Client
	kafkaSource *kafka.Source
	closers     []func(context.Context)
}

// withSetup loads the configuration, creates its clients, runs body, and closes the clients.
func (a *app) withSetup(ctx context.Context, needsSource bool, body func(*setup) error) error {
	file, err := a.loadConfig()
	if err != nil {
		return err
	}
	env := &setup{file: file}
	defer env.close()
	for _, sink := range file.Sinks {
		if err := a.addStream(ctx, env, sink); err != nil {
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
	return body(env)
}

func (a *app) addStream(ctx context.Context, env *setup, sink config.Sink) (err error) {
	policy := env.file.Recovery
	policy.OnBadEvent = sink.OnBadEvent
	s := stream{
		name: env.file.Name + "/" + sink.Name, sinkName: sink.Name, toKafka: sink.Kafka != nil,
		options: []pipeline.Option{
			pipeline.WithLanes(sink.Lanes), pipeline.WithLease(env.file.Lease), pipeline.WithLogger(a.log),
			pipeline.WithCopyRate(env.file.Source.MongoDB.CopyRate), pipeline.WithPolicy(policy),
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
