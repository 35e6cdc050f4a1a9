package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestTables(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"a swap keeps what users have attached":             swapKeepsAttachments,
		"a swap replaces every kind of object":              swapReplacesEveryKind,
		"a swap waits for older snapshots and for readers":  swapWaitsForReaders,
		"a swap fails no reader that locks in either order": swapFailsNoReader,
		"the first swap ignores earlier snapshots":          firstSwapIgnoresEarlierSnapshots,
		"a rebuild renews the types that the SQL creates":   rebuildRenewsOwnTypes,
		"a swap that would lose something says so":          swapNamesObstacles,
		"wrong SQL and other tables are refused":            wrongTablesAreRefused,
		"each set of tables has its own parked events":      tablesParkSeparately,
		"the last partition swaps":                          lastPartitionSwaps,
	})
}

const entriesTable = `create table entries (id text, n integer check (n >= 0));`

// entries appends a row for each change, so that a change that is applied twice shows.
func entries(sql string, options ...postgres.ProjectorOption) postgres.Projector {
	return postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[amount]) error {
		_, err := tx.Exec(ctx, `insert into entries (id, n) values ($1, $2)`, c.Key, c.Document.N)
		return err
	}, append(options, postgres.Named("entries"), postgres.Tables(sql))...)
}

const allEntries = `select id || '=' || n from entries order by id, n`

// tryInstall starts a sink as a holder does, and returns the error of creating its tables.
func (r *harness) tryInstall(bid pipeline.Bid, projectors ...postgres.Projector) (err error) {
	r.release()
	if err := r.prepare(projectors...); err != nil {
		return err
	}
	bid.Owner, bid.Lease, bid.Report = "test", time.Hour, report
	r.lease, err = r.sink.Acquire(r.Context(), bid)
	r.must(err)
	return r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: bid.Stream, Group: bid.Group})
}

var tablesBid = pipeline.Bid{Stream: "s", Group: "s", Park: true}

func stagedWalk() pipeline.Walk {
	return pipeline.Walk{ID: rand.Text(), Target: "entries", Mode: pipeline.WalkCopy, Rebuild: true, Staged: true}
}

// refill deploys the SQL, and fills new tables with the documents.
func (r *harness) refill(sql string, documents ...pipeline.Event) pipeline.Walk {
	r.Helper()
	r.must(r.tryInstall(tablesBid, entries(sql)))
	walk := r.begin(stagedWalk())
	r.span(chunkOf(walk, documents...)...)
	return walk
}

func (r *harness) trySwap(walk pipeline.Walk) (obstacle string) {
	r.Helper()
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) (err error) {
		obstacle, err = a.(pipeline.Swapper).Swap(ctx, walk)
		return err
	}))
	return obstacle
}

// swap tries until the swap's obstacle has the text, or until there is none if the text is empty.
func (r *harness) swap(walk pipeline.Walk, text string) {
	r.Helper()
	integration.Eventually(r, "the swap", func() error {
		switch obstacle := r.trySwap(walk); {
		case obstacle == "" && text != "":
			r.Fatalf("the tables were swapped, want the obstacle %q", text)
		case obstacle != "" && (text == "" || !strings.Contains(obstacle, text)):
			return fmt.Errorf("it waits because %s", obstacle)
		}
		return nil
	})
}

// role creates a role, whose name is unique on the server.
func (r *harness) role() string {
	name := "role_" + strings.ToLower(rand.Text())
	r.sql(`create role ` + name)
	return name
}

func swapKeepsAttachments(r *harness) {
	reader, owner := r.role(), r.role()
	spell := strings.NewReplacer("READER", reader, "OWNER", owner).Replace
	const v1 = `create table entries (id text primary key, n integer, at serial); create index by_n on entries (n)`
	r.swap(r.refill(v1, insert(1, "n", 1)), "")
	r.sql(spell(`
		create table notes (entry text references entries on delete cascade); insert into notes values ('1');
		create schema reports;
		create view reports."all %s" with (security_barrier) as select id, n from entries;
		create view total as select sum(n) from reports."all %s";
		comment on view total is 'it''s the sum'; comment on column total.sum is 'cents';
		grant select on total to READER with grant option; alter view total owner to OWNER;
		grant select on reports."all %s" to OWNER;
		grant select, update (n) on entries to READER; grant usage on entries_at_seq to public;
		alter table entries owner to OWNER;
		alter default privileges in schema public grant select on tables to READER;
		alter default privileges grant insert on tables to READER`))
	const attached = `
		select format('%s %s %s %s %s %s', oid::regclass, relowner::regrole, (select array_agg(a::text order by a::text) from unnest(relacl) a),
		              reloptions, obj_description(oid), col_description(oid, 1))
		from pg_class where relname in ('entries', 'entries_pkey', 'by_n', 'entries_at_seq', 'total', 'all %s')
		union all select attname || attacl::text from pg_attribute where attrelid = 'entries'::regclass and attacl is not null
		union all select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'notes'::regclass order by 1`
	before := r.value(attached)

	walk := r.refill(strings.Replace(v1, "n integer", "n bigint", 1)+`; create table added (n integer)`, insert(1, "n", 2), insert(2, "n", 3))
	r.want(`select sum from total`, "1")
	r.swap(walk, "")
	r.want(attached, before)
	r.want(`select sum || ' ' || pg_typeof(sum) from total`, "5 numeric")
	r.want(spell(`select has_table_privilege('READER', 'added', 'select')`), "true")
	r.span(insert(3, "n", 4))
	r.want(`select at from entries order by at`, "1 2 3")
	r.want(`select nspname from pg_namespace where nspname like 'tidemark%'`, "tidemark")
}

func swapReplacesEveryKind(r *harness) {
	const sql = `
		create extension if not exists citext;
		create type size as enum ('small', 'large');
		create domain amount as integer;
		create sequence numbers;
		create table entries (id citext, n amount, size size, at bigint default nextval('numbers')) partition by hash (id);
		create table entries_all partition of entries for values with (modulus 1, remainder 0);
		create table counts (n integer); insert into counts values (0);
		create function count_entry() returns trigger language plpgsql as $$ begin update counts set n = n + 1; return null; end $$;
		create trigger counted after insert on entries for each row execute function count_entry();
		create function sized(size) returns setof entries language sql as 'select * from entries where size is distinct from $1';
		create view large as select * from sized('small'::size);
		create statistics together on id, n from entries_all; -- the end`
	r.swap(r.refill(sql+"\ncreate table removed ()", insert(1, "n", 1)), "")
	walk := r.refill(sql, insert(1, "n", 2), insert(2, "n", 3))
	const state = `select n from counts union all select sum(n) from large union all select max(at) from entries`
	r.want(state, "1 1 1")
	r.swap(walk, "")
	r.want(state, "2 5 2")
	r.want(`select to_regclass('removed') is null`, "true")
}

func (r *harness) beginReading(level pgx.TxIsoLevel, query string) pgx.Tx {
	conn, err := pgx.ConnectConfig(r.Context(), r.pool.Config().ConnConfig)
	r.must(err)
	r.Cleanup(func() { _ = conn.Close(context.WithoutCancel(r.Context())) })
	tx, err := conn.BeginTx(r.Context(), pgx.TxOptions{IsoLevel: level})
	r.must(err)
	_, err = tx.Exec(r.Context(), query)
	r.must(err)
	return tx
}

func (r *harness) wantSum(tx pgx.Tx, want int) {
	r.Helper()
	var got int
	r.must(tx.QueryRow(r.Context(), `select coalesce(sum(n), 0) from entries`).Scan(&got))
	if got != want {
		r.Fatalf("a reader sees the sum %d, want %d", got, want)
	}
	r.must(tx.Commit(r.Context()))
}

// asOrdinaryUser returns a harness for the same database whose sink is not a superuser, and the name of its role.
func (r *harness) asOrdinaryUser() (ordinary *harness, user string) {
	user, config := r.role(), r.pool.Config()
	r.sql(fmt.Sprintf(`grant create on schema public to %[1]s; grant create on database %s to %[1]s`, user, config.ConnConfig.Database))
	config.ConnConfig.RuntimeParams["role"] = user
	pool, err := pgxpool.NewWithConfig(r.Context(), config)
	r.must(err)
	r.Cleanup(pool.Close)
	return &harness{T: r.T, pool: pool}, user
}

// The sink's user sees less of the readers' backends here, and does not own the table users.
func swapWaitsForReaders(readers *harness) {
	r, user := readers.asOrdinaryUser()
	defer r.release()
	readers.sql(`create table users (id text primary key); grant references on users to ` + user)

	const sql = `create table entries (id text, n integer, author text references users)`
	r.swap(r.refill(sql, insert(1, "n", 1), insert(2, "n", 2)), "")
	walk := r.refill(sql, insert(1, "n", 10))
	early := readers.beginReading(pgx.RepeatableRead, `select 1`)
	r.span(chunkOf(walk, insert(2, "n", 20))...)
	r.swap(walk, "has a snapshot")

	late, long := readers.beginReading(pgx.RepeatableRead, `select 1`), readers.beginReading(pgx.ReadCommitted, `select from entries`)
	r.wantSum(early, 3)
	r.swap(walk, fmt.Sprintf("backend %d is using", long.Conn().PgConn().PID()))
	r.wantSum(long, 3)
	r.swap(walk, "")
	r.wantSum(late, 30)
}

// keepReading runs read again and again on connections of its own, until the returned function is called. That fails
// the test if a read has failed.
func keepReading(t *testing.T, config *pgxpool.Config, reads ...func(context.Context, *pgxpool.Pool) error) (stop func()) {
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	check(t, err)
	var stopped atomic.Bool
	var readers sync.WaitGroup
	ctx := context.WithoutCancel(t.Context())
	for _, read := range reads {
		check(t, read(ctx, pool))
		readers.Go(func() {
			for !stopped.Load() {
				if err := read(ctx, pool); err != nil {
					t.Errorf("a reader has failed: %v", err)
					return
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		stopped.Store(true)
		readers.Wait()
		pool.Close()
	})
	t.Cleanup(stop)
	return stop
}

// At any moment, some of these readers have one table and are about to read the other.
func swapFailsNoReader(admin *harness) {
	r, _ := admin.asOrdinaryUser()
	defer r.release()
	sql := func(round int) string {
		return fmt.Sprintf(`%s create table rounds as select %d as n`, entriesTable, round)
	}
	r.swap(r.refill(sql(0), insert(1, "n", 0)), "")
	r.sql(`create view latest as select n from rounds`)
	inOrder := func(first, second string) func(context.Context, *pgxpool.Pool) error {
		return func(ctx context.Context, pool *pgxpool.Pool) error {
			var a, b int
			holding := fmt.Sprintf(`select n from %s, pg_sleep(0.02 + 0.08 * random())`, first)
			err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				return errors.Join(tx.QueryRow(ctx, holding).Scan(&a), tx.QueryRow(ctx, `select n from `+second).Scan(&b))
			})
			if err == nil && a != b {
				return fmt.Errorf("%s is from round %d, and %s from round %d", first, a, second, b)
			}
			return err
		}
	}
	config := admin.pool.Config()
	config.MaxConns = 4
	defer keepReading(r.T, config, inOrder("entries", "latest"), inOrder("entries", "rounds"), inOrder("rounds", "entries"), inOrder("latest", "entries"))()
	walk := r.refill(sql(1), insert(1, "n", 1))
	integration.Eventually(r, "the swap", func() error {
		obstacle := r.trySwap(walk)
		if parts := strings.Split(obstacle, "`"); len(parts) == 3 { // it advises a grant
			admin.sql(parts[1])
		}
		if obstacle != "" {
			return fmt.Errorf("it waits because %s", obstacle)
		}
		return nil
	})
	r.want(`select n from latest`, "1")
}

func firstSwapIgnoresEarlierSnapshots(r *harness) {
	report := r.beginReading(pgx.RepeatableRead, `select 1`)
	walk := r.refill(entriesTable, insert(1, "n", 1))
	during := r.beginReading(pgx.RepeatableRead, `select 1`)
	r.span(chunkOf(walk, insert(2, "n", 2))...)
	r.swap(walk, fmt.Sprintf("backend %d has a snapshot", during.Conn().PgConn().PID()))
	r.wantSum(during, 0)
	r.swap(walk, "")
	r.wantSum(report, 0)
	r.want(allEntries, "1=1 2=2")
}

// A statement that pgx has prepared refers to the type by its OID, which each rebuild changes.
func rebuildRenewsOwnTypes(r *harness) {
	sized := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[amount]) error {
		_, err := tx.Exec(ctx, `insert into entries values ($1, $2)`, c.Key, "small")
		return err
	}, postgres.Named("entries"), postgres.Tables(`create type size as enum ('small'); create table entries (id text, n size)`))
	r.must(r.tryInstall(tablesBid, sized))
	for range 2 {
		walk := r.begin(stagedWalk())
		r.span(chunkOf(walk, insert(1))...)
		r.swap(walk, "")
		r.span(insert(2))
		r.want(allEntries, "1=small 2=small")
	}
}

func swapNamesObstacles(r *harness) {
	const sql = `create table entries (id text primary key, n integer%s)`
	r.swap(r.refill(fmt.Sprintf(sql, ", note text"), insert(1, "n", 1)), "")
	walk := r.refill(fmt.Sprintf(sql, ""), insert(2, "n", 2))
	for _, c := range []struct{ attach, obstacle, remedy string }{
		{`create materialized view frozen as select n from entries`, "materialized view frozen", `drop materialized view frozen`},
		{`create view noted as select note from entries`, "note does not exist", `drop view noted`},
		{`create table notes (id text references entries); insert into notes values ('1')`, "foreign key notes_id_fkey", `delete from notes`},
		{`alter table entries enable row level security`, "row security", `alter table entries disable row level security`},
		{`create publication feed for table entries`, "publication feed", `alter publication feed drop table entries`},
		{`create function time_out() returns event_trigger language plpgsql as 'begin raise query_canceled; end';
		  create event trigger slow on sql_drop execute function time_out()`, "statement_timeout", `drop event trigger slow`},
	} {
		r.sql(c.attach)
		r.swap(walk, c.obstacle)
		r.want(allEntries, "1=1")
		r.sql(c.remedy)
	}
	r.swap(walk, "")
	r.want(allEntries, "2=2")
}

func wrongTablesAreRefused(r *harness) {
	r.sql(`create table users (name text); insert into users values ('Ada')`)
	for sql, text := range map[string]string{
		` `:                               "is empty",
		`create tabel entries ()`:         "syntax error",
		`select 1`:                        "creates no table",
		entriesTable + `commit`:           "transaction",
		`create table public.entries ()`:  "entries, which is not one of the new tables",
		entriesTable + `drop table users`: "an existing table",
		entriesTable + `truncate users`:   "users, which is not one",
		entriesTable + `create collation c2 from "C"`: "collation c2",
	} {
		r.wantFault(r.tryInstall(tablesBid, entries(sql)), recovery.Misconfigured, text)
	}
	r.wantFault(r.tryInstall(tablesBid, entries(entriesTable, postgres.NoCopy())), recovery.Misconfigured, "NoCopy")
	r.wantFault(r.tryInstall(tablesBid, postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Tables(entriesTable))), recovery.Misconfigured, "Mirror")

	begin := func(walk pipeline.Walk) error {
		return r.attempt(func(ctx context.Context, a fullAttempt) error { return a.BeginWalk(ctx, walk) })
	}
	r.swap(r.refill(entriesTable, insert(1, "n", 1)), "")
	r.must(r.tryInstall(tablesBid, entries(entriesTable+`create table users ()`)))
	r.wantFault(begin(stagedWalk()), recovery.Misconfigured, "public.users, which it has not made")

	qualified := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[amount]) error {
		_, err := tx.Exec(ctx, `delete from public.entries`)
		return err
	}, postgres.Named("entries"), postgres.Tables(entriesTable))
	r.must(r.tryInstall(tablesBid, qualified))
	r.wantFault(r.trySpan(chunkOf(r.begin(stagedWalk()), insert(2))...), recovery.Misconfigured, "unqualified")
	r.want(allEntries, "1=1")
	r.want(`select name from users`, "Ada")

	// Another stream may take the tables over only once this one has stopped, which must then rebuild them.
	running := r.lease
	r.lease = nil
	r.must(r.tryInstall(pipeline.Bid{Stream: "other", Group: "other"}, entries(entriesTable)))
	first := stagedWalk()
	first.Rebuild = false
	r.wantFault(begin(first), recovery.Misconfigured, "belongs to the target entries of the stream s")
	r.must(running.Release(r.Context(), report))
	r.swap(r.begin(first), "")
	found, err := r.sink.Inspect(r.Context(), "s", nil)
	if err != nil || !strings.Contains(found["entries"].Damage, "replaced") {
		r.Fatalf("the first stream finds %v (%v)", found, err)
	}
}

// toBoth marks a change as one that a staged walk has passed.
func toBoth(e pipeline.Event) pipeline.Event {
	e.Staged = []string{"entries"}
	return e
}

func tablesParkSeparately(r *harness) {
	r.must(r.tryInstall(tablesBid, entries(entriesTable)))
	r.span(insert(1, "n", -1))
	walk := r.refill(entriesTable, insert(1, "n", 1), insert(2, "n", -2))
	r.span(toBoth(replace(1, "n", 3)), toBoth(replace(2, "n", 4)))
	r.want(allEntries, "2=4")
	r.wantParked("1 2 1 2")
	r.swap(walk, "")
	r.want(allEntries, "1=1 1=3")
	r.sql(`alter table entries drop constraint entries_n_check`)
	r.retry(r.wantParked("2 2")...)
	r.want(allEntries, "1=1 1=3 2=-2 2=4")
}

func lastPartitionSwaps(r *harness) {
	as := func(stream string) {
		r.must(r.tryInstall(pipeline.Bid{Stream: stream, Group: "s", Partition: true}, entries(entriesTable)))
	}
	walk := stagedWalk()
	walk.Partitions = 2
	for _, stream := range []string{"s/0", "s/1"} {
		as(stream)
		r.span(insert(0, "n", 0))
		r.begin(walk)
	}
	r.span(chunkOf(walk, insert(1, "n", 1))...)
	r.swap(walk, "")
	r.span(insert(2, "n", 2))
	r.want(allEntries, "0=0")
	as("s/0")
	r.span(chunkOf(walk, insert(3, "n", 3))...)
	r.swap(walk, "")
	r.span(insert(4, "n", 4))
	r.want(allEntries, "1=1 2=2 3=3 4=4")
}
