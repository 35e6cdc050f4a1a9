package postgres_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/statusjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const shopOrders = 300

// shop runs releases of a projector on a real stream.
type shop struct {
	*harness
	orders *mongo.Collection
	source pipeline.Source
	// sinkPool is what the releases use. The readers and the test have others.
	sinkPool *pgxpool.Pool
	inserted int
}

func newShop(t *testing.T, pg *integration.Postgres, sinkURL string) *shop {
	database := integration.StartReplicaSet(t).Database()
	pool, err := pgxpool.New(context.WithoutCancel(t.Context()), sinkURL)
	check(t, err)
	t.Cleanup(pool.Close)
	s := &shop{harness: &harness{T: t, pool: pg.Pool()}, orders: database.Collection("orders"), source: mongodb.Watch(database), sinkPool: pool}
	ids := make([]int, shopOrders)
	for i := range ids {
		ids[i] = i
	}
	s.insert(ids...)
	return s
}

func (s *shop) insert(ids ...int) {
	var documents []bson.M
	for _, id := range ids {
		documents = append(documents, bson.M{"_id": id})
	}
	_, err := s.orders.InsertMany(s.Context(), documents)
	s.must(err)
	s.inserted += len(ids)
}

// insertAtBothEnds inserts one order that a copy under way has passed, and one that it has not.
func (s *shop) insertAtBothEnds() { s.insert(-s.inserted, s.inserted) }

// writing writes a row with the number n for each order, and first reads what the readers read.
func writing(n int, options ...postgres.ProjectorOption) postgres.Projector {
	return postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		var rows [][]any
		for _, c := range changes {
			rows = append(rows, []any{c.Key, n})
		}
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"entries"}, []string{"id", "n"}, pgx.CopyFromRows(rows))
		if err == nil {
			_, err = tx.Exec(ctx, oneEntry, "")
		}
		return err
	}, append(options, postgres.Named("entries"))...)
}

const oneEntry = `select n from entries where id = $1`

func entriesOf(columnType string) postgres.ProjectorOption {
	return postgres.Tables(`create table entries (id text, n ` + columnType + `)`)
}

var rebuilding = []pipeline.Option{
	pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild}), pipeline.WithLogger(slog.New(slog.DiscardHandler)),
}

// release is a process that runs or rebuilds the stream.
type release struct {
	sink  *postgres.Sink
	ended chan error
	stop  func()
}

func (s *shop) start(projectors []postgres.Projector, run func(context.Context, *postgres.Sink) error) *release {
	ctx, cancel := context.WithTimeout(s.Context(), 3*time.Minute)
	r, done := &release{sink: postgres.New(s.sinkPool, projectors...), ended: make(chan error, 1)}, make(chan struct{})
	go func() {
		defer close(done)
		r.ended <- run(ctx, r.sink)
	}()
	r.stop = func() {
		cancel()
		<-done
	}
	s.Cleanup(r.stop)
	return r
}

func (s *shop) deploy(projectors ...postgres.Projector) *release {
	return s.start(projectors, func(ctx context.Context, sink *postgres.Sink) error {
		// The rate leaves time for changes between the chunks.
		return pipeline.Run(ctx, "s", s.source, sink, append([]pipeline.Option{pipeline.WithCopyRate(shopOrders)}, rebuilding...)...)
	})
}

func (s *shop) rebuild(projectors ...postgres.Projector) *release {
	return s.start(projectors, func(ctx context.Context, sink *postgres.Sink) error {
		_, err := pipeline.Rebuild(ctx, "s", s.source, sink, []string{"entries"}, rebuilding...)
		return err
	})
}

// installTables creates a projector's empty tables, as the stream does when it starts.
func (s *shop) installTables(p postgres.Projector) error {
	return postgres.New(s.sinkPool, p).Reserve(s.Context(), pipeline.Reservation{Stream: "s", Group: "s"})
}

// wantEntries waits for the stream, and checks that each order has one row, with the number n.
func (s *shop) wantEntries(sink *postgres.Sink, n int) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	defer cancel()
	s.must(pipeline.Wait(ctx, "s", s.source, sink))
	s.want(summary, fmt.Sprintf("%d rows of %[1]d orders with {%d}", s.inserted, n))
}

const summary = `select format('%s rows of %s orders with %s', count(*), count(distinct id), array_agg(distinct n)) from entries`

// swapsWait returns an error unless that many swaps wait for a snapshot.
func (s *shop) swapsWait(sink *postgres.Sink, swaps int) error {
	status, err := pipeline.ReadStatusFor(s.Context(), "s", s.source, sink)
	if err != nil || strings.Count(status.Warning, "has a snapshot") != swaps || strings.Contains(status.Warning, "configuration differs") {
		return fmt.Errorf("the status is %+v (%w)", status, err)
	}
	return nil
}

// wantOldTables waits until the sink's own rebuild waits for its swap, and checks what the status says.
func (s *shop) wantOldTables(sink *postgres.Sink, want pipeline.Visibility) {
	s.Helper()
	integration.Eventually(s, "a swap that waits", func() error { return s.swapsWait(sink, 1) })
	status, err := pipeline.ReadStatus(s.Context(), "s", sink)
	s.must(err)
	asJSON, err := json.Marshal(statusjson.Of(status))
	s.must(err)
	saysStale := strings.Contains(status.Warning, "at their last commit")
	if !strings.Contains(string(asJSON), `"old_tables":"`+string(want)) || saysStale != (want == pipeline.VisibleStale) {
		s.Fatalf("the status is %s, want old tables that are %s", asJSON, want)
	}
}

// readWhole fails if it sees fewer orders than before, an order twice, or the rows of two releases.
func readWhole() func(context.Context, *pgxpool.Pool) error {
	before := shopOrders
	return func(ctx context.Context, pool *pgxpool.Pool) error {
		var rows, orders, numbers int
		err := pool.QueryRow(ctx, `select count(*), count(distinct id), count(distinct n) from entries, pg_sleep(0.005)`).Scan(&rows, &orders, &numbers)
		if err == nil && (rows != orders || orders < before || numbers != 1) {
			return fmt.Errorf("it sees %d rows of %d orders from %d releases, after %d orders", rows, orders, numbers, before)
		}
		before = orders
		return err
	}
}

func TestNoReaderSeesAPartialTableThroughRebuildsAndDeploys(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	s := newShop(t, pg, pg.URL())
	holdSwaps := func() func() {
		tx := s.beginReading(pgx.RepeatableRead, `select 1`)
		return func() { s.must(tx.Commit(t.Context())) }
	}
	other := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `update counter set n = n + 1`)
		return err
	}, postgres.Tables(`create table counter as select 0 as n`))

	// A projector that has made its own table adopts Tables. The first copy of the other target stays hidden.
	s.sql(`create table entries (id text, n integer)`)
	reset := postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `truncate entries`)
		return err
	})
	r := s.deploy(writing(0, reset))
	s.wantEntries(r.sink, 0)
	stopReading := keepReading(t, s.pool.Config(), readWhole())
	r.stop()
	s.must(s.installTables(other)) // the swap would not wait for a snapshot that is older than the empty table
	letSwap := holdSwaps()
	r = s.deploy(writing(1, entriesOf("integer"), reset), other)
	integration.Eventually(t, "both copies", func() error { return s.swapsWait(r.sink, 2) })
	s.want(`select n from counter`, "0")
	letSwap()
	s.wantEntries(r.sink, 1)

	// In a plain rebuild the old tables stay current.
	s.sql(`update entries set id = 'damaged' where id = '7'`)
	letSwap = holdSwaps()
	rebuild := s.rebuild(writing(1, entriesOf("integer"), reset), other)
	integration.Eventually(t, "the new tables", func() error {
		s.insertAtBothEnds()
		return s.swapsWait(r.sink, 1)
	})
	s.wantOldTables(r.sink, pipeline.VisibleCurrent)
	s.insertAtBothEnds()
	s.wantEntries(r.sink, 1)
	letSwap()
	s.must(<-rebuild.ended)
	s.wantEntries(r.sink, 1)
	s.want(`select id from entries where id in ('7', 'damaged')`, "7")

	// A release with a higher Version and another column type takes over from one that still runs.
	letSwap = holdSwaps()
	frozen, old := s.value(summary), r
	r = s.rebuild(writing(2, entriesOf("bigint"), postgres.Version(2)), other)
	s.wantOldTables(r.sink, pipeline.VisibleStale)
	for _, conn := range s.sinkPool.AcquireAllIdle(t.Context()) { // a reader may share the projector's pool and its SQL
		_, err := conn.Exec(t.Context(), oneEntry, "7")
		conn.Release()
		s.must(err)
	}

	// That release stops before its swap, and the old one must not go on. The next changes only the SQL.
	s.insertAtBothEnds()
	r.stop()
	if err := <-old.ended; !errors.Is(err, pipeline.ErrHalted) {
		t.Fatalf("the old release ended with %v", err)
	}
	r = s.deploy(writing(3, entriesOf("numeric"), postgres.Version(2)), other)
	s.wantOldTables(r.sink, pipeline.VisibleStale)
	s.insertAtBothEnds()
	s.want(summary, frozen)
	letSwap()
	s.insertAtBothEnds()
	s.wantEntries(r.sink, 3)
	s.want(`select n from counter`, fmt.Sprint(s.inserted))

	// A table that is dropped is filled again.
	stopReading()
	r.stop()
	s.sql(`drop table entries`)
	s.must(pipeline.Run(t.Context(), "s", s.source, r.sink, append([]pipeline.Option{pipeline.Once()}, rebuilding...)...))
	s.wantEntries(r.sink, 3)

	// A first copy does not replace someone else's table, even once a change to the SQL has made a rebuild of it.
	for _, table := range []string{"users", "staff"} {
		s.sql(`create table ` + table + ` as select 'Ada' as name`)
		idle := postgres.Project("orders", func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error { return nil },
			postgres.Tables(`create table `+table+` (name text)`))
		r := s.start([]postgres.Projector{idle}, func(ctx context.Context, sink *postgres.Sink) error {
			return pipeline.Run(ctx, "second", s.source, sink, rebuilding...)
		})
		integration.Eventually(t, "the refusal", func() error {
			s.want(`select name from `+table, "Ada")
			status, err := pipeline.ReadStatus(t.Context(), "second", r.sink)
			if err != nil || !strings.Contains(status.Runbook, table+", which it has not made") {
				return fmt.Errorf("the status is %+v (%w)", status, err)
			}
			return nil
		})
		r.stop()
	}
}

// dyingConn ends its process at a commit, either before the server has it or after the server has answered.
type dyingConn struct {
	net.Conn
	process *dyingProcess
}

type dyingProcess struct {
	// before says that the process dies before its second commit, and not after its first.
	before  bool
	commits atomic.Int32
	die     func()
}

func (c dyingConn) Write(data []byte) (int, error) {
	p := c.process
	if !bytes.Contains(data, []byte("update tidemark.lanes set state")) {
		return c.Conn.Write(data)
	}
	first := p.commits.Add(1) == 1
	if first && p.before {
		return c.Conn.Write(data)
	}
	if first {
		_, _ = c.Conn.Write(data)
		_, _ = c.Read(make([]byte, 1))
	}
	p.die()
	return 0, errors.Join(net.ErrClosed, c.Close())
}

func TestRebuildOfTablesSurvivesADeathAtEveryCommit(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	s := newShop(t, pg, pg.PgBouncer()+"&default_query_exec_mode=exec")
	r := s.deploy(writing(1, entriesOf("integer")))
	s.wantEntries(r.sink, 1)
	keepReading(t, s.sinkPool.Config(), readWhole())
	r.stop()

	for round := 0; ; round++ {
		ctx, cancel := context.WithCancel(t.Context())
		process, config := &dyingProcess{before: round%2 == 0, die: cancel}, s.sinkPool.Config()
		config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return dyingConn{conn, process}, err
		}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		s.must(err)
		sink := postgres.New(pool, writing(2, entriesOf("bigint"), postgres.Version(2)))
		_ = pipeline.Run(ctx, "s", s.source, sink, rebuilding...) // the table shows whether it has done any harm
		cancel()
		pool.Close()
		if s.value(`select distinct n from entries`) == "2" {
			break
		}
		if round > 200 {
			t.Fatal("the rebuild does not end")
		}
	}
	r = s.deploy(writing(2, entriesOf("bigint"), postgres.Version(2)))
	s.insertAtBothEnds()
	s.wantEntries(r.sink, 2)
}
