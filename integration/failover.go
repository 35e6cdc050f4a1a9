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
// Beside the projectors, and in their transaction, it records each change. Once the stream has caught
// up, it compares that record with the change stream as the plain driver reads it, and then runs the
// scenario's Check. It fails the test with the seed, the schedule and the first change that was lost,
// doubled or out of order: among all changes with one lane, and among its document's with several.
// With Copy, each document must come once, as it was at the copy's time, and then each later change.
// A stream that halts, or a projector that keeps failing, fails the test with the runbook.
//
// The record shows what committed. Only Check can show that the projectors did the right thing with
// it, and did nothing outside their transaction.
func Failover(t testing.TB, s Scenario) {
	t.Helper()
	if err := failover(t, s); err != nil {
		t.Fatal(err)
	}
}

// trial is one run of a Scenario. Its methods are for the test's goroutine unless they say otherwise.
type trial struct {
	Scenario
	t         testing.TB
	seed      uint64
	databases Databases
	stream    string
	record    *record
	gate      gate
	journal   journal
	copy      initialCopy
	load      *workload
	// abort ends the trial's context with the reason that it cannot go on.
	abort context.CancelCauseFunc

	contenders []*contender
	started    int  // contenders, in all
	strayed    bool // the cursor may be on a member that is no longer the primary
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

	tr := &trial{Scenario: s, t: t, seed: seed, stream: freshDatabaseName()}
	tr.databases = Databases{MongoDB: s.MongoDB.Database(), Postgres: s.Postgres.Pool()}
	if err := tr.run(steps); err != nil {
		t.Logf("the stream's log ends:\n%s", tr.journal.tail())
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

func (tr *trial) run(steps schedule) error {
	tr.t.Helper()
	ctx, abort := context.WithCancelCause(tr.t.Context())
	defer abort(nil)
	tr.abort = abort
	if tr.Setup != nil {
		if err := tr.Setup(ctx, tr.databases); err != nil {
			return fmt.Errorf("the scenario's Setup failed: %w", err)
		}
	}
	want, err := tr.play(ctx, steps)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err) // an abort makes other things fail
	}
	got, err := tr.record.read(ctx)
	if err == nil && tr.Copy {
		want, err = tr.owedUnderCopy(ctx, want, got)
	}
	if err == nil {
		err = judge(want, got, tr.Lanes == 1)
	}
	if err != nil {
		return err
	}
	tr.t.Logf("%d changes took effect once and in order; %s", len(want), tr.load)
	if tr.Check != nil {
		if err := tr.Check(ctx, tr.databases); err != nil {
			return fmt.Errorf("each change committed once, but the scenario's Check failed: %w", err)
		}
	}
	return nil
}

// play runs the stream through the schedule until it has caught up, and returns the source's
// changes. Nothing runs any more when it returns.
func (tr *trial) play(ctx context.Context, steps schedule) (want []change, err error) {
	tr.t.Helper()
	tr.record, err = newRecord(ctx, tr.databases.Postgres)
	if err != nil {
		return nil, err
	}
	if tr.Copy {
		if err := tr.planCopy(ctx, len(steps)); err != nil {
			return nil, err
		}
		var watcher sync.WaitGroup
		watching, stop := context.WithCancel(ctx)
		watcher.Go(func() { tr.watchCopy(watching) })
		defer watcher.Wait()
		defer stop()
	}
	defer tr.stopContenders()
	if err := tr.startContenders(ctx, tr.Lanes); err != nil {
		return nil, err
	}
	start, err := clusterTime(ctx, tr.databases.MongoDB)
	if err != nil {
		return nil, err
	}
	tr.load = tr.startWorkload(ctx)
	defer tr.load.kill()

	for i, s := range steps {
		began := time.Now()
		did, err := tr.inject(ctx, s)
		if err != nil {
			return nil, fmt.Errorf("fault %d, %s: %w", i+1, s.fault, err)
		}
		tr.t.Logf("fault %d, %s (%.1f s): %s", i+1, s.fault, time.Since(began).Seconds(), did)
	}
	if err := tr.finishCopy(ctx, steps[len(steps)-1].lanes); err != nil {
		return nil, err
	}
	if err := tr.awaitCommit(ctx, tr.contenders...); err != nil {
		return nil, err
	}
	if err := tr.await(ctx, "the Workload to return", tr.load.finish()); err != nil {
		return nil, err
	}
	want, end, err := readStream(ctx, tr.databases.MongoDB, tr.collections(), start)
	if err != nil {
		return nil, fmt.Errorf("read the change stream with the plain driver: %w", err)
	}
	return want, tr.await(ctx, "the stream to catch up", func() bool { return tr.passed(ctx, end) })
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

// status is for any goroutine.
func (tr *trial) status(ctx context.Context) (pipeline.Status, error) {
	return pipeline.ReadStatus(ctx, tr.stream, postgres.New(tr.databases.Postgres))
}

// passed reports whether the ledger is complete through a time. It is for any goroutine.
func (tr *trial) passed(ctx context.Context, at checkpoint.Time) bool {
	status, err := tr.status(ctx)
	return err == nil && status.Mark.Through >= at
}

// await waits for a condition. If that takes too long, it says how the stream is doing.
func (tr *trial) await(ctx context.Context, what string, done func() bool) error {
	limited, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	if until(limited, done) || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	status, err := tr.status(ctx)
	if err != nil {
		return fmt.Errorf("gave up waiting for %s: %w", what, err)
	}
	return fmt.Errorf("gave up waiting for %s; the stream is %s: %s", what, status.State, cmp.Or(status.Runbook, "it reports no fault"))
}
