package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const statusInterval = 100 * time.Millisecond

var idleCase = benchCase{
	name: "idle", rounds: 1, measure: measureIdle,
	about: func(events int) string {
		return fmt.Sprintf("%s with no write to the source, for a process with each sink", idleWindow(events))
	},
}

var (
	idleGoal = atMost(1)
	noneGoal = atMost(0)
)

// idleWindow is by default twice the time between an idle MongoDB's own no-op writes, which move a stream on.
func idleWindow(events int) time.Duration { return time.Duration(events) * 400 * time.Microsecond }

// idleProcess is a process that has nothing to do.
type idleProcess struct {
	sink
	pid int
	// ledger reports each write, by its table or its key.
	ledger observer
	cpu    time.Duration
	writes ledgerWrites
}

type ledgerWrites struct{ lease, progress, other int }

func (w *ledgerWrites) add(key string) {
	switch kind, _, _ := strings.Cut(key, "/"); kind {
	case "streams", "heartbeat":
		w.lease++
	case "lanes", "ledger":
		w.progress++
	default:
		w.other++
	}
}

// The two processes idle side by side, each after it has applied one order.
func measureIdle(ctx context.Context, r *round) ([]figure, error) {
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	for _, s := range sinks {
		if err := r.begin(ctx, s, onlyOrders, topicPartitions); err != nil {
			return nil, err
		}
	}
	if err := r.insertOrders(ctx, 1, 0); err != nil {
		return nil, err
	}
	tables, err := r.observeLedgerTables(ctx)
	if err != nil {
		return nil, err
	}
	defer tables.close()
	topic, err := r.observeTopic("tidemark." + r.name + ".events.checkpoint")
	if err != nil {
		return nil, err
	}
	defer topic.close()
	since, err := r.oplogEnd(ctx)
	if err != nil {
		return nil, err
	}
	postgres, kafka := &idleProcess{sink: toPostgres, ledger: tables}, &idleProcess{sink: toKafka, ledger: topic}
	window := idleWindow(r.events)
	if err := postgres.whileIdle(ctx, r, func(ctx context.Context) error {
		return kafka.whileIdle(ctx, r, func(ctx context.Context) error {
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return postgres.watch(ctx, window) })
			group.Go(func() error { return kafka.watch(ctx, window) })
			return group.Wait()
		})
	}); err != nil {
		return nil, err
	}
	written, err := r.countWritesSince(ctx, since)
	return slices.Concat(postgres.figures(window), kafka.figures(window),
		[]figure{{name: "writes to MongoDB, from start to stop", value: float64(written), goal: noneGoal}}), err
}

// whileIdle does work once the process has caught up, and checks the sink after it.
func (i *idleProcess) whileIdle(ctx context.Context, r *round, work func(context.Context) error) error {
	if err := i.configure(r, onlyOrders); err != nil {
		return err
	}
	if err := r.whileRunning(ctx, func(ctx context.Context, pid int) error {
		i.pid = pid
		starting, cancel := context.WithTimeout(ctx, waitLimit)
		defer cancel()
		for {
			status, err := r.Status(starting)
			if err != nil {
				return fmt.Errorf("wait for the stream to catch up: %w", err)
			}
			if status.State == "running" && status.Applied == 1 {
				return work(ctx)
			}
			time.Sleep(statusInterval)
		}
	}); err != nil {
		return err
	}
	return i.check(r, ctx)
}

// watch first lets a tenth of the window pass, for what is left of the start.
func (i *idleProcess) watch(ctx context.Context, window time.Duration) error {
	if err := i.ledger.during(ctx, window/10, func(string) {}); err != nil {
		return err
	}
	before, err := cpuTime(ctx, i.pid)
	if err != nil {
		return err
	}
	if err := i.ledger.during(ctx, window, i.writes.add); err != nil {
		return err
	}
	after, err := cpuTime(ctx, i.pid)
	i.cpu = after - before
	return err
}

func (i *idleProcess) figures(window time.Duration) []figure {
	perMinute := func(what string, count int, g goal) figure {
		return figure{name: i.name + ": " + what + " a minute", value: float64(count) / window.Minutes(), goal: g}
	}
	return []figure{
		{name: i.name + ": % of a core", value: 100 * i.cpu.Seconds() / window.Seconds(), decimals: 2, goal: idleGoal},
		perMinute("lease renewals", i.writes.lease, goal{}),
		perMinute("progress writes", i.writes.progress, goal{}),
		perMinute("other writes", i.writes.other, noneGoal),
	}
}

func (r *round) observeLedgerTables(ctx context.Context) (observer, error) {
	rows, _ := r.Postgres.Query(ctx, "select format('tidemark.%I', tablename) from pg_tables where schemaname = 'tidemark'")
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string]) // has Query's error too
	if err != nil {
		return observer{}, fmt.Errorf("list the ledger's tables: %w", err)
	}
	return r.observeTables(ctx, "tg_table_name", tables...)
}
