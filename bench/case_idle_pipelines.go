package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

var pipelinesCase = benchCase{
	name: "pipelines", rounds: 1, measure: measurePipelines,
	about: func(events int) string {
		return fmt.Sprintf("%d pipelines in one process copy %d orders each and then idle for %s, with each sink",
			pipelineCount(events), ordersPerPipeline, idleWindow(events))
	},
}

const ordersPerPipeline = 100

var (
	pipelinesCPUGoal    = atMost(5)
	pipelinesMemoryGoal = atMost(150)
)

// pipelineCount is fifty by default.
func pipelineCount(events int) int { return max(2, events/1000) }

const pipelineConfiguration = `name: %[1]s_%[2]s
source: {mongodb: {url: "${MONGODB_URL}", database: %[1]s}}
sinks:
  %[3]s
`

// pipelineSinks has the sink of a pipeline, for the name of its collection.
var pipelineSinks = map[string]string{
	toPostgres.name: `readmodel: {postgres: {url: "${POSTGRES_URL}", tables: {%s: {}}}}`,
	toKafka.name:    `events: {kafka: {brokers: "${KAFKA_BROKERS}", partitions: 1, collections: [%s]}}`,
}

// The two processes idle side by side.
func measurePipelines(ctx context.Context, r *round) ([]figure, error) {
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	collections := make([]string, pipelineCount(r.events))
	for i := range collections {
		collections[i] = fmt.Sprint("pipeline_", i)
		if err := r.of(collections[i]).insertOrders(ctx, ordersPerPipeline, 0); err != nil {
			return nil, err
		}
	}
	var figures [len(sinks)][]figure
	group, running := errgroup.WithContext(ctx)
	for i, s := range sinks {
		group.Go(func() (err error) {
			figures[i], err = r.idlePipelines(running, s, collections)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, collection := range collections {
		for _, s := range sinks {
			if err := s.check(r.of(collection), ctx); err != nil {
				return nil, err
			}
		}
	}
	return slices.Concat(figures[:]...), r.exec(ctx, "drop table "+strings.Join(collections, ", "))
}

// idlePipelines measures a process that runs a directory with a pipeline for each collection.
func (r *round) idlePipelines(ctx context.Context, s sink, collections []string) (figures []figure, err error) {
	directory := r.Dir.Path(r.name + "_" + s.name)
	if err := os.Mkdir(directory, 0o700); err != nil {
		return nil, err
	}
	for _, collection := range collections {
		text := fmt.Sprintf(pipelineConfiguration, r.name, collection, fmt.Sprintf(pipelineSinks[s.name], collection))
		if err := os.WriteFile(filepath.Join(directory, collection+".yaml"), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	err = r.whileRunning(ctx, func(ctx context.Context, pid int) error {
		if err := r.awaitCopies(ctx, directory); err != nil {
			return err
		}
		figures, err = r.watchPipelines(ctx, s, pid)
		return err
	}, "-c", directory)
	return figures, err
}

func (r *round) awaitCopies(ctx context.Context, directory string) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		out, err := r.Tidemark(ctx, "status", "--json", "-c", directory)
		var reply struct{ Streams []rig.Status }
		if err == nil {
			err = json.Unmarshal(out, &reply)
		}
		if err != nil {
			return fmt.Errorf("wait for the copies: %w", err)
		}
		if !slices.ContainsFunc(reply.Streams, func(s rig.Status) bool { return s.State != "running" || s.Copied < ordersPerPipeline }) {
			return nil
		}
		time.Sleep(10 * statusInterval)
	}
}

// watchPipelines first lets half of the window pass, for what is left of the start.
func (r *round) watchPipelines(ctx context.Context, s sink, pid int) ([]figure, error) {
	window := idleWindow(r.events)
	if err := sleep.For(ctx, window/2); err != nil {
		return nil, err
	}
	before, err := cpuTime(ctx, pid)
	if err != nil {
		return nil, err
	}
	if err := sleep.For(ctx, window); err != nil {
		return nil, err
	}
	after, err := cpuTime(ctx, pid)
	if err != nil {
		return nil, err
	}
	resident, err := residentBytes(ctx, pid)
	if err != nil {
		return nil, err
	}
	figures := []figure{
		{name: s.name + ": % of a core", value: 100 * (after - before).Seconds() / window.Seconds(), decimals: 2, goal: pipelinesCPUGoal},
		{name: s.name + ": resident MiB", value: float64(resident) / (1 << 20), goal: pipelinesMemoryGoal},
	}
	if s.name != toPostgres.name {
		return figures, nil
	}
	var connections int
	err = r.Postgres.QueryRow(ctx, "select count(*) from pg_stat_activity where application_name like 'tidemark%'").Scan(&connections)
	return append(figures, figure{name: s.name + ": connections", value: float64(connections)}), err
}
