package index

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A statement here has no timeout, because a build may rightly take hours. So while one runs, another connection asks the
// server whether it is still working on it, and what it waits for.

const (
	watchEvery = 5 * time.Second
	// maxSilentChecks is how many checks in a row may find no sign of the statement before it is given up.
	maxSilentChecks = 4

	// A statement on a partitioned table makes writers wait from when it asks for its lock. So it gives up soon, and
	// before Postgres would end a writer's transaction as part of a deadlock.
	limitLocks = `select set_config('lock_timeout', '500ms', true)`

	// liftTimeouts changes the session only if the backend is the one that the connection was opened to. A pooler reports
	// a process id of its own, and its sessions are shared with other clients.
	liftTimeouts = `
select set_config(name, '0', false) from pg_settings
where name in ('statement_timeout', 'lock_timeout', 'transaction_timeout') and pg_backend_pid() = $1`

	// readActivity finds the sessions that have or await the lock of a build on the table or a partition, and those that
	// they wait for. It leaves out autovacuum, which has no user, and which gives way to a build. A build releases its lock
	// just before it commits the index as valid, so the query also finds a session that is updating an invalid index.
	readActivity = withPartitions + `, holders as (
    select distinct pid from pg_locks join pg_stat_activity using (pid)
    where locktype = 'relation' and database = (select oid from pg_database where datname = current_database())
      and relation in (table tree) and mode in ('ShareUpdateExclusiveLock', 'ShareLock') and usesysid is not null
    union select pid from pg_locks join pg_index on transactionid = pg_index.xmax where indrelid in (table tree) and not indisvalid
)
select (select string_agg(pid::text, ', ' order by pid) from holders),
       (select string_agg(distinct blocker::text, ', ') from holders, unnest(pg_blocking_pids(pid)) blocker)`
)

var errTimeoutBehindPooler = errors.New("a timeout cannot be lifted behind a connection pooler")

// activity holds lists of the process ids of Postgres backends.
type activity struct{ holders, blockers string }

func (a *activity) read(t Table) wire.Statement {
	return wire.SQL(readActivity, wire.Text(t.Name.Sanitize())).Each(func(row wire.Row) { *a = activity{string(row[0]), string(row[1])} })
}

// run runs one step outside a transaction. If ctx ends, the statement is cancelled, and may leave an invalid index.
func (b *builder) run(ctx context.Context, next step) (err error) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := b.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer func() { conn.Release(err) }()
	watching.Go(func() { cancel(b.watch(ctx)) })
	err = execute(ctx, conn, next)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func execute(ctx context.Context, conn *wire.Connection, next step) error {
	s, pg := wire.NewSession(ctx, conn.Conn), conn.Conn.Conn().PgConn()
	lifted, err := s.Query(ctx, liftTimeouts, wire.Bigint(int64(pg.PID())))
	if err != nil {
		return err
	}
	if next.on.partitioned {
		return s.Exec(ctx, wire.SQL(limitLocks), wire.SQL(next.sql))
	}
	err = pg.Exec(ctx, next.sql).Close()
	timeouts := []string{wire.CodeCanceled, wire.CodeLockTimeout, wire.CodeTransactionTimeout}
	if len(lifted) == 0 && slices.Contains(timeouts, wire.Code(err)) {
		return fmt.Errorf("%w, and %w", err, errTimeoutBehindPooler)
	}
	return err
}

// watch logs what the running statement waits for. It returns when ctx ends, or when the statement's connection must be dead.
func (b *builder) watch(ctx context.Context) error {
	var logged string
	for silent := 0; silent < maxSilentChecks; {
		if err := sleep.For(ctx, watchEvery); err != nil {
			return err
		}
		var now activity
		err := wire.Use(ctx, b.pool, func(s *wire.Session) error { return s.Exec(ctx, now.read(b.table)) })
		silent++
		if now.holders != "" || wire.Code(err) != "" { // a server that refuses the check, as for too many connections, is alive
			silent = 0
		}
		if now.blockers != "" && now.blockers != logged {
			logged = now.blockers
			b.log.Warn("an index cannot be finished until older transactions have ended", "backends", now.blockers)
		}
	}
	return fmt.Errorf("the server shows no work on the statement: %w", wire.NoReply(maxSilentChecks*watchEvery))
}
