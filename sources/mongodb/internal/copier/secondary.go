package copier

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// A chunk from a secondary is never stale, because its query names the stream's position, and the member answers only once
// it has that. This file decides how long to wait for it. The stream's changes wait too, so the wait is bounded. After a
// wait has failed, the changes continue, and a probe in the background finds out when a secondary has moved again.
// If none does within maxWait, the error becomes a recovery.ErrCopyBlocked, which ends a Once run or a command.

const (
	// The first wait lasts up to firstWait. Each that fails doubles the next, so that one is longer than a steady lag.
	firstWait = 5 * time.Second
	maxWait   = 40 * time.Second
	// slowWait is the shortest wait that shows a lag. After lagMemory without one, the limit is firstWait again.
	slowWait  = 200 * time.Millisecond
	lagMemory = 5 * time.Minute
	// probeTimeout bounds a probe, and probeEvery is the least time between the starts of two.
	probeTimeout = 3 * time.Second
	probeEvery   = time.Second

	codeNoMatchingMember = 133 // FailedToSatisfyReadPreference, from mongos
)

var (
	errSecondaryMissing = &recovery.Fault{
		Cause: recovery.SourceUnreachable, Err: errors.New("no documents are being read, because copy_from is secondary and no matching secondary is up"),
		Remedy: "Start one, check readPreferenceTags and maxStalenessSeconds in the MongoDB URL, or set copy_from to primary",
	}
	errSecondaryLags = &recovery.Fault{
		Cause: recovery.SourceUnreachable, Err: errors.New("no documents are being read, because copy_from is secondary and no matching secondary has reached the stream's position"),
		Remedy: "Check with rs.status() that one is up, is not locked and lags by less than 40 seconds, or set copy_from to primary",
	}
	errSecondaryLacksSnapshot = &recovery.Fault{
		Cause: recovery.SourceFailed, Err: errors.New("no documents are being read, because the secondary has no snapshot at the stream's position"),
		Remedy: "Check that its minSnapshotHistoryWindowInSeconds is well above the stream's lag, or set copy_from to primary",
	}
)

// obstacleError is a pipeline.ErrNoSnapshot whose text becomes the stream's warning.
type obstacleError struct{ fault *recovery.Fault }

func (e obstacleError) Error() string      { return e.fault.Err.Error() + ". " + e.fault.Remedy }
func (e obstacleError) Unwrap() error      { return e.fault }
func (obstacleError) Is(target error) bool { return target == pipeline.ErrNoSnapshot }

// blockedIfOld returns the fault as a recovery.ErrCopyBlocked if it began too long ago, and otherwise unchanged. A wrong
// setting gets less time, and needs that only because a member that has just been elected looks like one.
func blockedIfOld(fault *recovery.Fault, began time.Time) *recovery.Fault {
	limit := maxWait
	if fault.Cause == recovery.Misconfigured {
		limit = firstWait
	}
	if time.Since(began) < limit {
		return fault
	}
	return &recovery.Fault{Cause: fault.Cause, Err: fmt.Errorf("%w: %w", recovery.ErrCopyBlocked, fault.Err), Remedy: fault.Remedy}
}

// secondary is what a Copier knows about the secondaries from which it reads.
type secondary struct {
	client  *server.Client
	members *server.Secondaries

	checked   bool            // the deployment and the URL have been seen to allow a secondary
	reached   checkpoint.Time // a secondary had this time when the last chunk was read
	waitLimit time.Duration   // for the next wait
	lastLag   time.Time
	// lacksSnapshotSince is zero unless the last reads have found no snapshot.
	lacksSnapshotSince time.Time
	// outage is nil unless the last wait has failed.
	outage *outage
}

// outage lasts from a wait that has failed until a probe finds that a secondary has reached the time of that wait.
type outage struct {
	awaited   checkpoint.Time
	began     time.Time // when that wait began
	lastProbe time.Time
	probing   atomic.Bool
	// fault is the reason for the last failure, or nil once a probe has succeeded.
	fault atomic.Pointer[recovery.Fault]
}

// ReadsSecondary reports whether chunks are read from a secondary.
func (c *Copier) ReadsSecondary() bool { return c.secondary != nil }

// CheckMember returns a fault if chunks could never be read from the member that was asked for.
func (c *Copier) CheckMember(ctx context.Context) error {
	if c.secondary == nil {
		return nil
	}
	return c.secondary.members.CheckPossible(ctx, c.client)
}

// ProbeSecondary returns an error unless a secondary can soon read a collection as it was at t.
func (c *Copier) ProbeSecondary(ctx context.Context, ns pipeline.Namespace, t checkpoint.Time) error {
	return c.secondary.await(ctx, ns, t, probeTimeout, true)
}

// WhenReadable calls read once the member from which chunks are read has the snapshot.
func (c *Copier) WhenReadable(ctx context.Context, at Snapshot, ns pipeline.Namespace, read func() (pipeline.Chunk, error)) (pipeline.Chunk, error) {
	s := c.secondary
	if s == nil || !at.isConsistent() {
		return read()
	}
	waited, obstacle, err := s.awaitPosition(ctx, ns, at.Checkpoint.Through)
	switch {
	case err != nil:
		return pipeline.Chunk{}, err
	case obstacle != nil && at.latest: // the stream must not move during a first copy, so its session has to end
		return pipeline.Chunk{}, &recovery.Fault{Cause: recovery.SourceFailed, Err: obstacle.Err, Remedy: obstacle.Remedy}
	case obstacle != nil:
		return pipeline.Chunk{}, obstacleError{obstacle}
	}
	chunk, err := read()
	if err != nil {
		return pipeline.Chunk{}, s.explain(err)
	}
	chunk.Waited, s.lacksSnapshotSince = waited, time.Time{}
	return chunk, nil
}

// explain takes the error of a read. It names the secondary if that has lacked the snapshot for a while.
func (s *secondary) explain(err error) error {
	if !errors.Is(err, pipeline.ErrNoSnapshot) {
		s.reached = 0 // the member may have gone
		return err
	}
	if s.lacksSnapshotSince.IsZero() {
		s.lacksSnapshotSince = time.Now()
	}
	if errors.Unwrap(err) == nil && time.Since(s.lacksSnapshotSince) > firstWait {
		return obstacleError{blockedIfOld(errSecondaryLacksSnapshot, s.lacksSnapshotSince)}
	}
	return err
}

// awaitPosition waits until a secondary has reached t. It returns how long that took if the secondary lags, or else why
// no secondary can be read now.
func (s *secondary) awaitPosition(ctx context.Context, ns pipeline.Namespace, t checkpoint.Time) (waited time.Duration, obstacle *recovery.Fault, err error) {
	if s.outage != nil {
		if fault := s.outage.fault.Load(); fault != nil {
			s.probeIfDue(ctx, ns)
			return 0, blockedIfOld(fault, s.outage.began), nil
		}
		s.outage, s.lastLag = nil, time.Now()
	}
	if t <= s.reached {
		return 0, nil, nil
	}
	if time.Since(s.lastLag) > lagMemory {
		s.waitLimit = firstWait
	}
	began := time.Now()
	err = s.await(ctx, ns, t, s.waitLimit, !s.checked)
	if fault := asObstacle(err); fault != nil {
		if fault == errSecondaryLags {
			s.waitLimit = min(2*s.waitLimit, maxWait)
		}
		s.outage, s.checked = &outage{awaited: t, began: began}, false
		s.outage.fault.Store(fault)
		return 0, fault, nil
	}
	if err != nil {
		return 0, nil, err
	}
	s.checked, s.reached, waited = true, t, time.Since(began)
	if waited < slowWait {
		return 0, nil, nil
	}
	s.lastLag = time.Now()
	return waited, nil, nil
}

// probeIfDue starts a probe of the outage. The probe outlives the session, which ends at once during a first copy.
func (s *secondary) probeIfDue(ctx context.Context, ns pipeline.Namespace) {
	o := s.outage
	if o.probing.Load() || time.Since(o.lastProbe) < probeEvery {
		return
	}
	o.lastProbe = time.Now()
	o.probing.Store(true)
	go func() {
		defer o.probing.Store(false)
		// Any other error ends the outage too, so that the next wait reports it.
		o.fault.Store(asObstacle(s.await(context.WithoutCancel(ctx), ns, o.awaited, probeTimeout, true)))
	}()
}

// await waits up to a limit until a secondary has reached t. With check, it first makes sure that there can be one. It uses
// only the fields that never change, so any goroutine may call it.
func (s *secondary) await(ctx context.Context, ns pipeline.Namespace, t checkpoint.Time, limit time.Duration, check bool) error {
	if check {
		if err := s.members.CheckPossible(ctx, s.client); err != nil {
			return err
		}
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch err := s.members.Await(bounded, s.client, ns, t); {
	case err == nil || ctx.Err() != nil:
		return err
	case server.NoMemberFound(err), errcode.Of(err) == codeNoMatchingMember:
		return errSecondaryMissing
	case mongo.IsTimeout(err):
		return errSecondaryLags
	default:
		return err
	}
}

// asObstacle returns the fault in an error of await that says why no secondary can be read, or nil.
func asObstacle(err error) *recovery.Fault {
	fault, _ := errors.AsType[*recovery.Fault](err)
	return fault
}
