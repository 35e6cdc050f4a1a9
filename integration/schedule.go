package integration

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/limits"
)

// Fault is something that [Failover] does to a stream. Each begins while a transaction is open in
// which the projectors have written. Later releases may add faults, also to the default.
type Fault string

// Faults of the links and of the stream's own processes. They work on any server.
const (
	// CutMongoDB resets the connections to MongoDB, and refuses new ones for a while.
	CutMongoDB Fault = "cut-mongodb"
	// SlowMongoDB delays the traffic to and from MongoDB by 5 to 30 ms, which sets off no timeout.
	SlowMongoDB Fault = "slow-mongodb"
	// CutPostgres resets the connections to Postgres, so that the open transaction is rolled back.
	CutPostgres Fault = "cut-postgres"
	// SlowPostgres delays the traffic to and from Postgres by as much.
	SlowPostgres Fault = "slow-postgres"
	// LoseCommitReply lets a transaction with changes commit, and drops the reply.
	LoseCommitReply Fault = "lose-commit-reply"
	// FreezeHolder stalls the holder's links until the standby has taken over and committed changes.
	// The holder's goroutines and timers go on; [Process.Freeze] stops a real process.
	FreezeHolder Fault = "freeze-holder"
	// RestartStream stops the holder and the standby with no chance to commit or to release the
	// lease, and starts two others. If the Scenario has several lanes, they have another number.
	// All of them run in the test's process, so a projector's variables survive.
	RestartStream Fault = "restart-stream"
)

// Faults that last until tidemark has given up waiting for a reply, which takes many seconds. They work on any
// server, and are injected only if the Scenario names them.
const (
	// SilenceMongoDB makes the holder's open connections to MongoDB go silent. New ones work.
	SilenceMongoDB Fault = "silence-mongodb"
	// SilencePostgres does the same to its connections to Postgres, where its transaction keeps its locks.
	SilencePostgres Fault = "silence-postgres"
)

// Faults that need a server which the test has started. On one that is named in the environment they are left out
// of the default.
const (
	// StepDown makes the primary, or each shard's, step down. MongoDB keeps cursors open, so the stream may not notice.
	StepDown Fault = "step-down"
	// KillPrimary kills the primary of a replica set, and then restarts it. It does not force a rollback.
	KillPrimary Fault = "kill-primary"
	// FailGetMore has the server answer the stream's next getMore with the error 43, 91, 10107 or 11601.
	FailGetMore Fault = "fail-getmore"
	// CrashPostgres kills Postgres, and then restarts it. The operating system's cache survives, unlike in a power cut.
	CrashPostgres Fault = "crash-postgres"
	// ReadOnlyPostgres leads Postgres's address to a standby for a while. The connections made then stay there.
	ReadOnlyPostgres Fault = "read-only-postgres"
	// OverloadMongoDB lets MongoDB run for only a tenth of the time, for a second or two.
	OverloadMongoDB Fault = "overload-mongodb"
	// OverloadPostgres does the same to Postgres.
	OverloadPostgres Fault = "overload-postgres"
)

var (
	defaultFaults = []Fault{
		CutMongoDB, SlowMongoDB, CutPostgres, SlowPostgres, LoseCommitReply, FreezeHolder, RestartStream,
		StepDown, KillPrimary, FailGetMore, CrashPostgres, ReadOnlyPostgres, OverloadMongoDB, OverloadPostgres,
	}
	allFaults = slices.Concat(defaultFaults, []Fault{SilenceMongoDB, SilencePostgres})
)

const seedEnv = "TIDEMARK_SEED"

// step is one fault with all that the seed decides about it. A fault uses what applies to it.
type step struct {
	fault Fault
	after int           // it strikes at this change, counted from the end of the last fault
	lasts time.Duration // the least time that a link stays broken
	delay time.Duration // of a slow link, each way
	code  int           // of a failed getMore
	lanes int           // from this step on
}

type schedule []step

func (s schedule) String() string {
	names := make([]string, len(s))
	for i, step := range s {
		names[i] = string(step.fault)
	}
	return strings.Join(names, ", ")
}

func newSchedule(seed uint64, faults []Fault, lanes int) schedule {
	// CursorNotFound, ShutdownInProgress, NotWritablePrimary and Interrupted.
	codes := []int{43, 91, 10107, 11601}
	draw := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most int) int { return least + draw.IntN(most-least+1) }
	var s schedule
	now := lanes
	for _, i := range draw.Perm(len(faults)) {
		for was := now; faults[i] == RestartStream && lanes > 1 && now == was; {
			now = between(2, min(lanes+1, limits.MaxLanes))
		}
		s = append(s, step{
			fault: faults[i],
			after: between(10, 60),
			lasts: time.Duration(between(100, 500)) * time.Millisecond,
			delay: time.Duration(between(5, 30)) * time.Millisecond,
			code:  codes[draw.IntN(len(codes))],
			lanes: now,
		})
	}
	return s
}

func chooseSeed(inScenario uint64) (uint64, error) {
	text := os.Getenv(seedEnv)
	if text == "" {
		return cmp.Or(inScenario, 1+rand.Uint64N(1e9)), nil // short enough to type
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, which is not a whole number", seedEnv, text)
	}
	return seed, nil
}

func chooseFaults(named []Fault, source MongoDB, sink *Postgres) ([]Fault, error) {
	check := func(f Fault) error { return cmp.Or(source.checkFault(f), sink.checkFault(f)) }
	if len(named) == 0 {
		return slices.DeleteFunc(slices.Clone(defaultFaults), func(f Fault) bool { return check(f) != nil }), nil
	}
	for _, f := range named {
		if !slices.Contains(allFaults, f) {
			return nil, fmt.Errorf("%q is not a fault; choose from %v", f, allFaults)
		}
		if err := check(f); err != nil {
			return nil, err
		}
	}
	return named, nil
}

func (rs *ReplicaSet) checkFault(f Fault) error {
	if rs.server == nil && (f == StepDown || f == KillPrimary || f == FailGetMore || f == OverloadMongoDB) {
		return replicaSetKind.errExternal("the fault " + string(f))
	}
	return nil
}

func (c *ShardedCluster) checkFault(f Fault) error {
	switch {
	case f == KillPrimary:
		return errors.New("the fault kill-primary needs a replica set, not a sharded cluster")
	case c.server == nil && (f == StepDown || f == FailGetMore || f == OverloadMongoDB):
		return clusterKind.errExternal("the fault " + string(f))
	}
	return nil
}

func (pg *Postgres) checkFault(f Fault) error {
	if pg.server == nil && (f == CrashPostgres || f == ReadOnlyPostgres || f == OverloadPostgres) {
		return postgresKind.errExternal("the fault " + string(f))
	}
	return nil
}
