package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestIndexes(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"only the missing ones are built, and none is dropped":  onlyMissingIndexesAreBuilt,
		"a build holds up nobody, and another process waits":    aBuildHoldsUpNobody,
		"an interrupted build is done again":                    anInterruptedBuildIsDoneAgain,
		"names may be long or taken":                            indexNamesMayBeLongOrTaken,
		"partitions are indexed one by one":                     partitionsAreIndexedOneByOne,
		"a user who may not build one is given the SQL":         aRefusedIndexHasItsSQL,
		"a lasting failure is refused, and leaves nothing":      aLastingFailureIsRefused,
		"the script creates those that are missing, once again": theScriptCreatesIndexes,
	})
}

// allIndexes shows the indexes of the tables, other than their primary keys. It marks an invalid one with a !.
const allIndexes = `
select indrelid::regclass || ':' || replace(split_part(pg_get_indexdef(indexrelid), 'USING ', 2), ' ', '') || case when indisvalid then '' else '!' end
from pg_index join pg_class c on c.oid = indrelid where relnamespace = 'public'::regnamespace and not indisprimary order by 1`

func indexed(indexes ...mapping.Index) postgres.Projector {
	spec := orders
	spec.Indexes = indexes
	return mirror(spec)
}

var noLog = slog.New(slog.DiscardHandler)

func (r *harness) buildIndexes() error { return r.sink.BuildIndexes(r.Context(), "orders", noLog) }

// buildInBackground builds the indexes of a new sink, as another process would.
func (r *harness) buildInBackground(p postgres.Projector, log *slog.Logger) <-chan error {
	done := make(chan error, 1)
	go func() { done <- postgres.New(r.pool, p).BuildIndexes(r.Context(), "orders", log) }()
	return done
}

// holdBuilds begins a transaction that a concurrent build of an index on orders waits for.
func (r *harness) holdBuilds() (release func()) {
	tx, err := r.pool.Begin(r.Context())
	r.must(err)
	_, err = tx.Exec(r.Context(), `lock table orders in row exclusive mode`)
	r.must(err)
	return func() { _ = tx.Rollback(r.Context()) }
}

func (r *harness) awaitValue(query, want string) {
	r.Helper()
	integration.Eventually(r.T, query+" to give "+want, func() error {
		if got := r.value(query); got != want {
			return fmt.Errorf("it gives %s", got)
		}
		return nil
	})
}

func (r *harness) wantRemarks(texts ...string) {
	r.Helper()
	remarks := r.checkRemarks()
	for _, text := range texts {
		if !strings.Contains(remarks, text) {
			r.Errorf("%q is missing from: %s", text, remarks)
		}
	}
}

// runEach runs the statements that follow the last colon of a remedy, each in a transaction of its own.
func (r *harness) runEach(remedy string) {
	r.Helper()
	for statement := range strings.SplitSeq(remedy[strings.LastIndex(remedy, ": ")+1:], ";") {
		r.sql(statement)
	}
}

func onlyMissingIndexesAreBuilt(r *harness) {
	spec := mapping.Spec{
		Columns:  append([]mapping.Column{{Name: "tags", Type: "text[]"}}, orders.Columns...),
		Indexes:  []mapping.Index{{"id"}, {"n"}, {"email"}, {"email", "n"}, {"tags"}},
		Children: []mapping.Child{{Table: "items", Columns: orders.Children[0].Columns, Indexes: []mapping.Index{{"sku", "position"}}}},
	}
	r.start(halting, mirror(spec))
	r.sql(`create unique index mine on orders (n) include (email); create index partial on orders (email) where n > 0; create index on orders (n, email)`)
	r.wantRemarks(`the index on "orders" ("email", "n") will be built`)
	const all = "items:btree(sku,\"position\") orders:btree(email) orders:btree(email)WHERE(n>0) orders:btree(email,n) " +
		"orders:btree(n)INCLUDE(email) orders:btree(n,email) orders:gin(tags)"
	for range 2 {
		r.must(r.buildIndexes())
		r.want(allIndexes, all)
	}
	r.wantRemarks(`the table "orders" has its indexes`)

	spec.Indexes = []mapping.Index{{"email"}, {"email", "n"}}
	r.start(halting, mirror(spec))
	r.must(r.buildIndexes())
	r.want(allIndexes, all)
	_, advice, _ := strings.Cut(r.checkRemarks(), "is no longer listed")
	advice, _, _ = strings.Cut(advice, "\n")
	r.runEach(advice)
	r.want(allIndexes, strings.TrimSuffix(all, " orders:gin(tags)"))
}

// signalHandler calls a function for each record of a log.
type signalHandler struct {
	slog.Handler
	signal func()
}

func (signalHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h signalHandler) WithAttrs([]slog.Attr) slog.Handler { return h }

func (h signalHandler) Handle(context.Context, slog.Record) error {
	h.signal()
	return nil
}

// buildBehindAnother is buildInBackground, and returns once the build has seen that it must wait. It first logs then.
func (r *harness) buildBehindAnother(p postgres.Projector) <-chan error {
	r.Helper()
	hasLooked, signal := context.WithCancel(r.Context())
	defer signal()
	done := r.buildInBackground(p, slog.New(signalHandler{noLog.Handler(), signal}))
	select {
	case <-hasLooked.Done():
	case err := <-done:
		r.Fatalf("the build has not waited, and gives %v", err)
	case <-time.After(time.Minute):
		r.Fatal("the build has not seen the other one")
	}
	return done
}

func aBuildHoldsUpNobody(r *harness) {
	p := indexed(mapping.Index{"n"})
	r.start(halting, p)
	r.setForDatabase(`lock_timeout = 100`) // the build must lift it
	release := r.holdBuilds()
	defer release()
	first := r.buildInBackground(p, noLog)
	r.awaitValue(allIndexes, "orders:btree(n)!")
	r.awaitValue(`select count(*) from pg_stat_activity join pg_locks using (pid)
where datname = current_database() and waitstart < clock_timestamp() - interval '200ms'`, "1")
	r.setForDatabase(`lock_timeout = 0`)
	building := r.value(`select indexrelid from pg_index where not indisvalid`)
	second := r.buildBehindAnother(p)

	r.must(r.spanWithoutRefit(insert(1, "n", 1)))
	r.want(allOrders, "1=1")
	release()
	r.must(<-first)
	r.must(<-second)
	r.want(allIndexes, "orders:btree(n)")
	r.want(`select indexrelid from pg_index where indrelid = 'orders'::regclass and not indisprimary`, building)
	r.must(r.spanWithoutRefit(insert(2, "n", 2)))
}

func anInterruptedBuildIsDoneAgain(r *harness) {
	p := indexed(mapping.Index{"n"})
	r.start(halting, p)
	r.span(insert(1, "email", "a"), insert(2, "email", "a"))
	_, err := r.pool.Exec(r.Context(), `create unique index concurrently mine on orders (email)`)
	if err == nil {
		r.Fatal("the user's own index was meant to fail")
	}
	release := r.holdBuilds()
	defer release()
	done := r.buildInBackground(p, noLog)
	r.awaitValue(allIndexes, "orders:btree(email)! orders:btree(n)!")
	r.sql(`select pg_terminate_backend(pid) from pg_stat_progress_create_index where datname = current_database()`)
	if err := <-done; err == nil || recovery.Classify(err, recovery.SinkFailed).Cause == recovery.SinkRefused {
		r.Fatalf("a terminated build gives %v", err)
	}
	release()
	r.must(r.buildIndexes())
	r.want(allIndexes, "orders:btree(email)! orders:btree(n)")

	// A build releases its lock just before it commits the index as valid. This transaction stays at that point.
	const own = `indexrelid::regclass::text like '%\_tidemark\_%'`
	built := r.value(`select indexrelid from pg_index where ` + own)
	r.sql(`update pg_index set indisvalid = false where ` + own)
	finishing, err := r.pool.Begin(r.Context())
	r.must(err)
	defer func() { _ = finishing.Rollback(r.Context()) }()
	_, err = finishing.Exec(r.Context(), `update pg_index set indisvalid = true where `+own)
	r.must(err)
	done = r.buildBehindAnother(p)
	r.must(finishing.Commit(r.Context()))
	r.must(<-done)
	r.want(`select indexrelid from pg_index where `+own, built)
}

func indexNamesMayBeLongOrTaken(r *harness) {
	long := strings.Repeat("é", 30)
	p := mirror(mapping.Spec{
		Columns: []mapping.Column{{Name: long + `"'`, Type: mapping.TypeText}, {Name: long + `\`, Type: mapping.TypeText}},
		Indexes: []mapping.Index{{long + `"'`}, {long + `\`}},
	})
	const count = `select count(*) from pg_index where indrelid = 'orders'::regclass and indisvalid and not indisprimary`
	r.start(halting, p)
	r.must(r.buildIndexes())
	r.sql(`alter table orders rename to old_orders`) // its indexes keep their names
	r.start(halting, p)
	r.must(r.buildIndexes())
	r.want(count, "2")
	r.sql(`drop table orders;` + r.sink.Script())
	r.want(count, "2")
}

func partitionsAreIndexedOneByOne(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text) partition by range (id); create schema elsewhere;
create table low partition of orders for values from (0) to (10); create index mine on low (n);
create table high partition of orders default partition by hash (id);
create table even partition of high for values with (modulus 2, remainder 0); create unique index on even (n);
create table elsewhere.odd partition of high for values with (modulus 2, remainder 1)`)
	r.start(halting, indexed(mapping.Index{"n"}))
	r.must(r.buildIndexes())
	r.want(allIndexes, "even:btree(n) even:btree(n) high:btree(n) low:btree(n) orders:btree(n)")
	// Postgres would have chosen another name for an index that the statement on the table itself had to build.
	r.want(`select indrelid::regclass::text from pg_index where indexrelid::regclass::text like '%\_tidemark\_%' order by 1`, "elsewhere.odd even orders")
}

func aRefusedIndexHasItsSQL(owner *harness) {
	p := indexed(mapping.Index{"n"}, mapping.Index{"email"})
	owner.must(owner.prepare(p))
	r, _, remove := owner.otherUser()
	defer remove()
	r.start(halting, p)
	r.wantRemarks("problem: ", "create index concurrently")
	owner.runEach(r.fault(r.buildIndexes(), recovery.SinkRefused, "lacks an index").Remedy)
	r.must(r.buildIndexes())
	r.want(allIndexes, "orders:btree(email) orders:btree(n)")
}

func aLastingFailureIsRefused(r *harness) {
	r.start(halting, indexed(mapping.Index{"email"}, mapping.Index{"n"}))
	r.sql(`insert into orders select 1, 1, string_agg(md5(i::text), '') from generate_series(1, 200) i`)
	r.wantFault(r.buildIndexes(), recovery.SinkRefused, `"orders" ("email")`, "too long")
	r.want(allIndexes, "orders:btree(n)")

	r.sql(`alter table orders add notes json[]; insert into orders select i, i, md5(i::text) from generate_series(2, 20000) i; delete from orders where id = 1`)
	r.sink = postgres.New(r.pool, mirror(mapping.Spec{Columns: []mapping.Column{{Name: "notes", Type: "text[]"}}, Indexes: []mapping.Index{{"notes"}}}))
	r.wantFault(r.buildIndexes(), recovery.SinkRefused, "cannot index a column of that type")

	r.sink = postgres.New(r.pool, indexed(mapping.Index{"email"}))
	r.setForDatabase(`maintenance_work_mem = '1MB'`, `temp_file_limit = 0`)
	r.wantFault(r.buildIndexes(), recovery.SinkRefused, "temp_file_limit")
	r.want(allIndexes, "orders:btree(n)")

	r.sql(`create function forbid() returns event_trigger language plpgsql as $$begin raise 'ask the administrator'; end$$;
create event trigger forbid on ddl_command_start execute function forbid()`)
	r.wantFault(r.buildIndexes(), recovery.SinkRefused, "ask the administrator", "create index concurrently")
}

func theScriptCreatesIndexes(r *harness) {
	r.sql(postgres.New(r.pool, indexed()).Script() + `create index mine on orders (n)`)
	script := postgres.New(r.pool, indexed(mapping.Index{"n"}, mapping.Index{"email", "n"})).Script()
	r.sql(script + script)
	r.want(allIndexes, "orders:btree(email,n) orders:btree(n)")
}

func TestIndexesBehindPgBouncer(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	config, err := pgxpool.ParseConfig(pg.PgBouncer())
	check(t, err)
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(t.Context()), config)
	check(t, err)
	defer pool.Close()
	direct, r := &harness{T: t, pool: pg.Pool()}, &harness{T: t, pool: pool}
	direct.must(direct.prepare(indexed()))
	direct.setForDatabase(`lock_timeout = 300`)

	r.sink = postgres.New(pool, indexed(mapping.Index{"n"}))
	release := direct.holdBuilds()
	defer release()
	fault := r.fault(r.buildIndexes(), recovery.SinkRefused, "connection pooler")
	release()
	direct.setForDatabase(`lock_timeout = 0`)
	direct.runEach(fault.Remedy)
	r.want(allIndexes, "orders:btree(n)")
}
