package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// Failover runs a scenario's projectors through pipeline.Run, with a standby competing for the
// lease, while its workload writes and its faults strike. It logs the seed and what each fault did.
//
// It records each change in the projectors' own transaction. Once the stream has caught
// up, it compares that record with the change stream as the plain driver reads it, and then runs the
// scenario's Check. It fails the test with the seed, the schedule and the first change that was lost,
// doubled or out of order: among all changes with one lane, and among its document's with several.
// With Copy, each document must come once, as it was at the copy's time, and then each later change.
// A stream that halts, or a projector that keeps failing, fails the test with the runbook.
//
// A failure that begins with "lost", "doubled", "out of order" or "invented" is a bug in tidemark; please report it
// with the seed. A seed repeats the schedule but not the servers' timing, so a failure can take several runs to
// come back. Each copied document is also compared with MongoDB's snapshot at its time, unless the server has
// dropped that snapshot, as it does after five minutes.
//
// The kit adds the collection tidemark_end to the database, and one schema to Postgres. The oplog must hold the
// whole run, so do not use [SmallOplog]. A Mirror's copy is not recorded, so only Check can judge it.
//
// The record shows what committed. Only Check can show that the projectors did the right thing with
// it, and did nothing outside their transaction.
func Failover(t testing.TB, s Scenario) {
	t.Helper()
	if err := failover(t, s); err != nil {
		t.Fatal(err)
	}
}

// failoverRun is one run of a Scenario. Only the test's goroutine calls its methods, unless they say otherwise.
type failoverRun struct {
	scenario  Scenario
	t         testing.TB
	seed      uint64
	databases Databases
	stream    string
	applied   *appliedTable
	gate      gate
	reports   reports
	copy      initialCopy
	workload  *workload
	// abort ends the run's context with the reason that it cannot go on.
	abort context.CancelCauseFunc

	standby          *PostgresStandby // nil until a fault needs it
	runners          []*runner
	started          int  // how many runners have been started
	cursorOffPrimary bool // the cursor may be on a member that is no longer the primary
}

func failover(t testing.TB, s Scenario) error {
	t.Helper()
	seed, err := chooseSeed(s.Seed)
	if err == nil {
		err = s.complete(t)
	}
	if err != nil {
		return err
	}
	faults, err := chooseFaults(s.Faults, s.MongoDB, s.Postgres)
	if err != nil {
		return err
	}
	steps := newSchedule(seed, faults, s.Lanes)
	// Logged first, so that go test -v shows it even if a projector hangs or panics.
	t.Logf("seed %d, schedule: %s", seed, steps)

	run := &failoverRun{scenario: s, t: t, seed: seed, stream: freshDatabaseName()}
	run.databases = Databases{MongoDB: s.MongoDB.Database(), Postgres: s.Postgres.Pool()}
	if err := run.execute(steps); err != nil {
		t.Logf("the stream's log ends:\n%s", run.reports.logTail())
		return fmt.Errorf("%w\nseed: %d (to repeat, set %s=%[2]d)\nschedule: %[4]s", err, seed, seedEnv, steps)
	}
	return nil
}

// complete checks the scenario and fills in its defaults.
func (s *Scenario) complete(t testing.TB) error {
	t.Helper()
	s.Lanes = cmp.Or(s.Lanes, 1)
	switch {
	case len(s.Projectors) == 0 || s.Workload == nil:
		return errors.New("a Scenario needs Projectors and a Workload")
	case s.Lanes < 1 || s.Lanes > limits.MaxLanes:
		return fmt.Errorf("a Scenario has 1 to %d lanes, not %d", limits.MaxLanes, s.Lanes)
	}
	if s.MongoDB == nil {
		var size Option
		if os.Getenv(replicaSetKind.env) == "" {
			size = Members(3)
		}
		s.MongoDB = StartReplicaSet(t, size)
	}
	if s.Postgres == nil {
		s.Postgres = StartPostgres(t)
	}
	return nil
}

func (run *failoverRun) execute(steps schedule) error {
	run.t.Helper()
	ctx, abort := context.WithCancelCause(run.t.Context())
	defer abort(nil)
	run.abort = abort
	if run.scenario.Setup != nil {
		if err := run.scenario.Setup(ctx, run.databases); err != nil {
			return fmt.Errorf("the scenario's Setup failed: %w", err)
		}
	}
	want, err := run.runSchedule(ctx, steps)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err) // an abort makes other things fail
	}
	got, err := run.applied.read(ctx)
	if err == nil && run.scenario.Copy {
		want, err = run.expectedWithCopy(ctx, want, got)
	}
	if err == nil {
		err = compareChanges(want, got, run.scenario.Lanes == 1)
	}
	if err != nil {
		return err
	}
	run.t.Logf("%d changes took effect once and in order; %s", len(want), run.workload)
	if run.scenario.Check != nil {
		if err := run.scenario.Check(ctx, run.databases); err != nil {
			return fmt.Errorf("each change committed once, but the scenario's Check failed: %w", err)
		}
	}
	return nil
}

// runSchedule runs the stream through the schedule until it has caught up, and returns the source's
// changes. Nothing runs any more when it returns.
func (run *failoverRun) runSchedule(ctx context.Context, steps schedule) (want []change, err error) {
	run.t.Helper()
	run.applied, err = newAppliedTable(ctx, run.databases.Postgres)
	if err != nil {
		return nil, err
	}
	if run.scenario.Copy {
		if err := run.planCopy(ctx, len(steps)); err != nil {
			return nil, err
		}
		var watcher sync.WaitGroup
		watching, stop := context.WithCancel(ctx)
		watcher.Go(func() { run.watchCopy(watching) })
		defer watcher.Wait()
		defer stop()
	}
	defer run.stopRunners()
	if err := run.startRunners(ctx, run.scenario.Lanes); err != nil {
		return nil, err
	}
	start, err := clusterTime(ctx, run.databases.MongoDB)
	if err != nil {
		return nil, err
	}
	run.workload = run.startWorkload(ctx)
	defer run.workload.kill()

	for i, s := range steps {
		began := time.Now()
		did, err := run.inject(ctx, s)
		if err != nil {
			return nil, fmt.Errorf("fault %d, %s: %w", i+1, s.fault, err)
		}
		run.t.Logf("fault %d, %s (%.1f s): %s", i+1, s.fault, time.Since(began).Seconds(), did)
	}
	if err := run.finishCopy(ctx, steps[len(steps)-1].lanes); err != nil {
		return nil, err
	}
	if err := run.awaitCommit(ctx, run.runners...); err != nil {
		return nil, err
	}
	if err := run.await(ctx, "the Workload to return", run.workload.finish()); err != nil {
		return nil, err
	}
	want, end, err := readStream(ctx, run.databases.MongoDB, run.scenario.collections(), start)
	if err != nil {
		return nil, fmt.Errorf("read the change stream with the plain driver: %w", err)
	}
	return want, run.await(ctx, "the stream to catch up", func() bool { return run.passed(ctx, end) })
}

// collections returns those that the projectors name, each once.
func (s *Scenario) collections() []string {
	var names []string
	for _, need := range postgres.New(nil, s.Projectors...).Needs() {
		names = append(names, need.Collection)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// status reads the stream's status. Any goroutine may call it.
func (run *failoverRun) status(ctx context.Context) (pipeline.Status, error) {
	return pipeline.ReadStatus(ctx, run.stream, postgres.New(run.databases.Postgres))
}

// passed reports whether the ledger is complete through a time. Any goroutine may call it.
func (run *failoverRun) passed(ctx context.Context, at checkpoint.Time) bool {
	status, err := run.status(ctx)
	return err == nil && status.Mark.Through >= at
}

// await waits for a condition. If that takes too long, it says how the stream is doing.
func (run *failoverRun) await(ctx context.Context, what string, done func() bool) error {
	limited, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	if until(limited, done) || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	status, err := run.status(ctx)
	if err != nil {
		return fmt.Errorf("gave up waiting for %s: %w", what, err)
	}
	return fmt.Errorf("gave up waiting for %s; the stream is %s: %s", what, status.State, cmp.Or(status.Runbook, "it reports no fault"))
}
