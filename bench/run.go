package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

const (
	speedRounds = 3
	// slowRounds is for a case with many turns: one round in each order.
	slowRounds = 2
	// Peak memory depends little on the machine's load, and its backlogs take long to write.
	memoryRounds = 1
)

// benchCase is one workload.
type benchCase struct {
	name   string
	rounds int
	// needsWarmBroker is for a case that times single Kafka transactions.
	needsWarmBroker bool
	// about says what is measured, for a value of -events.
	about func(events int) string
	// measure does one round and checks its output. Every round returns the same figures, in the same order.
	measure func(ctx context.Context, r *round) ([]figure, error)
}

var measuringServers = rig.Options{
	// The oplog's default size follows the free disk space, and must hold the longest backlog.
	MongoDB:  servers.MongoOptions{CacheGB: 2, Args: []string{"--oplogSize", "16384"}},
	Postgres: servers.PostgresOptions{DefaultSettings: true},
}

func run(ctx context.Context, s settings, out, progress io.Writer) (err error) {
	fmt.Fprintln(progress, "Building tidemark, and starting MongoDB and Postgres.")
	r, err := rig.Start(ctx, measuringServers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := describeSetup(ctx, r, out); err != nil {
		return err
	}
	var goals summary
	warm := false
	for i, c := range s.cases {
		if c.needsWarmBroker && !warm {
			fmt.Fprintln(progress, "Warming the broker up.")
			if err := newRound(r, "warm", s.events, false).warmBroker(ctx); err != nil {
				return fmt.Errorf("warm the broker up: %w", err)
			}
			warm = true
		}
		fmt.Fprintf(out, "\n%s: %s\n", c.name, c.about(s.events))
		rounds := make([][]figure, cmp.Or(s.rounds, c.rounds))
		for n := range rounds {
			began := time.Now()
			this := newRound(r, fmt.Sprintf("case%d_round%d", i, n), s.events, n%2 == 1)
			rounds[n], err = c.measure(ctx, this)
			if err == nil {
				err = this.clear(ctx)
			}
			if err != nil {
				return fmt.Errorf("%s, round %d: %w", c.name, n+1, err)
			}
			fmt.Fprintf(progress, "  round %d of %d took %.0f s; every row is right\n", n+1, len(rounds), time.Since(began).Seconds())
		}
		results := resultsOf(rounds)
		goals.add(c.name, results)
		if err := report(out, results); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "\nAll goals of this run:")
	return report(out, goals.results())
}

func describeSetup(ctx context.Context, r *rig.Rig, out io.Writer) error {
	tidemark, err := r.Tidemark(ctx, "version")
	if err != nil {
		return err
	}
	var mongodb struct{ Version string }
	if err := r.MongoDB.Database("admin").RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Decode(&mongodb); err != nil {
		return fmt.Errorf("ask MongoDB for its version: %w", err)
	}
	var postgres, fsync, commit string
	if err := r.Postgres.QueryRow(ctx, `select current_setting('server_version'), current_setting('fsync'), current_setting('synchronous_commit')`).
		Scan(&postgres, &fsync, &commit); err != nil {
		return fmt.Errorf("ask Postgres for its settings: %w", err)
	}
	fmt.Fprintf(out, "%sMongoDB %s and Postgres %s (fsync %s, synchronous_commit %s), all on the same %d cores\n",
		tidemark, mongodb.Version, postgres, fsync, commit, runtime.NumCPU())
	return nil
}
