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
	deadlockTimeout = `(select setting::integer from pg_settings where name = 'deadlock_timeout')`
	// maxLockWait is the longest time in milliseconds for which a reader queues behind a swap that waits.
	maxLockWait = `greatest(1, least(500, ` + deadlockTimeout + ` / 2))`
	// firstLockWait is that time at the first try. It doubles whenever it has run out.
	firstLockWait = 25
	maxDoublings  = 10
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
select c.oid, c.oid::regclass, format('alter table %s owner to %s', c.oid::regclass, c.relowner::regrole), c.relkind = 'r',
       c.oid in (select relation from pg_locks join pg_database d on d.oid = database
                 where d.datname = current_database() and relation is not null and pid is distinct from pg_backend_pid())
from locked join pg_class c using (oid) where c.relkind in ('r', 'p', 'v', 'm')
group by c.oid order by max(depth) desc, c.relkind = 'v' desc, c.oid`

// lock describes a relation that a swap must lock.
type lock struct {
	oid, name string
	// command takes the exclusive lock.
	command string
	// inUse says that another transaction had a lock on the relation when it was listed.
	isTable, inUse bool
}

type locks []lock

func (c *replacement) listLocks(ctx context.Context, s *wire.Session) (found locks, err error) {
	err = s.Exec(ctx, wire.SQL(listLocks, oids(c.oldRelations), wire.Text(c.from)).Each(func(row wire.Row) {
		found = append(found, lock{string(row[0]), string(row[1]), string(row[2]), wire.IsTrue(row[3]), wire.IsTrue(row[4])})
	}))
	return found, err
}

// lockWaits holds times in milliseconds: the one for all the locks, for the first of them, and for each later one.
type lockWaits struct{ total, first, later int64 }

// lockAll takes all the locks or none, before a deadline. When one is not granted in time, it releases the others, which
// lets the queued readers through, and starts again with that one. Its arguments are the commands and the lockWaits.
const lockAll = `
declare
    commands text[] := array[%s];
    command text;
    deadline timestamptz := clock_timestamp() + %d * interval '1 millisecond';
    remaining double precision;
begin
    loop
        begin
            foreach command in array commands loop
                remaining := greatest(1, 1000 * extract(epoch from deadline - clock_timestamp()));
                remaining := least(remaining, case command when commands[1] then %d else %d end);
                perform set_config('lock_timeout', ceil(remaining)::text, true);
                execute command;
            end loop;
            exit;
        exception when lock_not_available or deadlock_detected then
            if clock_timestamp() >= deadline then
                raise;
            end if;
            commands := command || array_remove(commands, command);
        end;
    end loop;
end;
`

// locker makes one try to take the locks.
type locker struct {
	locks locks
	pool  *wire.Pool
	// timeouts counts the earlier tries that have run out of time.
	timeouts int
	// remedy is set if take could not hold back new readers, and says what a user can do about that.
	remedy string
}

// LockBriefly takes exclusive locks on tables as a swap does, or fails with a lock timeout. Their names are quoted.
func LockBriefly(ctx context.Context, s *wire.Session, tables []string) error {
	l := locker{timeouts: maxDoublings}
	for _, name := range tables {
		l.locks = append(l.locks, lock{name: name, command: "lock table only " + name + " in access exclusive mode", isTable: true})
	}
	if len(tables) == 0 {
		return run(ctx, s, beBrief...)
	}
	return l.take(ctx, s)
}

// take takes the locks, or fails with a lock timeout.
func (l *locker) take(ctx context.Context, s *wire.Session) error {
	// Autovacuum gives way only to a transaction that has waited for deadlock_timeout. These locks hold up no reader.
	first := append(slices.Clone(beBrief), `select set_config('lock_timeout', least(3000, 2 * `+deadlockTimeout+`)::text, true)`)
	var commands []string
	for _, lock := range l.locks {
		commands = append(commands, wire.Literal(lock.command))
		if lock.isTable {
			first = append(first, "lock table only "+lock.name+" in share update exclusive mode")
		}
	}
	if err := run(ctx, s, first...); err != nil {
		return err
	}
	limit, err := s.Query(ctx, "select "+maxLockWait)
	if err != nil {
		return err
	}
	// Separate readers of two tables need a long wait for the second lock. Readers that lock both in different orders need
	// many short tries, since a wait that has become a deadlock is wasted. So each try picks one of the two at random.
	total := min(int64(firstLockWait)<<min(l.timeouts, maxDoublings), wire.Int(limit[0][0]))
	waits := lockWaits{total: total, first: total, later: []int64{1, total}[rand.IntN(2)]}
	if l.timeouts >= holdBackAfter {
		release, err := l.holdBackReaders(ctx, s, total)
		if err != nil {
			return err
		}
		if release != nil {
			defer release()
			waits.first, waits.later = heldBackLockWait, 1
		}
	}
	exclusive := wire.DoBlock(fmt.Sprintf(lockAll, strings.Join(commands, ", "), waits.total, waits.first, waits.later))
	// Any lock that the swap still lacks after that must be free, or the readers who have queued would wait too long.
	return run(ctx, s, exclusive, `set local lock_timeout = 1`)
}
