package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestRoundTrips(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"a span takes one":                             spanTakesOneRoundTrip,
		"a wrong assumption commits nothing":           wrongAssumptionCommitsNothing,
		"a rejected row is a wrong assumption":         rejectedRowIsAWrongAssumption,
		"rows that were encoded ahead are only reused": rowsEncodedAheadAreOnlyReused,
		"a large plan is stored once":                  largePlanIsStoredOnce,
		"a start does not grow with the tables":        startDoesNotGrowWithTheTables,
	})
}

func TestOneRoundTripBehindPgBouncer(t *testing.T) {
	t.Parallel()
	config, err := pgxpool.ParseConfig(integration.StartPostgres(t).PgBouncer())
	check(t, err)
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // for the test's own queries
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(t.Context()), config)
	check(t, err)
	defer pool.Close()
	r := &harness{T: t, pool: pool}
	defer r.release()
	largeCopyFailsAtItsFirstRow(r)
	rejectedRowIsAWrongAssumption(r)
	wrongAssumptionCommitsNothing(r)
}

// traffic counts what a pool's connections send.
type traffic struct {
	mu sync.Mutex
	// roundTrips counts the messages that ask the server to reply, and statements those that run a statement.
	roundTrips, statements, bytes int
}

// during returns the counts for what f sends.
func (c *traffic) during(f func()) (roundTrips, statements, bytes int) {
	c.mu.Lock()
	c.roundTrips, c.statements, c.bytes = 0, 0, 0
	c.mu.Unlock()
	f()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.roundTrips, c.statements, c.bytes
}

// countingConn relies on the driver to write only whole messages.
type countingConn struct {
	net.Conn
	counts *traffic
}

func (c countingConn) Write(data []byte) (int, error) {
	c.counts.mu.Lock()
	c.counts.bytes += len(data)
	for rest := data; len(rest) > 0 && rest[0] != 0; { // only the startup message begins with a zero
		if rest[0] == 'S' || rest[0] == 'Q' {
			c.counts.roundTrips++
		}
		if rest[0] == 'E' || rest[0] == 'Q' {
			c.counts.statements++
		}
		rest = rest[1+(int(rest[1])<<24|int(rest[2])<<16|int(rest[3])<<8|int(rest[4])):]
	}
	c.counts.mu.Unlock()
	return c.Conn.Write(data)
}

// countTraffic gives the harness a pool that counts. It sends no pings, which would depend on timing.
func (r *harness) countTraffic() *traffic {
	counts, config := new(traffic), r.pool.Config()
	config.ConnConfig.TLSConfig, config.ConnConfig.Fallbacks = nil, nil
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return countingConn{conn, counts}, err
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(r.Context()), config)
	r.must(err)
	r.Cleanup(pool.Close)
	r.pool = pool
	return counts
}

// storeLane fences, commits a lane with this plan in an attempt that assumes nothing, and returns the lane's row.
func (r *harness) storeLane(plan []byte) dedup.Row {
	r.Helper()
	r.must(r.lease.Fence(r.Context()))
	attempt, _, err := r.lease.Begin(r.Context(), 0)
	r.must(err)
	defer attempt.Rollback(r.Context())
	lane := checkpoint.NewLedger(at("a"), 1)[0]
	lane.Plan = plan
	r.must(attempt.Commit(r.Context(), lane))
	return dedup.Row{Epoch: r.lease.Epoch(), Lane: lane}
}

// assume applies the events in an attempt that assumes the row, and advances the row if that commits.
func (r *harness) assume(row *dedup.Row, events ...pipeline.Event) error {
	r.Helper()
	attempt, err := r.lease.(pipeline.ClaimAssumer).BeginAssuming(r.Context(), 0, *row, events)
	if err != nil || attempt == nil {
		r.Fatalf("no attempt has begun (%v)", err)
	}
	defer attempt.Rollback(r.Context())
	projecting, cancel := context.WithCancel(r.Context()) // as in the pipeline, this ends before the commit
	err = attempt.Project(projecting, events)
	cancel()
	next := row.Lane
	next.Applied += int64(len(events))
	if err == nil {
		err = attempt.Commit(r.Context(), next)
	}
	if err == nil {
		row.Lane = next
	}
	return err
}

func (r *harness) wantFailedAssumption(err error) {
	r.Helper()
	if !errors.Is(err, pipeline.ErrAssumptionFailed) {
		r.Fatalf("got %v, want a failed assumption", err)
	}
}

func numberedMirrors(n int) (mirrors []postgres.Projector) {
	for i := range n {
		mirrors = append(mirrors, postgres.Mirror("orders", pgx.Identifier{fmt.Sprintf(`t%d "{\,`, i)}))
	}
	return mirrors
}

func spanTakesOneRoundTrip(r *harness) {
	counts := r.countTraffic()
	r.start(parking, append(numberedMirrors(2), mirror(orders))...)
	row := r.storeLane(nil)
	for _, events := range [][]pipeline.Event{
		{insert(-1)},
		many(2000, func(i int) pipeline.Event { return insert(i, "note", strings.Repeat("x", 200)) }),
		{replace(1, "n", 7), remove(2), insert(-2)},
	} {
		// Besides one statement for each table and child, there are the begin, the claim, the check of the tables, the lane and the commit.
		roundTrips, statements, _ := counts.during(func() { r.must(r.assume(&row, events...)) })
		if roundTrips != 1 || statements != 4+5 {
			r.Errorf("%d events took %d round trips and %d statements", len(events), roundTrips, statements)
		}
	}
	r.want(`select count(*) || ' ' || sum(n) from orders`, "2001 7")
	r.want(`select state->>'applied' from tidemark.lanes`, "2004")
}

func wrongAssumptionCommitsNothing(r *harness) {
	r.start(halting, postgres.Mirror("orders", pgx.Identifier{"assumed"}))
	row := r.storeLane(nil)
	stale := row
	r.must(r.assume(&row, insert(0)))
	events := many(10, func(i int) pipeline.Event { return insert(i + 1) })

	r.wantFailedAssumption(r.assume(&stale, events...)) // APPLIED, or rewound

	holder, err := r.pool.Begin(r.Context())
	r.must(err)
	_, err = holder.Exec(r.Context(), `select from tidemark.lanes for update`)
	r.must(err)
	busy := r.assume(&row, events...)
	r.must(holder.Rollback(r.Context()))
	r.wantFailedAssumption(busy)

	r.sql(`insert into tidemark.parked (stream, key, target, collection, whole, event, reason) values ('s', '1', 'assumed', 'orders', false, '', '')`)
	r.wantFailedAssumption(r.assume(&row, events...))
	r.sql(`delete from tidemark.parked`)

	r.sql(`update tidemark.lanes set epoch = epoch + 1`)
	r.wantFailedAssumption(r.assume(&row, events...)) // deposed

	r.want(`select id from assumed`, "0")
	r.want(`select state->>'applied' from tidemark.lanes`, "1")
}

func rejectedRowIsAWrongAssumption(r *harness) {
	r.start(parking, append(numberedMirrors(1), mirror(orders))...)
	r.sql(`alter table orders add check (n > 0)`)
	r.fit("orders", false)
	row := r.storeLane(nil)
	inserts := many(10, func(i int) pipeline.Event { return insert(i, "n", 1) })
	r.must(r.assume(&row, inserts...))
	r.wantFailedAssumption(r.assume(&row, replace(1, "n", 2), replace(2, "n", -1)))
	r.wantFailedAssumption(r.assume(&row, replace(1, "n", 2), replace(2, "n", "two")))
	r.wantFailedAssumption(r.assume(&row, inserts...)) // a COPY meets the rows
	r.must(r.assume(&row, inserts...))                 // so they are now upserted
	r.want(`select sum(n) from orders`, "10")
	r.want(`select state->>'applied' from tidemark.lanes`, "20")
}

func rowsEncodedAheadAreOnlyReused(r *harness) {
	r.start(halting, mirror(orders))
	row, encoder := r.storeLane(nil), r.lease.(pipeline.AheadEncoder)
	events := []pipeline.Event{insert(1, "email", "ahead"), insert(2, "email", "old"), insert(3, "n", "bad")}
	encoder.EncodeAhead(r.Context(), 0, events)
	document := events[0].After()
	copy(document[strings.Index(string(document), "ahead"):], "later") // this shows which encoding is used
	r.must(r.assume(&row, events[0], insert(2, "email", "new")))
	r.want(`select email from orders order by id`, "ahead new")

	// The streams of a source's partitions share their mirrors, so one may fit a table while another has rows encoded ahead.
	events = []pipeline.Event{insert(4, "email", "ahead")}
	encoder.EncodeAhead(r.Context(), 0, events)
	document = events[0].After()
	copy(document[strings.Index(string(document), "ahead"):], "later")
	r.sql(`alter table orders alter email type varchar(5)`)
	r.fit("orders", false)
	r.must(r.assume(&row, events...))
	r.want(`select email from orders where id = 4`, "later")
}

func largePlanIsStoredOnce(r *harness) {
	counts := r.countTraffic()
	r.start(halting, mirror(orders))
	wantPlan := func(plan []byte, rows string) checkpoint.Ledger {
		r.Helper()
		record, err := r.sink.Read(r.Context(), "s")
		if err != nil || string(record.Ledger[0].Plan) != string(plan) {
			r.Fatalf("the plan has not come back (%v)", err)
		}
		r.want(`select count(*) from tidemark.plans`, rows)
		return record.Ledger
	}
	large := func(letter string) []byte { return fmt.Appendf(nil, `{"padding":%q}`, strings.Repeat(letter, 100_000)) }
	row := r.storeLane(large("a"))
	if _, _, bytes := counts.during(func() { r.must(r.assume(&row, insert(1))) }); bytes > 10_000 {
		r.Errorf("a commit has sent %d bytes", bytes)
	}
	stored := wantPlan(large("a"), "1")

	r.start(halting, mirror(orders)) // a new holder has not seen the plan
	r.must(r.lease.Fence(r.Context()))
	r.must(r.lease.Rewrite(r.Context(), stored, stored.Replan(large("b")), nil))
	wantPlan(large("b"), "1")

	r.sql(`create table kept as table tidemark.plans; update tidemark.plans set plan = '{}'`)
	if _, err := r.sink.Read(r.Context(), "s"); !errors.Is(err, checkpoint.ErrFormat) {
		r.Fatalf("a ledger with another plan than its own was read (%v)", err)
	}
	r.sql(`update tidemark.plans set plan = (select plan from kept)`)
	r.storeLane([]byte(`{}`))
	wantPlan([]byte(`{}`), "0")
}

func startDoesNotGrowWithTheTables(r *harness) {
	counts := r.countTraffic()
	start := func(tables int) {
		r.must(r.prepare(numberedMirrors(tables)...))
		var requests []pipeline.FitRequest
		for _, need := range r.sink.Needs() {
			requests = append(requests, pipeline.FitRequest{Target: need.Target})
		}
		_, err := r.sink.Read(r.Context(), "s")
		r.must(err)
		r.must(r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: "s", Group: "s"}))
		shapes, err := r.sink.FitMany(r.Context(), requests)
		r.must(err)
		destinations, err := r.sink.Inspect(r.Context(), "another", nil)
		r.must(err)
		for i, shape := range shapes {
			if shape.Occupied != (i == 1) || shape.OneLane != (i == 2) {
				r.Errorf("table %d has the shape %+v", i, shape)
			}
		}
		if len(shapes) != tables || len(destinations) != tables {
			r.Fatalf("%d tables have %d shapes and %d destinations", tables, len(shapes), len(destinations))
		}
	}
	const tables = 70 // more than one transaction creates
	r.must(r.prepare(numberedMirrors(tables)...))
	r.sql(`insert into "t1 ""{\," values ('1', '{}'); create unique index on "t2 ""{\," (doc)`)
	start(tables)
	fewRoundTrips, fewStatements, _ := counts.during(func() { start(3) })
	roundTrips, statements, _ := counts.during(func() { start(tables) })
	if roundTrips != fewRoundTrips || statements != fewStatements || roundTrips > 11 {
		r.Errorf("3 tables take %d round trips and %d statements, and %d take %d and %d", fewRoundTrips, fewStatements, tables, roundTrips, statements)
	}

	r.start(halting, numberedMirrors(tables)...)
	row := r.storeLane(nil)
	roundTrips, _, _ = counts.during(func() { r.must(r.assume(&row, many(5, func(i int) pipeline.Event { return insert(i + 2) })...)) })
	if scale := r.lease.(pipeline.BatchScaler).BatchScale(); roundTrips > 2 || scale < 2 { // the table with a unique key is written in order
		r.Errorf("a span for %d tables takes %d round trips, and then the scale of batches is %d", tables, roundTrips, scale)
	}
}
