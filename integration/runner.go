package integration

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const (
	// runnerLease makes a takeover quick, and yet outlasts the pauses of a busy machine.
	runnerLease = 2 * time.Second
	// selectionTimeout replaces the driver's thirty seconds, for which an outage would go unreported.
	selectionTimeout = 3 * time.Second
	// spareConns are a pool's connections beyond its lanes', for the ledger.
	spareConns = 2
)

// runner is one call of pipeline.Run with its own links and connections. It plays the part of a process.
type runner struct {
	name     string
	mongodb  *Link
	postgres *PostgresLink
	stop     context.CancelFunc
	stopped  chan struct{}
}

// startRunners starts two runners, and waits until one runs and the other stands by. Before that, a fault
// could be taken for a wrong address and end the run.
func (run *failoverRun) startRunners(ctx context.Context, lanes int) error {
	for range 2 {
		if err := run.startRunner(ctx, lanes); err != nil {
			return err
		}
	}
	a, b := run.runners[0], run.runners[1]
	settled := func(holder, standby *runner) bool {
		return run.reports.has(holder, 0, reportRunning) && run.reports.has(standby, 0, reportStandby)
	}
	return run.await(ctx, "the stream to start", func() bool { return settled(a, b) || settled(b, a) })
}

func (run *failoverRun) startRunner(ctx context.Context, lanes int) error {
	run.started++
	c := &runner{
		name:    fmt.Sprintf("process %d", run.started),
		mongodb: run.scenario.MongoDB.Link(), postgres: run.scenario.Postgres.Link(), stopped: make(chan struct{}),
	}
	config, err := pgxpool.ParseConfig(c.postgres.URL())
	if err != nil {
		return err
	}
	config.MaxConns = int32(max(lanes, run.scenario.Lanes+1) + spareConns)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	client, err := mongo.Connect(options.Client().ApplyURI(c.mongodb.URL()).SetServerSelectionTimeout(selectionTimeout))
	if err != nil {
		pool.Close()
		return err
	}

	start, rate := mongodb.StartNow(), pipeline.WithCopyRate(2*run.copy.chunk)
	if run.scenario.Copy {
		start = mongodb.StartCopy()
	}
	source := mongodb.Watch(client.Database(run.databases.MongoDB.Name()), append(slices.Clone(run.scenario.SourceOptions), start)...)
	var sink pipeline.Sink = postgres.New(pool, slices.Concat(run.scenario.Projectors, run.recorders(c))...)
	if run.scenario.wrapSink != nil {
		sink = run.scenario.wrapSink(sink)
	}
	logger := slog.New(slog.NewTextHandler(&run.reports, nil)).With("process", run.started)
	reporting := run.reportTo(ctx, c)
	ctx, c.stop = context.WithCancel(ctx)
	go func() {
		defer close(c.stopped)
		err := pipeline.Run(ctx, run.stream, source, sink, rate, reporting,
			pipeline.WithLanes(lanes), pipeline.WithLease(runnerLease), pipeline.WithLogger(logger))
		if err != nil {
			run.abort(err)
		}
		c.stop()
		c.cut()
		_ = client.Disconnect(ctx) // with the link cut, it can only close the connections
		pool.Close()
	}()
	run.runners = append(run.runners, c)
	return nil
}

func (c *runner) cut() {
	c.mongodb.Cut()
	c.postgres.Cut()
}

// stopRunners has a limit because Run waits for ever for a projector that ignores its context.
func (run *failoverRun) stopRunners() {
	for _, c := range run.runners {
		c.stop()
	}
	for _, c := range run.runners {
		select {
		case <-c.stopped:
		case <-time.After(waitLimit):
			run.t.Errorf("%s did not stop: a projector does not return when its context ends", c.name)
		}
	}
	run.runners = nil
}

func (run *failoverRun) otherRunner(c *runner) *runner {
	if c == run.runners[0] {
		return run.runners[1]
	}
	return run.runners[0]
}
