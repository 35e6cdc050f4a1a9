package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const (
	closeTimeout          = time.Second // for saying goodbye to servers that may not answer
	optionalLookupTimeout = 2 * time.Second
)

// stream is one sink of the file, ready to run.
type stream struct {
	name     string
	sinkName string
	sink     pipeline.Sink
	// publishes says that the sink has topics, and not tables.
	publishes bool
	// source is set in the streams that ledgers returns.
	source  pipeline.Source
	options []pipeline.Option
	// migrate creates what the sink needs, and script says how an administrator would.
	migrate func(context.Context) error
	script  func() string
}

// wiring is a file turned into library calls. Making it sends nothing to any server, except as chooseMaskKey says.
type wiring struct {
	file   *config.File
	client *mongo.Client
	log    *kafka.Source
	// connected says that the source can be used.
	connected bool
	streams   []stream
	closers   []func(context.Context)
}

// wired runs a command's body with the file's sinks, and its source too if needsSource.
func (a *app) wired(ctx context.Context, needsSource bool, body func(*wiring) error) error {
	file, err := a.load()
	if err != nil {
		return err
	}
	w := &wiring{file: file}
	defer w.close()
	for _, sink := range file.Sinks {
		if err := w.addSink(ctx, a, sink); err != nil {
			a.accepted = errors.Is(err, errLedgerUnread)
			return fmt.Errorf("%s: sinks.%s.%w", a.path, sink.Name, err)
		}
	}
	w.connected = needsSource || file.Source.Kafka != nil
	if w.connected { // only a log knows its streams
		if err := w.connectSource(); err != nil {
			return fmt.Errorf("%s: source.%w", a.path, err)
		}
	}
	a.accepted = true
	return body(w)
}

func (w *wiring) addSink(ctx context.Context, a *app, sink config.Sink) (err error) {
	policy := w.file.Recovery
	policy.OnBadEvent = sink.OnBadEvent
	s := &stream{
		name: w.file.Name + "/" + sink.Name, sinkName: sink.Name, publishes: sink.Kafka != nil,
		options: []pipeline.Option{
			pipeline.WithLanes(sink.Lanes), pipeline.WithLease(w.file.Lease), pipeline.WithLogger(a.log),
			pipeline.WithCopyRate(w.file.Source.MongoDB.CopyRate),
			pipeline.WithPolicy(policy),
		},
	}
	if a.bar != nil {
		s.options = append(s.options, pipeline.WithObserver(a.bar.observe))
	}
	if sink.Kafka != nil {
		err = w.useKafka(s, sink.Kafka)
	} else {
		err = w.usePostgres(ctx, s, sink)
	}
	w.streams = append(w.streams, *s)
	return err
}

func (w *wiring) connectSource() error {
	if k := w.file.Source.Kafka; k != nil {
		return w.connectLog(k)
	}
	client, err := connect.MongoDB(w.file.Source.MongoDB.URL.Reveal())
	if err != nil {
		return fmt.Errorf("mongodb.url: %w", err)
	}
	w.useMongoDB(client)
	return nil
}

func (w *wiring) useMongoDB(client *mongo.Client) {
	w.client, w.connected = client, true
	w.closers = append(w.closers, func(ctx context.Context) { _ = client.Disconnect(ctx) }) // the process is ending
}

// connectMongoDBIfQuick is for a command that works without the source too. Making a client looks up the name in a
// mongodb+srv:// URL, which takes long while DNS is down.
func (w *wiring) connectMongoDBIfQuick() {
	made := make(chan *mongo.Client, 1)
	go func() {
		client, _ := connect.MongoDB(w.file.Source.MongoDB.URL.Reveal()) // the commands that need it say what is wrong
		made <- client
	}()
	select {
	case client := <-made:
		if client != nil {
			w.useMongoDB(client)
		}
	case <-time.After(optionalLookupTimeout):
	}
}

func (w *wiring) connectLog(k *config.KafkaSource) error {
	tls, login, err := connect.Kafka(k.TLS, k.SASL)
	if err != nil {
		return err
	}
	var options []kafka.Option
	if k.Earliest {
		options = append(options, kafka.StartEarliest())
	}
	w.log = kafka.Read(kafka.Config{
		Brokers: k.Brokers, TLS: tls, SASL: login,
		TopicPrefix: k.TopicPrefix, Database: k.Database, Format: kafka.Format(k.Format), GroupID: k.GroupID,
	}, options...)
	w.closers = append(w.closers, func(context.Context) { w.log.Close() })
	return nil
}

// source returns the file's source. For MongoDB, the options override the file's.
func (w *wiring) source(overrides ...mongodb.Option) pipeline.Source {
	if w.log != nil {
		return w.log
	}
	c := w.file.Source.MongoDB
	options := []mongodb.Option{
		mongodb.WithDocuments(mongodb.Documents(c.Documents)), mongodb.WithReader(mongodb.Reader(c.Reader)), mongodb.WithNudge(c.Nudge),
	}
	switch c.Start.Kind {
	case config.StartNow:
		options = append(options, mongodb.StartNow())
	case config.StartTime:
		options = append(options, mongodb.StartAt(c.Start.Time))
	case config.StartCopy:
		options = append(options, mongodb.StartCopy())
	}
	options = append(options, overrides...)
	if c.Database == "" {
		return mongodb.WatchCluster(w.client, options...)
	}
	return mongodb.Watch(w.client.Database(c.Database), options...)
}

func (w *wiring) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var closing sync.WaitGroup
	for _, closer := range w.closers {
		closing.Go(func() { closer(ctx) })
	}
	go func() {
		closing.Wait()
		cancel()
	}()
	<-ctx.Done()
}
