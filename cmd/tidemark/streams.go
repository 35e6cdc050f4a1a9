package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const closeTimeout = time.Second // for saying goodbye to servers that may not answer

// stream is one sink of the file, ready to run.
type stream struct {
	name     string
	sinkName string
	sink     *postgres.Sink
	options  []pipeline.Option
}

// wiring is a file turned into library calls. Making it sends nothing to any server.
type wiring struct {
	file    *config.File
	source  *mongodb.Source
	streams []stream
	closers []func(context.Context)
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
			return fmt.Errorf("%s: sinks.%s.postgres.url: %w", a.path, sink.Name, err)
		}
	}
	if needsSource {
		if err := w.addSource(file.Source.MongoDB); err != nil {
			return fmt.Errorf("%s: source.mongodb.url: %w", a.path, err)
		}
	}
	a.accepted = true
	return body(w)
}

func (w *wiring) addSink(ctx context.Context, a *app, sink config.Sink) error {
	pool, err := connect.Postgres(ctx, sink.Postgres.URL.Reveal(), sink.Lanes)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, func(context.Context) { pool.Close() })
	mirrors := make([]postgres.Projector, len(sink.Postgres.Tables))
	for i, table := range sink.Postgres.Tables {
		from, into := table.Collection, pgx.Identifier{table.Name}
		if w.file.Source.MongoDB.Database == "" {
			from = table.Database + "." + table.Collection
		}
		if table.Schema != "" {
			into = pgx.Identifier{table.Schema, table.Name}
		}
		mirrors[i] = postgres.Mirror(from, into)
	}
	w.streams = append(w.streams, stream{
		name: w.file.Name + "/" + sink.Name, sinkName: sink.Name, sink: postgres.New(pool, mirrors...),
		options: []pipeline.Option{
			pipeline.WithLanes(sink.Lanes), pipeline.WithLease(w.file.Lease), pipeline.WithLogger(a.log),
			pipeline.WithPolicy(recovery.Policy{
				OnInvalidate:   recovery.Action(w.file.Recovery.OnInvalidate),
				OnShardRemoved: recovery.Action(w.file.Recovery.OnShardRemoved),
			}),
		},
	})
	return nil
}

func (w *wiring) addSource(c config.MongoDB) error {
	client, err := connect.MongoDB(c.URL.Reveal())
	if err != nil {
		return err
	}
	w.closers = append(w.closers, func(ctx context.Context) { _ = client.Disconnect(ctx) }) // the process is ending
	options := []mongodb.Option{
		mongodb.WithDocuments(mongodb.Documents(c.Documents)), mongodb.WithReader(mongodb.Reader(c.Reader)), mongodb.WithNudge(c.Nudge),
	}
	switch c.Start.Kind {
	case config.StartNow:
		options = append(options, mongodb.StartNow())
	case config.StartTime:
		options = append(options, mongodb.StartAt(c.Start.Time))
	case config.StartCopy: // refused if a stream turns out to have no checkpoint
	}
	if w.source = mongodb.WatchCluster(client, options...); c.Database != "" {
		w.source = mongodb.Watch(client.Database(c.Database), options...)
	}
	return nil
}

// inFileTerms puts the library's refusal to start in the words of the file.
func (w *wiring) inFileTerms(s stream, err error) error {
	if !errors.Is(err, mongodb.ErrNoStart) {
		return err
	}
	return &recovery.Fault{Cause: recovery.Misconfigured,
		Err: fmt.Errorf("%s: source.mongodb.start: the stream %s is new, and `start: copy` (the default) is not available in this version",
			w.file.Source.MongoDB.Start.Where, s.name),
		Remedy: "Set `start: now`, or an RFC 3339 time. Documents that exist already then get their rows when they next change"}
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
