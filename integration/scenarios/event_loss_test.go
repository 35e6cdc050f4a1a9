package scenarios

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// These tests try four ways in which a consumer of a change stream can lose an event: it reopens the source past an
// event whose claim is BUSY, it moves the mark past one, it reopens while a slow projection is in flight, or it resumes
// in the wrong way after an invalidate.

func TestBusyEventIsAppliedAfterTheSourceReopens(t *testing.T) {
	e, rs := newEnv(t)
	e.createCounts()
	r := e.runLibrary(e.watch(), e.sink(counter())).awaitRunning()
	release := e.holdLane(0)
	eventTime := e.insertOrder(1)
	r.awaitStatus("the claim to be BUSY", func(s pipeline.Status) bool { return len(s.Busy) > 0 && s.Lag > 0 })

	earlier := e.cursors()
	awaitClosed(t, "the stream to fail", rs.FailNextGetMore(133, resumableLabel))
	e.awaitNewCursor(earlier)
	e.insertOrder(2)
	r.awaitState(pipeline.StateBlocked)
	e.wantMarkBefore(eventTime)

	release()
	e.awaitCounts()
	r.awaitRunning().stop()
	e.wantEachChangeOnce()
}

func TestMarkWaitsForABusyEvent(t *testing.T) {
	for _, lanes := range []int{1, 2} {
		t.Run(fmt.Sprint(lanes, " lanes"), func(t *testing.T) {
			e, _ := newEnv(t)
			e.createCounts()
			r := e.runLibrary(e.watch(), e.sink(counter()), pipeline.WithLanes(lanes)).awaitRunning()
			laneOf := func(id int) int { return checkpoint.LaneOf(e.db.Name(), "orders", strconv.Itoa(id), lanes) }
			f := 2
			for lanes > 1 && laneOf(f) == laneOf(1) {
				f++
			}
			release := e.holdLane(laneOf(1))
			eventTime := e.insertOrder(1)
			e.insertOrder(f)

			s := e.awaitStatus("the stream to be blocked", func(s status) bool { return s.State == "blocked" && len(s.Busy) > 0 })
			e.wantText(s.Runbook, "BUSY since "+s.Busy[0].Since[:19], "Postgres backend")
			// The later event is applied only if it is in another lane.
			e.awaitTrue(fmt.Sprintf(`select count(*) = %d from counts`, lanes-1))
			e.wantMarkBefore(eventTime)

			release()
			e.awaitCounts()
			r.awaitRunning().stop()
			e.wantEachChangeOnce()
		})
	}
}

func TestBusyEventThatAnotherAttemptAppliesIsNotAppliedAgain(t *testing.T) {
	e, _ := newEnv(t)
	e.createCounts()
	sink := e.sink(counter())
	r := e.runLibrary(e.watch(), sink).awaitRunning()

	// The transaction does what an attempt does: it stores the event's effect and its position together.
	holder, err := e.pg.Pool().Begin(t.Context())
	e.must(err)
	defer holder.Rollback(t.Context()) //nolint:errcheck // It is committed below.
	var lane checkpoint.Lane
	e.must(holder.QueryRow(t.Context(), `select state from tidemark.lanes for update`).Scan(&lane))
	eventTime := e.insertOrder(1)
	e.insertOrder(2)
	r.awaitState(pipeline.StateBlocked)
	lane.Applied++
	e.must(lane.Checkpoint.Position.UnmarshalText(fmt.Appendf(nil, "0:82%016X:0", uint64(eventTime+1))))
	lane.Checkpoint.Time, lane.Checkpoint.Through, lane.Checkpoint.Token = eventTime, eventTime, ""
	_, err = holder.Exec(t.Context(), `with e as (insert into counts values ('1', 1, true)) update tidemark.lanes set state = $1`, lane)
	e.must(err)
	e.must(holder.Commit(t.Context()))

	e.awaitCounts()
	r.awaitRunning().stop()
	e.wantEachChangeOnce()
}

func TestSourceFailureDuringASlowProjectionLosesNothing(t *testing.T) {
	e, rs := newEnv(t)
	e.createCounts()
	began, finish := make(chan struct{}, 10), make(chan struct{})
	marks := make(chan checkpoint.Time, 10)
	slow := postgres.Project("orders", func(ctx context.Context, _ postgres.Tx, c pipeline.Change[bson.Raw]) error {
		if c.Key != "1" {
			return nil
		}
		began <- struct{}{}
		select {
		case <-finish:
		case <-ctx.Done():
		}
		s, err := pipeline.ReadStatus(ctx, defaultStream, e.sink())
		marks <- s.Mark.Through
		return err
	})
	r := e.runLibrary(e.watch(), e.sink(counter(), slow)).awaitRunning()
	eventTime := e.insertOrder(1)
	awaitClosed(t, "the slow projection to begin", began)
	earlier := e.cursors()
	awaitClosed(t, "the stream to fail", rs.FailNextGetMore(133, resumableLabel))
	// The projection lasts for a renewal of the lease, by when a stream that did not wait for it would have reopened.
	r.awaitReports(2)
	close(finish)
	e.insertOrder(2)

	e.awaitNewCursor(earlier)
	e.awaitCounts()
	r.stop()
	e.wantEachChangeOnce()
	if through := <-marks; through >= eventTime || len(marks) > 0 {
		t.Fatalf("the event at %s was projected %d times, and at the end of the first the mark was through %s", eventTime, 1+len(marks), through)
	}
}

// tamperedSource lets a test alter each resume intent before a reader is opened with it.
type tamperedSource struct {
	pipeline.Source
	tamper func(*recovery.Intent)
}

type tamperedFeed struct {
	pipeline.Feed
	pipeline.Resolver
	tamper func(*recovery.Intent)
}

func (m tamperedSource) Feed(r pipeline.Request) (pipeline.Feed, error) {
	feed, err := m.Source.Feed(r)
	resolver, _ := feed.(pipeline.Resolver)
	return tamperedFeed{feed, resolver, m.tamper}, err
}

func (m tamperedFeed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	m.tamper(&intent)
	return m.Feed.Reader(intent)
}

// staleReadSink answers the first read after a bid for the lease with an old ledger.
type staleReadSink struct {
	pipeline.Sink
	old pipeline.Record
	due atomic.Bool
}

func (s *staleReadSink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	s.due.Store(true)
	return s.Sink.Acquire(ctx, bid)
}

func (s *staleReadSink) Read(ctx context.Context, stream string) (pipeline.Record, error) {
	if s.due.Swap(false) {
		return s.old, nil
	}
	return s.Sink.Read(ctx, stream)
}

func TestWrongResumeIntentAfterAnInvalidateIsRejected(t *testing.T) {
	e, _ := newEnv(t)
	// A stream that is seconds behind reopens with a cursor on the whole cluster, which gets no invalidate event.
	// With the cluster time ahead of the clock, the stream never counts as behind.
	e.freezeClusterSecond()
	e.createCounts()
	continuePolicy := pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue})
	sink := e.sink(counter())
	e.runLibraryOnce(e.watch(), sink)
	e.insertOrder(1)
	e.runLibraryOnce(e.watch(), sink)
	old, err := sink.Read(t.Context(), defaultStream)
	e.must(err)

	// The tampering starts with the first intent that follows the invalidate.
	var sawInvalidate atomic.Bool
	var wrong atomic.Pointer[func(*recovery.Intent)]
	resumeAfter := func(i *recovery.Intent) { i.Method = recovery.ResumeAfter }
	staleToken := func(i *recovery.Intent) { i.Method, i.From.Token = recovery.StartAfter, old.Ledger.Mark().Token }
	wrong.Store(&resumeAfter)
	e.cursorsSince = time.Now()
	r := e.runLibrary(tamperedSource{e.watch(), func(i *recovery.Intent) {
		if i.From.Invalidated {
			sawInvalidate.Store(true)
			(*wrong.Load())(i)
		}
	}}, sink, continuePolicy).awaitRunning()
	r.awaitStatus("a plain cursor", func(pipeline.Status) bool { return e.cursorsOn(e.db.Name()) == 1 })
	e.must(e.db.Drop(t.Context()))
	awaitRejection := func(reason string) {
		t.Helper()
		r.awaitStatus("the rejection: "+reason, func(s pipeline.Status) bool { return strings.Contains(s.Runbook, reason) })
	}
	awaitRejection("needs startAfter")
	wrong.Store(&staleToken)
	awaitRejection("its token is not the stored one")
	r.awaitRecovering(recovery.ResumeRejected)
	if !sawInvalidate.Load() {
		t.Fatal("no intent followed the invalidate")
	}
	r.stop()

	// An intent that is right for a stale ledger is caught only by reading the ledger again.
	e.insertOrder(2)
	r = e.runLibrary(e.watch(), &staleReadSink{Sink: sink, old: old}, continuePolicy, pipeline.Once())
	e.must(r.wait())
	e.wantText(r.output(), "cause=resume-rejected")
	wantValue(e, `select string_agg(id || ':' || changes, ' ' order by id) from counts`, "1:1 2:1")
}

// cursorsOn counts the stream's cursors that were opened on a database.
func (e *env) cursorsOn(database string) int {
	n := 0
	for _, op := range e.cursors() {
		if strings.HasPrefix(op.NS, database+".") {
			n++
		}
	}
	return n
}
