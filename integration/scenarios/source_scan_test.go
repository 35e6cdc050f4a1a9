package scenarios

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// writeUnwatchedChanges fills the oplog with changes that no stream watches, each with its own cluster time.
func (e *env) writeUnwatchedChanges(db *mongo.Database, changes int) {
	e.t.Helper()
	const documents = 2000
	c := db.Collection("noise")
	e.insertRange(c, 0, documents)
	for range changes / documents {
		_, err := c.UpdateMany(e.t.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
		e.must(err)
	}
}

// slowScans makes the server pause whenever a scan yields, so that a scan is long whatever the machine.
func (e *env) slowScans() {
	e.t.Helper()
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "setYieldAllLocksWait"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"waitForMillis": 50}}})
	e.adminCommand(bson.D{{Key: "setParameter", Value: 1}, {Key: "internalQueryExecYieldIterations", Value: 1000}})
}

// awaitMarkAfter waits until the stored mark has passed a time, and returns the mark's new time.
func (e *env) awaitMarkAfter(earlier checkpoint.Time) (at checkpoint.Time) {
	e.t.Helper()
	integration.Eventually(e.t, "the mark to move", func() error {
		at = e.mark().Time
		if at <= earlier {
			return fmt.Errorf("it is at %s", at)
		}
		return nil
	})
	return at
}

func TestLongScanFinishesUnderInterruptionsAndStoresItsProgress(t *testing.T) {
	e, rs := newEnv(t)
	e.createCounts()
	sink := e.sink(counter())
	e.runLibraryOnce(e.watch(), sink)
	e.insertOrder(1)
	e.writeUnwatchedChanges(rs.Database(), 150_000) // These go to another database.
	last := e.insertOrder(2)
	e.slowScans() // The scan now takes at least 7.5 seconds.

	link := rs.Link()
	e.runLibrary(mongodb.Watch(e.connect(link.URL()).Database(e.db.Name())), sink)
	// The connections are cut, as in a failover, each time that the mark has moved.
	var marks []checkpoint.Time
	for at := e.mark().Time; at < last; at = e.awaitMarkAfter(at) {
		marks = append(marks, at)
		link.Cut()
		link.Heal()
	}
	if len(marks) < 3 {
		t.Fatalf("the mark stood at %v during the scan, want at least 3 positions", marks)
	}
	e.awaitCounts()
	e.wantEachChangeOnce()
	integration.Eventually(t, "the stream to switch to a plain cursor", func() error {
		// A cursor whose connection was cut stays on the server, idle.
		reading := slices.DeleteFunc(e.cursors(), func(c serverCursor) bool { return !c.isBeingRead() })
		if len(reading) != 1 || !strings.HasPrefix(reading[0].NS, e.db.Name()+".") {
			return fmt.Errorf("the cursors that it reads are %+v", reading)
		}
		return nil
	})
}

func TestScanThatCannotProgressShowsAsBlocked(t *testing.T) {
	e, rs := newEnv(t, integration.Auth())
	e.createCounts()
	sink := e.sink(counter())
	e.useReadOnlyUser() // This user may not read the database with the unwatched changes.
	link := rs.Link()
	through, err := url.Parse(link.URL())
	e.must(err)
	address := editURL(t, e.config.MongoURL, func(u *url.URL) { u.Host = through.Host })
	source := mongodb.Watch(e.connect(address).Database(e.db.Name()), mongodb.StartNow())
	e.runLibraryOnce(source, sink)
	e.writeUnwatchedChanges(rs.Database(), 40_000)
	e.insertOrder(1)
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "setYieldAllLocksWait"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"waitForMillis": 1000}}})

	r := e.runLibrary(source, sink)
	// The connections are cut each time that the stream has begun to read a new cursor.
	var interrupted []serverCursor
	integration.Eventually(t, "the stream to be blocked", func() error {
		for _, c := range e.cursors() {
			if c.isBeingRead() && !c.isAmong(interrupted) {
				interrupted = append(interrupted, c)
				link.Cut()
				link.Heal()
			}
		}
		s, err := pipeline.ReadStatus(t.Context(), defaultStream, sink)
		e.must(err)
		if s.State != pipeline.StateBlocked || s.Cause != recovery.NoProgress || !strings.Contains(s.Runbook, "readAnyDatabase") {
			return fmt.Errorf("the status is %+v", s)
		}
		return nil
	})
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "setYieldAllLocksWait"}, {Key: "mode", Value: "off"}})
	e.awaitCounts()
	r.awaitState(pipeline.StateRunning)
}

func TestDenseBacklogSwitchesToAPlainCursor(t *testing.T) {
	e, rs := newEnv(t)
	var seen recorder[bson.Raw]
	sink := e.sink(seen.project("orders"))
	e.runLibraryOnce(e.watch(), sink)
	e.writeUnwatchedChanges(rs.Database(), 8000)
	e.insertRange(e.orders, 0, 30_000)
	// A stream that starts two seconds behind the server begins with the sampling cursor.
	e.awaitNextServerSecond()
	e.awaitNextServerSecond()
	e.slowScans() // This makes the unwatched changes too slow for a plain cursor.

	var sampled, plain, laterTimeouts atomic.Int64
	client := e.connectWithMonitor(e.mongo.URL(), &event.CommandMonitor{
		// On a slow machine a plain cursor can time out again, and the stream then rightly samples once more.
		Failed: func(_ context.Context, ev *event.CommandFailedEvent) {
			if ev.CommandName == "getMore" && ev.DatabaseName != "admin" && sampled.Load() > 0 {
				laterTimeouts.Add(1)
			}
		},
		Succeeded: func(_ context.Context, ev *event.CommandSucceededEvent) {
			batch, _ := ev.Reply.Lookup("cursor", "nextBatch").ArrayOK()
			events, _ := batch.Values()
			if ev.DatabaseName == "admin" {
				sampled.Add(int64(len(events)))
			} else {
				plain.Add(int64(len(events)))
			}
		},
	})
	e.runLibraryOnce(mongodb.Watch(client.Database(e.db.Name())), sink)
	if len(seen.changes) != 30_000 || sampled.Load() == 0 || sampled.Load() > 5400*(1+laterTimeouts.Load()) {
		t.Fatalf("%d changes were applied; %d were read by sampling and %d plainly", len(seen.changes), sampled.Load(), plain.Load())
	}
}
