package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// commitGap lets a broker finish one transaction before the next begins. Without it, the time of a commit
// would include the broker's backoff.
const commitGap = 5 * time.Millisecond

// committer is a bare client of a sink.
type committer struct {
	// commit writes one row or record, in a transaction of its own.
	commit func(context.Context, rig.Row) error
	// count returns how many a reader finds.
	count func(context.Context) (int, error)
	close func()
}

// connectToPostgres commits with one prepared statement, in one round trip.
func (r *round) connectToPostgres(ctx context.Context) (committer, error) {
	if err := r.exec(ctx, "create table "+baselineTable+" (id text primary key, doc jsonb not null)"); err != nil {
		return committer{}, err
	}
	conn, err := pgx.ConnectConfig(ctx, r.Postgres.Config().ConnConfig)
	if err != nil {
		return committer{}, fmt.Errorf("connect the baseline: %w", err)
	}
	return committer{
		commit: func(ctx context.Context, row rig.Row) error {
			_, err := conn.Exec(ctx, "insert into "+baselineTable+" values ($1, $2)", row.ID, row.Doc)
			return err
		},
		count: func(ctx context.Context) (rows int, err error) {
			err = r.Postgres.QueryRow(ctx, "select count(*) from "+baselineTable).Scan(&rows)
			return rows, err
		},
		close: func() { _ = conn.Close(ctx) }, // all its work is committed
	}, nil
}

// connectToKafka's commit ends with the broker's answer, a little before a consumer could see the record.
func (r *round) connectToKafka(ctx context.Context) (committer, error) {
	if err := r.CreateTopic(ctx, r.topic(), 1); err != nil {
		return committer{}, err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Brokers()...), kgo.TransactionalID(r.name), kgo.DefaultProduceTopic(r.topic()),
		kgo.ProducerLinger(0), kgo.MetadataMinAge(rig.NewTopicWait))
	if err != nil {
		return committer{}, err
	}
	return committer{
		commit: func(ctx context.Context, row rig.Row) error {
			if err := client.BeginTransaction(); err != nil {
				return err
			}
			if err := client.ProduceSync(ctx, &kgo.Record{Key: []byte(row.ID), Value: row.Doc}).FirstErr(); err != nil {
				return err
			}
			return client.EndTransaction(ctx, kgo.TryCommit)
		},
		count: func(ctx context.Context) (records int, err error) {
			err = r.ReadTopic(ctx, r.topic(), func(_, _ []byte) error { records++; return nil })
			return records, err
		},
		close: client.Close,
	}, nil
}

// commitLatency measures a bare client that commits to the sink while MongoDB takes the load.
func (r *round) commitLatency(ctx context.Context, s sink, l load, result *latency) func() error {
	return r.part(ctx, "commit_"+s.name, func(part *round) error {
		client, err := s.connect(part, ctx)
		if err != nil {
			return err
		}
		defer client.close()
		if err := part.settle(ctx); err != nil {
			return err
		}
		*result, err = part.timeCommits(ctx, l, client)
		return err
	})
}

func (r *round) timeCommits(ctx context.Context, l load, client committer) (latency, error) {
	ctx, cancel := context.WithTimeout(ctx, l.lasts+waitLimit)
	defer cancel()
	// The first of each makes a connection or a collection.
	_, err := client.timeCommit(ctx, 0)
	if err := errors.Join(err, r.insertOrders(ctx, 1, l.noteBytes)); err != nil {
		return latency{}, err
	}
	var result latency
	var all timings
	group, working := errgroup.WithContext(ctx)
	writing, written := context.WithCancel(working)
	group.Go(func() (err error) {
		defer written()
		_, result.perSecond, err = r.writeSteadily(working, l)
		return err
	})
	group.Go(func() error {
		for more := true; more; more = sleep.For(writing, commitGap) == nil {
			took, err := client.timeCommit(working, 1+len(all))
			if err != nil {
				return err
			}
			all = append(all, took)
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return latency{}, err
	}
	if found, err := client.count(ctx); err != nil || found != 1+len(all) {
		return latency{}, errors.Join(fmt.Errorf("found %d of %d bare commits", found, 1+len(all)), err)
	}
	result.timings = all[len(all)/(warmUpEvery+1):]
	slices.Sort(result.timings)
	return result, nil
}

func (c committer) timeCommit(ctx context.Context, order int) (time.Duration, error) {
	row, err := readyMadeRow(order, 0)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := c.commit(ctx, row); err != nil {
		return 0, fmt.Errorf("make a bare commit: %w", err)
	}
	return time.Since(began), nil
}
