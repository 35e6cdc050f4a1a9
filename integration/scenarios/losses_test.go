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

const resumableLabel = "ResumableChangeStreamError"

func isBusy(s pipeline.Status) bool { return len(s.Busy) > 0 }

func (w *world) wantMarkBefore(event checkpoint.Time) {
	w.t.Helper()
	if mark := w.mark(); mark.Through >= event {
		w.t.Fatalf("the mark is complete through %s, and the event at %s is not applied", mark.Through, event)
	}
}

func TestLossABusyEventIsProjectedAfterAReopen(t *testing.T) {
	w, rs := newWorld(t)
	w.createCounts()
	r := w.run(w.watch(), w.sink(counter())).ready()
	release := w.holdLane(0)
	e := w.insertOne(1)
	r.await("the claim to be BUSY", func(s pipeline.Status) bool { return isBusy(s) && s.Lag > 0 })

	await(t, "the stream to fail", rs.FailNextGetMore(133, resumableLabel))
	r.awaitLog("opening the source", 2)
	w.insertOne(2)
	r.awaitState(pipeline.StateBlocked)
	w.wantMarkBefore(e)

	release()
	w.awaitCounts()
	r.ready().stop()
	w.wantEachChangeOnce()
}

func TestLossBMarkWaitsForABusyEvent(t *testing.T) {
	for _, lanes := range []int{1, 2} {
		t.Run(fmt.Sprint(lanes, " lanes"), func(t *testing.T) {
			w, _ := newWorld(t)
			w.createCounts()
			r := w.run(w.watch(), w.sink(counter()), pipeline.WithLanes(lanes)).ready()
			laneOf := func(id int) int { return checkpoint.LaneOf(w.db.Name(), "orders", strconv.Itoa(id), lanes) }
			f := 2
			for lanes > 1 && laneOf(f) == laneOf(1) {
				f++
			}
			release := w.holdLane(laneOf(1))
			e := w.insertOne(1)
			w.insertOne(f)

			s := w.awaitStatus("the stream to be blocked", func(s status) bool { return s.State == "blocked" && len(s.Busy) > 0 })
			w.wantText(s.Runbook, "BUSY since "+s.Busy[0].Since[:19], "Postgres backend")
			w.awaitTrue(fmt.Sprintf(`select count(*) = %d from counts`, lanes-1)) // F goes on only in another lane
			w.wantMarkBefore(e)

			release()
			w.awaitCounts()
			r.ready().stop()
			w.wantEachChangeOnce()
		})
	}
}

func TestLossBEventThatItsHolderAppliesIsNotAppliedAgain(t *testing.T) {
	w, _ := newWorld(t)
	w.createCounts()
	sink := w.sink(counter())
	r := w.run(w.watch(), sink).ready()

	// The holder does what an attempt does: E's effect and E's position, in one transaction.
	holder, err := w.pg.Pool().Begin(t.Context())
	w.must(err)
	defer holder.Rollback(t.Context()) //nolint:errcheck // it is committed below
	var lane checkpoint.Lane
	w.must(holder.QueryRow(t.Context(), `select state from tidemark.lanes for update`).Scan(&lane))
	e := w.insertOne(1)
	w.insertOne(2)
	r.awaitState(pipeline.StateBlocked)
	lane.Applied++
	w.must(lane.Checkpoint.Position.UnmarshalText(fmt.Appendf(nil, "0:82%016X:0", uint64(e+1))))
	lane.Checkpoint.Time, lane.Checkpoint.Through, lane.Checkpoint.Token = e, e, ""
	_, err = holder.Exec(t.Context(), `with e as (insert into counts values ('1', 1, true)) update tidemark.lanes set state = $1`, lane)
	w.must(err)
	w.must(holder.Commit(t.Context()))

	w.awaitCounts()
	r.ready().stop()
	w.wantEachChangeOnce()
}

func TestLossCFailureDuringASlowProjection(t *testing.T) {
	w, rs := newWorld(t)
	w.createCounts()
	began, failed := make(chan struct{}, 10), make(chan struct{})
	marks := make(chan checkpoint.Time, 10)
	slow := postgres.Project("orders", func(ctx context.Context, _ postgres.Tx, c pipeline.Change[bson.Raw]) error {
		if c.Key != "1" {
			return nil
		}
		began <- struct{}{}
		select {
		case <-failed:
		case <-ctx.Done():
		}
		time.Sleep(150 * time.Millisecond) // the rest of the projection, which outlasts the first backoff
		s, err := pipeline.ReadStatus(ctx, counterStream, w.sink())
		marks <- s.Mark.Through
		return err
	})
	r := w.run(w.watch(), w.sink(counter(), slow)).ready()
	e := w.insertOne(1)
	await(t, "E's projection to begin", began)
	await(t, "the stream to fail", rs.FailNextGetMore(133, resumableLabel))
	close(failed)
	w.insertOne(2)

	r.awaitLog("opening the source", 2)
	w.awaitCounts()
	r.stop()
	w.wantEachChangeOnce()
	if through := <-marks; through >= e || len(marks) > 0 {
		t.Fatalf("E at %s was projected %d times, and at the end of the first the mark was through %s", e, 1+len(marks), through)
	}
}

// misled is a source whose readers are built from an intent that has been tampered with.
type misled struct {
	pipeline.Source
	tamper func(*recovery.Intent)
}

type misledFeed struct {
	pipeline.Feed
	pipeline.Resolver
	tamper func(*recovery.Intent)
}

func (m misled) Feed(r pipeline.Request) (pipeline.Feed, error) {
	feed, err := m.Source.Feed(r)
	resolver, _ := feed.(pipeline.Resolver)
	return misledFeed{feed, resolver, m.tamper}, err
}

func (m misledFeed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	m.tamper(&intent)
	return m.Feed.Reader(intent)
}

// staleOnce is a sink whose first reading of the ledger after a bid for the lease is an old one.
type staleOnce struct {
	pipeline.Sink
	old pipeline.Record
	due atomic.Bool
}

func (s *staleOnce) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	s.due.Store(true)
	return s.Sink.Acquire(ctx, bid)
}

func (s *staleOnce) Read(ctx context.Context, stream string) (pipeline.Record, error) {
	if s.due.Swap(false) {
		return s.old, nil
	}
	return s.Sink.Read(ctx, stream)
}

func TestLossDWrongIntentAfterAnInvalidateIsRejected(t *testing.T) {
	w, _ := newWorld(t)
	w.createCounts()
	goOn := pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue})
	sink := w.sink(counter())
	w.runOnce(w.watch(), sink)
	w.insertOne(1)
	w.runOnce(w.watch(), sink)
	old, err := sink.Read(t.Context(), counterStream)
	w.must(err)

	// The tampering starts with the first intent that follows the invalidate.
	var sawInvalidate atomic.Bool
	var wrong atomic.Pointer[func(*recovery.Intent)]
	resumeAfter := func(i *recovery.Intent) { i.Method = recovery.ResumeAfter }
	staleToken := func(i *recovery.Intent) { i.Method, i.From.Token = recovery.StartAfter, old.Ledger.Mark().Token }
	wrong.Store(&resumeAfter)
	w.cursorsSince = time.Now()
	r := w.run(misled{w.watch(), func(i *recovery.Intent) {
		if i.From.Invalidated {
			sawInvalidate.Store(true)
			(*wrong.Load())(i)
		}
	}}, sink, goOn).ready()
	r.await("a plain cursor", func(pipeline.Status) bool { return w.cursorsOn(w.db.Name()) == 1 })
	w.must(w.db.Drop(t.Context()))
	r.awaitLog("needs startAfter", 1)
	wrong.Store(&staleToken)
	r.awaitLog("its token is not the stored one", 1)
	r.awaitRecovering(recovery.ResumeRejected)
	if !sawInvalidate.Load() {
		t.Fatal("no intent followed the invalidate")
	}
	r.stop()

	// An intent that is right for a stale ledger is caught only by reading the ledger again.
	w.insertOne(2)
	r = w.run(w.watch(), &staleOnce{Sink: sink, old: old}, goOn, pipeline.Once())
	w.must(r.wait())
	w.wantText(r.output(), "cause=resume-rejected")
	wantValue(w, `select string_agg(id || ':' || changes, ' ' order by id) from counts`, "1:1 2:1")
}

// cursorsOn counts the stream's cursors that were opened on a database.
func (w *world) cursorsOn(database string) int {
	n := 0
	for _, op := range w.cursors() {
		if strings.HasPrefix(op.NS, database+".") {
			n++
		}
	}
	return n
}

type serverCursor struct {
	NS    string `bson:"ns"`
	Shard string `bson:"shard"`
	OpID  any    `bson:"opid"` // a number, or through mongos a string
}

// cursors lists the server's cursors that carry the stream's name.
func (w *world) cursors() []serverCursor {
	w.t.Helper()
	cursor, err := w.mongo.Client().Database("admin").Aggregate(w.t.Context(), []bson.M{
		{"$currentOp": bson.M{"idleCursors": true, "allUsers": true}},
		{"$match": bson.M{"cursor.originatingCommand.comment": w.file.Name + "/readmodel", "cursor.createdDate": bson.M{"$gte": w.cursorsSince}}},
	})
	w.must(err)
	var all []serverCursor
	w.must(cursor.All(w.t.Context(), &all))
	return all
}
