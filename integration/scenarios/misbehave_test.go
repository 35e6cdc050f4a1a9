package scenarios

import (
	"context"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// These tests are about servers that half work. No lease that expires lets a standby rescue their streams.

// plainPool returns a pool with pgx's defaults, as a program would make it.
func (e *env) plainPool(url string) *pgxpool.Pool {
	e.t.Helper()
	pool, err := pgxpool.New(context.WithoutCancel(e.t.Context()), url)
	e.must(err)
	e.t.Cleanup(pool.Close)
	return pool
}

// onOwnDatabase returns an env like e whose tables and collections are in new databases.
func (e *env) onOwnDatabase(t *testing.T) *env {
	own := envOn(t, e.mongo, integration.StartPostgres(t))
	own.config.Lease = longLease
	return own
}

// Each case waits out a timeout, and uses little else meanwhile. So they all run at once, whatever -parallel says.
func TestStreamGoesOnAfterAConnectionGoesSilent(t *testing.T) {
	shared, rs := newEnv(t)
	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name string, test func(*env)) {
		cases.Go(func() { t.Run(name, func(t *testing.T) { test(shared.onOwnDatabase(t)) }) })
	}

	run("in a lookup", func(e *env) {
		link := rs.Link()
		e.config.MongoURL = link.URL()
		p := e.start()
		e.insertRange(e.orders, 0, 5)
		e.awaitMirror(e.orders, "orders")
		silent := link.SilenceAfter("tidemark lookup")
		e.update(e.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
		awaitClosed(e.t, "the lookup", silent)
		e.awaitMirror(e.orders, "orders")
		e.wantText(e.stop(p), "look up documents", "no reply in 15s")
		e.wantApplied(6)
	})

	run("in the copy, and then in a write", func(e *env) {
		source, sink := rs.Link(), e.pg.Link()
		e.config.MongoURL, e.config.PostgresURL, e.config.Start = source.URL(), sink.URL(), "copy"
		e.insertRange(e.orders, 0, 5)
		_, err := e.orders.InsertOne(e.t.Context(), bson.M{"_id": 5, "note": "a silent write"})
		e.must(err)
		read, write := source.SilenceAfter("tidemark copy"), sink.SilenceAfter("a silent write")
		p := e.launch()
		awaitClosed(e.t, "the copy's read", read)
		awaitClosed(e.t, "the write", write)
		e.insertRange(e.orders, 6, 7) // the silent request may have had the commit too, so only a later change shows that the stream goes on
		e.awaitMirror(e.orders, "orders")
		e.wantText(e.stop(p), "no reply in 15s", "the connection has gone silent")
	})

	run("to all of a program's own pool", func(e *env) {
		e.createCounts()
		link := e.pg.Link()
		r := e.runLibrary(e.watch(), postgres.New(e.plainPool(link.URL()), counter()), pipeline.WithLanes(2)).awaitRunning()
		e.t.Cleanup(link.Heal)
		stopWrites := e.startOrderWrites()
		e.awaitMoreCounts(20)
		link.Silence()
		e.awaitMoreCounts(50)
		stopWrites()
		e.awaitCounts()
		r.stop()
		e.wantEachChangeOnce()
	})

	run("in a projector's batch", func(e *env) {
		e.sql(`create table seen (id text primary key)`)
		link := e.pg.Link()
		projector := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
			var batch pgx.Batch
			batch.Queue(`insert into seen values ($1)`, "the key "+c.Key)
			return tx.SendBatch(ctx, &batch).Close()
		})
		r := e.runLibrary(e.watch(), postgres.New(e.plainPool(link.URL()), projector)).awaitRunning()
		e.t.Cleanup(link.Heal)
		link.SilenceAfter("the key 1")
		e.insertOrder(1)
		e.awaitTrue(`select count(*) = 1 from seen`)
		r.stop()
		e.wantText(r.output(), "the connection has gone silent")
	})

	run("in a connect of a program's own pool", func(e *env) {
		config, err := pgxpool.ParseConfig(e.pg.URL())
		e.must(err)
		// The pool's first connect hangs for as long as pgx lets it, and takes the pool's only place.
		var dialed atomic.Bool
		dial := config.ConnConfig.DialFunc
		config.MaxConns, config.ConnConfig.DialFunc = 1, func(ctx context.Context, network, address string) (net.Conn, error) {
			if !dialed.Swap(true) {
				<-ctx.Done()
			}
			return dial(ctx, network, address)
		}
		pool, err := pgxpool.NewWithConfig(e.t.Context(), config)
		e.must(err)
		e.t.Cleanup(pool.Close)
		e.createCounts()
		r := e.runLibrary(e.watch(), postgres.New(pool, counter())).awaitRunning()
		e.insertRange(e.orders, 0, 5)
		e.awaitCounts()
		r.stop()
	})

	run("in a commit to the MongoDB ledger", func(e *env) {
		link := rs.Link()
		client, err := mongo.Connect(options.Client().ApplyURI(link.URL()))
		e.must(err)
		e.t.Cleanup(func() { link.Heal(); _ = client.Disconnect(context.Background()) })
		write := func(context.Context, []atleastonce.Change[bson.Raw]) error { return nil }
		sink := atleastonce.New(write, atleastonce.MongoLedger(client.Database(e.db.Name())), atleastonce.Config{Collections: []string{"orders"}})
		r := e.runLibrary(e.watch(), sink).awaitRunning()
		silent := link.SilenceAfter("lanes.0")
		e.insertOrder(1)
		awaitClosed(e.t, "the commit", silent)
		e.insertOrder(2)
		r.awaitStatus("both changes", func(s pipeline.Status) bool { return s.Applied == 2 })
		r.stop()
		r.wantLogged("cause=sink-", 1)
	})

	run("between the holder alone and MongoDB", func(e *env) {
		link := rs.Link()
		e.config.MongoURL = link.URL()
		holder := e.startCounter()
		e.config.MongoURL = rs.URL()
		standby := e.launchCounter(false)
		e.pages[standby].awaitStandby()
		stopWrites := e.startOrderWrites()
		e.awaitMoreCounts(20)
		link.Stall()
		e.pages[standby].awaitHolder()
		e.awaitMoreCounts(20)
		stopWrites()
		e.pages[holder].awaitStandby()
		e.awaitCounts()
		e.wantText(e.stop(holder), "giving way")
		e.wantEachChangeOnce()
	})
}

func TestStreamFindsThePrimary(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lease = longLease
	e.createCounts()
	standby, link := e.pg.StartStandby(), e.pg.Link()
	page, monitored := newPage(t)
	r := e.runLibrary(e.watch(), postgres.New(e.plainPool(link.URL()), counter()), monitored).awaitRunning()
	stopWrites := e.startOrderWrites()
	e.awaitMoreCounts(20)
	link.LeadTo(standby)
	page.awaitReopens(4, recovery.SinkFailed, recovery.SinkUnreachable, recovery.SinkRefused)
	link.Heal()
	e.awaitMoreCounts(50)
	r.stop()
	e.wantText(r.output(), "leads to a standby")

	// The standby is the first of two hosts.
	standbyURL, err := url.Parse(standby.URL())
	e.must(err)
	both := editURL(t, e.pg.URL(), func(u *url.URL) { u.Host = standbyURL.Host + "," + u.Host })
	e.config.PostgresURL = both
	p := e.startCounter()
	e.awaitMoreCounts(20)
	stopWrites()
	e.awaitCounts()
	e.stop(p)
	e.wantEachChangeOnce()

	// A command that only reads still works on the standby alone, and a run says what is wrong.
	e.config.PostgresURL = standby.URL()
	e.tidemark(0, "status")
	e.config.Name = "other"
	e.wantText(e.tidemark(1, "run"), "Point the Postgres URL at the primary")
}

func TestPostgresRefusesOptionsAndConnections(t *testing.T) {
	e, _ := newEnv(t)
	for option, named := range map[string]string{
		"schema=public": `"schema"`, "currentSchema=public": `"currentSchema"`, "pgbouncer=true": `"pgbouncer"`, "statement_timeout=soon": `"statement_timeout"`,
	} {
		e.config.PostgresURL = editURL(t, e.pg.URL(), func(u *url.URL) { u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+option, "&") })
		e.wantText(e.tidemark(2, "run"), named, "Correct that option in the Postgres URL", "search_path=NAME")
	}

	// A role's limit gives the same error as max_connections, and leaves room for the test's own connections.
	e.sql(`create role limited login password 'pw' connection limit 9; create schema app authorization limited`)
	e.sql(`do $$ begin execute format('grant create on database %I to limited', current_database()); end $$`)
	e.config.PostgresURL = editURL(t, e.pg.URL(), func(u *url.URL) {
		u.User, u.RawQuery = url.UserPassword("limited", "pw"), strings.TrimPrefix(u.RawQuery+"&search_path=app", "&")
	})
	e.config.Lanes, e.config.Lease = 32, longLease
	p := e.start()
	release := e.holdLocks(`lock app.orders in share mode`) // Every lane now keeps its connection, and asks for one.
	e.insertRange(e.orders, 0, 500)
	e.awaitTrue(`select count(*) >= 2 from pg_stat_activity where usename = 'limited' and wait_event_type = 'Lock'`)
	e.pages[p].await("the warning", "/status", func(reply httpReply) bool { return strings.Contains(reply.body, "take turns") })
	release()
	e.awaitTrue(`select count(*) = 500 from app.orders`)
	e.awaitTrue(`select count(*) < 9 from pg_stat_activity where usename = 'limited'`)
	if output := e.stop(p); !strings.Contains(output, "take turns") || strings.Contains(output, "msg=recovering") {
		t.Errorf("want a warning and no fault:\n%s", output)
	}
}
