package staging

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// findReaders lists the other transactions of this database that have a snapshot, or a lock on one of the relations in
// $1. Every user may read these columns. Autovacuum has no user, and a prepared transaction has no process.
const findReaders = `
select concat(l.pid, ' ', l.virtualtransaction), coalesce(l.pid::text, 'of a prepared transaction'),
       coalesce(bool_or(l.relation = any($1::oid[]) and l.database = d.oid), false)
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

func listReaders(ctx context.Context, s *wire.Session, locks locks) (found readers, err error) {
	var relations []string
	for _, lock := range locks {
		relations = append(relations, lock.oid)
	}
	// Without the first statement, a transaction keeps seeing the pg_stat_activity that it saw first.
	err = s.Exec(ctx, wire.SQL(`select pg_stat_clear_snapshot()`), wire.SQL(findReaders, oids(relations)).Each(func(row wire.Row) {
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

func (rs readers) without(ids []string) readers {
	return slices.DeleteFunc(slices.Clone(rs), func(r reader) bool { return slices.Contains(ids, r.id) })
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
