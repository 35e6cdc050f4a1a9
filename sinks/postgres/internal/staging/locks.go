package staging

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file takes a swap's locks in a way that fails no reader. While a transaction waits for an exclusive lock, new
// readers queue behind it, and one that already holds another of the tables may form a deadlock with it. Postgres ends
// the transaction that first has waited for deadlock_timeout, so the swap always gives up well before that.

const (
	codeDeadlock = "40P01"

	deadlockTimeout = `(select setting::integer from pg_settings where name = 'deadlock_timeout')`
	// maxLockWait is the longest time in milliseconds for which a reader queues behind a swap that waits.
	maxLockWait = `greatest(1, least(500, ` + deadlockTimeout + ` / 2))`
	// firstLockWait is that time at the first try. It rises by as much with each further try.
	firstLockWait = 25
)

// listLocks returns the relations that a swap locks, with the outermost views first, because readers lock them in that
// order. For each it returns a command that changes nothing and locks it. LOCK TABLE would also lock whatever a view reads.
const listLocks = `with recursive ` + oldRelations + `, ` + dependentViews + `,
locked (oid, depth) as (
    select oid, depth from views
    union all select oid, 0 from old
    union all select conrelid, 0 from pg_constraint where contype = 'f' and confrelid in (select oid from old)
    -- Dropping a foreign key also locks the table that it refers to, but does not need that table's owner.
    union all select confrelid, 0 from pg_constraint join pg_class referenced on referenced.oid = confrelid
              where conrelid in (select oid from old) and pg_has_role(relowner, 'usage')
    union all select oid, -1 from pg_class where relnamespace = to_regnamespace($2))
select c.oid, format('alter table %s owner to %s', c.oid::regclass, c.relowner::regrole),
       case when c.relkind = 'r' then format('lock table only %s in share update exclusive mode', c.oid::regclass) end
from locked join pg_class c using (oid) where c.relkind in ('r', 'p', 'v', 'm')
group by c.oid order by max(depth) desc, c.relkind = 'v' desc, c.oid`

// lockSet holds the OIDs of the relations to lock, and the commands that lock them.
type lockSet struct{ relations, exclusive, againstVacuum []string }

func (c *replacement) listLocks(ctx context.Context, s *wire.Session) (locks lockSet, err error) {
	rows, err := s.Query(ctx, listLocks, oids(c.oldRelations), wire.Text(c.from))
	for _, row := range rows {
		locks.relations, locks.exclusive = append(locks.relations, string(row[0])), append(locks.exclusive, wire.Literal(string(row[1])))
		if row[2] != nil {
			locks.againstVacuum = append(locks.againstVacuum, string(row[2]))
		}
	}
	return locks, err
}

// lockAll takes all the locks or none, before a deadline. When one is not granted in time, it releases the others, which
// lets the queued readers through, and starts again with that one.
//
// Separate readers of two tables need a long wait for the second lock. Readers that lock both in different orders need
// many short tries, since a wait that has become a deadlock is wasted. So the waits after the first have random lengths.
const lockAll = `
declare
    commands text[] := array[%s];
    command text;
    deadline timestamptz := clock_timestamp() + least(%d, ` + maxLockWait + `) * interval '1 millisecond';
    remaining double precision;
begin
    loop
        begin
            foreach command in array commands loop
                remaining := greatest(1, 1000 * extract(epoch from deadline - clock_timestamp()));
                if command <> commands[1] then
                    remaining := least(remaining, %d);
                end if;
                perform set_config('lock_timeout', ceil(remaining)::text, true);
                execute command;
            end loop;
            exit;
        exception when lock_not_available then
            if clock_timestamp() >= deadline then
                raise;
            end if;
            commands := command || array_remove(commands, command);
        end;
    end loop;
end;
`

// take takes the locks, or fails with a lock timeout. tries counts the earlier tries.
func (l lockSet) take(ctx context.Context, s *wire.Session, tries int) error {
	wait := firstLockWait * (tries + 1)
	laterWait := []int{1, wait}[rand.IntN(2)]
	// Autovacuum gives way only to a transaction that has waited for deadlock_timeout. This lock holds up no reader.
	waitForVacuum := `select set_config('lock_timeout', least(3000, 2 * ` + deadlockTimeout + `)::text, true)`
	exclusive := wire.DoBlock(fmt.Sprintf(lockAll, strings.Join(l.exclusive, ", "), wait, laterWait))
	// Any lock that the swap still lacks after that must be free, or the readers who have queued would wait too long.
	return run(ctx, s, slices.Concat(beBrief, []string{waitForVacuum}, l.againstVacuum, []string{exclusive, `set local lock_timeout = 1`})...)
}

// findReaders lists the other transactions of this database that have a snapshot, or a lock on one of the relations in
// $1. Every user may read these columns. Autovacuum has no user, and a prepared transaction has no process.
const findReaders = `
select l.virtualtransaction, coalesce(l.pid::text, 'of a prepared transaction'), coalesce(bool_or(l.relation = any($1::oid[]) and l.database = d.oid), false)
from pg_locks l left join pg_stat_activity a using (pid) join pg_database d on d.datname = current_database()
where l.pid is distinct from pg_backend_pid() and (l.pid is null or a.usesysid is not null)
  and ((l.relation = any($1::oid[]) and l.database = d.oid)
       or (a.datid = d.oid and a.backend_xmin is not null and l.pid not in (select pid from pg_stat_progress_vacuum)))
group by l.virtualtransaction, l.pid order by l.pid`

// reader is a transaction that a swap may have to wait for.
type reader struct {
	id, backend string
	holdsLock   bool
}

type readers []reader

func listReaders(ctx context.Context, s *wire.Session, locks lockSet) (found readers, err error) {
	// Without the first statement, a transaction keeps seeing the pg_stat_activity that it saw first.
	err = s.Exec(ctx, wire.SQL(`select pg_stat_clear_snapshot()`), wire.SQL(findReaders, oids(locks.relations)).Each(func(row wire.Row) {
		found = append(found, reader{string(row[0]), string(row[1]), wire.IsTrue(row[2])})
	}))
	return found, err
}

func (rs readers) ids() (ids []string) {
	for _, r := range rs {
		ids = append(ids, r.id)
	}
	return ids
}

func (rs readers) among(ids []string) readers {
	return slices.DeleteFunc(slices.Clone(rs), func(r reader) bool { return !slices.Contains(ids, r.id) })
}

func (rs readers) holdingLocks() readers {
	return slices.DeleteFunc(slices.Clone(rs), func(r reader) bool { return !r.holdsLock })
}

// obstacle names the first of the readers.
func (rs readers) obstacle() string {
	what := "has a snapshot in which they may be incomplete"
	if rs[0].holdsLock {
		what = "is using the old ones"
	}
	return fmt.Sprintf("the Postgres backend %s %s; it goes on when that transaction ends", rs[0].backend, what)
}
