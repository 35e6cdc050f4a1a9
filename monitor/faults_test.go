package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const appName = "monitored"

// site is real servers, with a collection that the test adds to.
type site struct {
	t       *testing.T
	rs      *integration.ReplicaSet
	pg      *integration.Postgres
	db      *mongo.Database
	written int64 // since the streams under test began
	lastID  int
}

// node is what one process has: its links, its clients and its monitor.
type node struct {
	*Monitor
	toMongoDB  *integration.Link
	toPostgres *integration.PostgresLink
	client     *mongo.Client
	pool       *pgxpool.Pool
	stop       func() // its streams
	close      func() // its clients too
}

func newSite(t *testing.T) *site {
	s := &site{t: t, rs: integration.StartReplicaSet(t), pg: integration.StartPostgres(t)}
	s.db = s.rs.Database()
	s.must(s.db.CreateCollection(t.Context(), "orders"))
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

type projectFunc = func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error

func ignore(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error { return nil }

func (s *site) start(lease time.Duration, project projectFunc, streams ...string) *node {
	n := &node{Monitor: New(), toMongoDB: s.rs.Link(), toPostgres: s.pg.Link()}
	config, err := pgxpool.ParseConfig(n.toPostgres.URL())
	s.must(err)
	config.MaxConns, config.ConnConfig.RuntimeParams["application_name"] = 4, appName
	n.pool, err = pgxpool.NewWithConfig(context.Background(), config)
	s.must(err)
	n.client, err = mongo.Connect(options.Client().ApplyURI(n.toMongoDB.URL()).SetAppName(appName))
	s.must(err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, name := range streams {
		running.Go(func() {
			source, sink := mongodb.Watch(n.client.Database(s.db.Name()), mongodb.StartNow()), postgres.New(n.pool, postgres.Project("orders", project))
			if err := pipeline.Run(ctx, name, source, sink, n.Option(), pipeline.WithLease(lease), pipeline.WithLogger(slog.New(slog.DiscardHandler))); err != nil {
				s.t.Error(err)
			}
		})
	}
	n.stop = func() { cancel(); running.Wait() }
	n.close = sync.OnceFunc(func() {
		n.toMongoDB.Heal()
		n.toPostgres.Heal()
		n.stop()
		n.pool.Close()
		_ = n.client.Disconnect(context.Background()) // the count on the server tells
	})
	s.t.Cleanup(n.close)
	return n
}

// write adds one document, also right after an election.
func (s *site) write() {
	s.t.Helper()
	s.written, s.lastID = s.written+1, s.lastID+1
	integration.Eventually(s.t, "a write", func() error {
		_, err := s.db.Collection("orders").InsertOne(s.t.Context(), bson.M{"_id": s.lastID})
		if mongo.IsDuplicateKeyError(err) {
			return nil
		}
		return err
	})
}

func (s *site) await(n *node, role role, state pipeline.State, cause string) {
	s.t.Helper()
	integration.Eventually(s.t, fmt.Sprint(role, " ", state, " ", cause), func() error { return shows(s.t, n.Monitor, role, state, cause) })
}

// awaitWell waits until all of a node's streams run, and have applied each write once.
func (s *site) awaitWell(n *node, streams int) {
	s.t.Helper()
	integration.Eventually(s.t, "the streams to catch up", func() error {
		views := n.views()
		if len(views) != streams || slices.ContainsFunc(views, func(v view) bool { return v.State != pipeline.StateRunning || v.Applied != s.written }) {
			return fmt.Errorf("%d were written: %+v", s.written, views)
		}
		return nil
	})
}

func (s *site) awaitAbove(n *node, floor float64, name string, labels ...string) {
	s.t.Helper()
	integration.Eventually(s.t, fmt.Sprint(name, labels), func() error {
		if got := value(n.Monitor, name, labels...); got <= floor {
			return fmt.Errorf("it is %v, and not above %v", got, floor)
		}
		return nil
	})
}

func TestOnRealServers(t *testing.T) {
	s := newSite(t)
	s.noLeaksOver200Recoveries()
	s.eachFaultShowsAndPasses()
}

func (s *site) eachFaultShowsAndPasses() {
	const lease = 2 * time.Second
	s.written = 0
	n := s.start(lease, ignore, "faults")
	s.await(n, roleHolder, pipeline.StateRunning, "")
	s.awaitAbove(n, -1, "tidemark_lag_seconds")
	integration.Eventually(s.t, "the headroom", func() error {
		if headroom, found := metric(n.Monitor, "tidemark_oplog_headroom_seconds"); !found || headroom <= 0 || headroom > 3600 {
			return fmt.Errorf("it is %v", headroom)
		}
		return nil
	})

	// reopens is for a fault that may be over before its state can be seen.
	reopens := func(cause string, strike func()) {
		before := value(n.Monitor, "tidemark_reopens_total", "cause="+cause)
		strike()
		s.awaitAbove(n, before, "tidemark_reopens_total", "cause="+cause)
		integration.Eventually(s.t, "the cause among the recoveries", func() error {
			episodes := n.views()[0].episodes
			if !slices.ContainsFunc(episodes[max(0, len(episodes)-3):], func(e history.Episode) bool { return slices.Contains(e.Causes, recovery.Cause(cause)) }) {
				return fmt.Errorf("there are %+v", episodes)
			}
			return nil
		})
	}
	outage := func(server string, begin, end func()) {
		begin()
		s.await(n, roleHolder, pipeline.StateRecovering, server)
		end()
	}
	var standby *node
	for _, step := range []struct {
		fault  integration.Fault
		strike func()
	}{
		{integration.SlowMongoDB, func() { n.toMongoDB.Slow(50 * time.Millisecond) }},
		{integration.SlowPostgres, func() {
			const sum = "tidemark_commit_duration_seconds_sum"
			before := value(n.Monitor, sum)
			n.toPostgres.Slow(50 * time.Millisecond)
			s.write()
			s.awaitAbove(n, before+0.099, sum)
		}},
		{integration.CutMongoDB, func() { reopens("source-failed", func() { outage("source-", n.toMongoDB.Cut, n.toMongoDB.Heal) }) }},
		{integration.CutPostgres, func() { outage("sink-", n.toPostgres.Cut, n.toPostgres.Heal) }},
		{integration.FailGetMore, func() { reopens("source-failed", func() { s.rs.FailNextGetMore(6) }) }},
		{integration.LoseCommitReply, func() { reopens("sink-failed", func() { n.toPostgres.LoseCommitReply(); s.write() }) }},
		{integration.StepDown, s.rs.StepDown}, // a cursor outlives it
		{integration.KillPrimary, func() { reopens("source-failed", func() { outage("source-", s.rs.KillPrimary, s.rs.Restart) }) }},
		{integration.CrashPostgres, func() { outage("sink-", s.pg.Crash, s.pg.Restart) }},
		{integration.FreezeHolder, func() {
			standby = s.start(lease, ignore, "faults")
			s.await(standby, roleStandby, pipeline.StateRunning, "")
			n.toMongoDB.Stall()
			outage("sink-", n.toPostgres.Stall, func() { s.await(standby, roleHolder, pipeline.StateRunning, "") })
			n.toMongoDB.Heal()
			n.toPostgres.Heal()
			s.await(n, roleStandby, pipeline.StateRunning, "")
			n, standby = standby, n
		}},
		{integration.RestartStream, func() {
			n.stop()
			n = standby
			s.awaitAbove(n, 1, "tidemark_leases_taken_total")
		}},
	} {
		s.t.Log(step.fault)
		step.strike()
		s.write()
		s.awaitWell(n, 1)
		s.await(n, roleHolder, pipeline.StateRunning, "")
		n.toMongoDB.Heal()
		n.toPostgres.Heal()
	}
}
