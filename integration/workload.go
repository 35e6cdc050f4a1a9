package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// roundInterval leaves a small machine's cores to the servers and the stream.
	roundInterval = 5 * time.Millisecond
	// The workload stays within two windows of the stream, so that a slow projector is not left with
	// a backlog that it cannot clear. During an election it writes regardless.
	windowRounds = 50
)

// The codes of a write that met a shutdown or an election, which MongoDB labels only on writes that
// can be retried.
var electionCodes = []int{91, 133, 189, 10107, 11600, 11602, 13435, 13436}

// workload calls a scenario's Workload from a goroutine of its own.
type workload struct {
	cancel    context.CancelFunc
	finishing atomic.Bool
	done      chan struct{}
	// elections is raised as one begins and as it ends, so it is odd during one.
	elections             atomic.Int64
	rounds, ignoredErrors int // read them after done
}

func (run *failoverRun) startWorkload(ctx context.Context) *workload {
	w := &workload{done: make(chan struct{})}
	ctx, w.cancel = context.WithCancel(ctx)
	go func() {
		defer close(w.done)
		err := errors.New("the Workload ended its goroutine, as t.Fatal does: return an error instead")
		defer func() {
			if err != nil && ctx.Err() == nil {
				run.abort(err)
			}
		}()
		err = w.run(ctx, run)
	}()
	return w
}

func (w *workload) run(ctx context.Context, run *failoverRun) error {
	db := run.databases.MongoDB
	var window checkpoint.Time // the end of the last one
	for ; ctx.Err() == nil && !w.finishing.Load(); _ = sleep.For(ctx, roundInterval) {
		before := w.elections.Load()
		err := run.scenario.Workload(ctx, Round{MongoDB: db, N: w.rounds, Rand: rand.New(rand.NewPCG(run.seed, uint64(w.rounds)+1))})
		if err != nil {
			if calm := before%2 == 0 && before == w.elections.Load(); calm && !transient(err) {
				return fmt.Errorf("the Workload failed in round %d: %w", w.rounds, err)
			}
			w.ignoredErrors++
		}
		w.rounds++
		if w.rounds%windowRounds != 0 {
			continue
		}
		until(ctx, func() bool { return w.finishing.Load() || w.elections.Load()%2 == 1 || run.passed(ctx, window) })
		// A Mirror's changes are recorded by another target, which gets none until the mirrors have been copied.
		if window != 0 && run.gate.count() == 0 && !run.copying() {
			return fmt.Errorf("in %d rounds the Workload changed nothing in %v", windowRounds, run.scenario.collections())
		}
		if now, err := clusterTime(ctx, db); err == nil {
			window = now
		}
	}
	return nil
}

func transient(err error) bool {
	server, ok := errors.AsType[mongo.ServerError](err)
	return mongo.IsNetworkError(err) ||
		ok && (server.HasErrorLabel("RetryableWriteError") || slices.ContainsFunc(electionCodes, server.HasErrorCode))
}

// election makes the workload ignore its errors until the function that it returns is called.
func (w *workload) election() (over func()) {
	w.elections.Add(1)
	return func() { w.elections.Add(1) }
}

// finish lets the current round be the last. It is not cancelled, because a cancelled write could
// land after the comparison.
func (w *workload) finish() (finished func() bool) {
	w.finishing.Store(true)
	return closed(w.done)
}

// kill has a limit because a Workload may ignore its context.
func (w *workload) kill() {
	w.cancel()
	select {
	case <-w.done:
	case <-time.After(cleanupLimit):
	}
}

func (w *workload) String() string {
	return fmt.Sprintf("the workload ran %d rounds, of which %d failed in an election", w.rounds, w.ignoredErrors)
}
