package ledger

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// endUpkeep terminates the backends that build or drop one of tidemark's indexes on the tables of the group $1, and those
// that have or await the lock under which one of its views is refreshed. It returns a row for each. A server goes on
// with such a statement even if its client has frozen or died.
const endUpkeep = `
with tables (relid) as (
    select to_regclass(json_object_keys(mapped->'tables')) from tidemark.tables
    where name like '` + reservationPrefix + `%' and incarnation = $1 and json_typeof(mapped->'tables') = 'object'
    union
    select to_regclass(format('%I.%I', record->'table'->>0, record->'table'->>1)) from tidemark.views where stream_group = $1
), backends as (
    select distinct pid from pg_locks l join pg_stat_activity a using (pid)
    where l.database = (select oid from pg_database where datname = current_database()) and pid <> pg_backend_pid() and (
        (a.state = 'active' and a.query ~ '^(create|drop) index .*_tidemark_[0-9a-f]{8}"'
            and (l.relation in (select relid::oid from tables) or pg_partition_root(l.relation) in (table tables)))
        or (l.locktype = 'advisory' and l.objsubid = 1 and (l.classid::bigint << 32 | l.objid::bigint) in (
            select hashtextextended('tidemark view ' || key, 0) from tidemark.views where stream_group = $1)))
)
select pg_terminate_backend(pid) from backends`

// Interrupt ends the work on a group's tables that no lane's lock covers, and returns when it has ended.
func Interrupt(ctx context.Context, pool *wire.Pool, group string) error {
	err := readSchema(ctx, pool, viewsVersion, func(s *wire.Session, _ int) error {
		for {
			ended, err := s.Query(ctx, endUpkeep, wire.Text(group))
			if err != nil || len(ended) == 0 {
				return err
			}
			if err := sleep.For(ctx, fencePoll); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return fmt.Errorf("the build of an index or the refresh of a view may still be running; "+
			"ending it needs the stream's own role, or pg_signal_backend: %w", err)
	}
	return nil
}
