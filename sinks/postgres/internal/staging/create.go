package staging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// beBrief is for a transaction that may lock a table which others use. It does not wait long for a lock, because
// readers queue behind it. And the server ends it if this process freezes or is cut off, which frees its locks.
var beBrief = []string{
	`select set_config('lock_timeout', ` + maxLockWait + `::text, true)`,
	`set local idle_in_transaction_session_timeout = '5s'`,
}

// Install creates the live tables, empty, unless the target has had them before or one of them exists.
func (t Tables) Install(ctx context.Context, s *wire.Session) error {
	if r, err := t.read(ctx, s); err != nil || len(r.Live) > 0 {
		return err
	}
	s.RunWithNext("begin isolation level read committed")
	err := t.install(ctx, s)
	if s.Usable() && s.InTransaction() {
		err = cmp.Or(err, run(ctx, s, "rollback"))
	}
	return err
}

func (t Tables) install(ctx context.Context, s *wire.Session) error {
	r, err := t.read(ctx, s, wire.SQL(ledger.LockSchema), wire.SQL(lockRecord, t.recordName()))
	if err != nil || len(r.Live) > 0 || r.Filling > 0 {
		return err
	}
	c, err := t.create(ctx, s, r)
	if err != nil || len(c.old) > 0 {
		return err
	}
	earlier, err := listReaders(ctx, s, nil)
	if err != nil {
		return err
	}
	if err := t.replace(ctx, s, c, earlier.ids()); err != nil {
		return err
	}
	return run(ctx, s, "commit")
}

// Begin makes new tables for a walk, in the place of any that an earlier walk has left. It reports whether their
// columns may have other types than those of the live tables.
func (t Tables) Begin(ctx context.Context, s *wire.Session, walk pipeline.Walk) (differs bool, err error) {
	r, err := t.lock(ctx, s)
	if err != nil {
		return false, err
	}
	c, err := t.create(ctx, s, r)
	if err != nil {
		return false, err
	}
	inherited, err := t.checkOwners(ctx, s, c)
	if err != nil {
		return false, err
	}
	// A projector that has made its own tables until now is rebuilt, and has no record of them.
	if adopts := walk.Rebuild && len(r.Live) == 0; !adopts {
		if err := t.checkUnused(ctx, s, c, slices.Concat(r.Live, inherited)); err != nil {
			return false, err
		}
	}
	r.Filling, r.Tries, r.Readers, r.Timeouts = max(1, walk.Partitions), 0, nil, 0
	return t.redefines(c, r), t.store(ctx, s, r)
}

const (
	listRelations = `select oid from pg_class where relkind in ('r', 'p', 'v', 'm') and relnamespace not in ('pg_catalog'::regnamespace, to_regnamespace($1))`

	// An extension belongs to the whole database, so it goes where it would have gone without the staging schema.
	moveExtensions = `
select format('alter extension %I set schema %I', extname, current_schema()) from pg_extension where extnamespace = to_regnamespace($1)`

	// findMistake says what the SQL has done that a swap cannot deal with. $2 has the relations that existed before it ran.
	findMistake = `
select format('it creates, alters or drops %s, which is not one of the new tables', coalesce(c.oid::regclass::text, 'an existing table'))
from pg_locks l left join pg_class c on c.oid = l.relation
where l.pid = pg_backend_pid() and l.mode = 'AccessExclusiveLock' and l.relation <> all($3::oid[])
  and (l.relation = any($2::oid[]) or (c.relkind in ('r', 'p', 'v', 'm') and c.relnamespace <> to_regnamespace($1)))
union all
select format('the trigger %I is deferrable, and would run against the old tables', tgname)
from pg_trigger t join pg_class c on c.oid = t.tgrelid where c.relnamespace = to_regnamespace($1) and tgdeferrable and not tgisinternal
union all
select 'it creates no table' where not exists (select from pg_class where relnamespace = to_regnamespace($1) and relkind in ('r', 'p'))`

	listOwnLocks = `select relation from pg_locks where pid = pg_backend_pid() and mode = 'AccessExclusiveLock' and relation is not null`
)

// create runs the SQL in an empty staging schema, and checks what it has made.
func (t Tables) create(ctx context.Context, s *wire.Session, r *record) (*replacement, error) {
	schema := t.stagingSchema()
	var existing, locked, mistakes, extensions wire.Result
	err := CheckPrivilege(ctx, s)
	if err == nil {
		err = run(ctx, s, append(slices.Clone(beBrief), "drop schema if exists "+schema+" cascade", "create schema "+schema)...)
	}
	if err == nil {
		err = s.Exec(ctx, wire.SQL(listRelations, wire.Text(schema)).Into(&existing), wire.SQL(listOwnLocks).Into(&locked))
	}
	if err == nil {
		err = t.WithNew(ctx, s, func() error { return t.runSQL(ctx, s) })
	}
	if err == nil {
		err = s.Exec(ctx, wire.SQL(findMistake, wire.Text(schema), oids(existing.Strings()), oids(locked.Strings())).Into(&mistakes),
			wire.SQL(moveExtensions, wire.Text(schema)).Into(&extensions))
	}
	if err == nil {
		err = run(ctx, s, extensions.Strings()...)
	}
	if err != nil {
		return nil, err
	}
	if len(mistakes) > 0 {
		return nil, t.invalid(errors.New(string(mistakes[0][0])))
	}
	c, err := t.describe(ctx, s, r)
	if err != nil {
		return nil, err
	}
	for _, o := range c.staged {
		if !slices.Contains(movableKinds, o.Kind) {
			return nil, t.invalid(fmt.Errorf("it creates the %s %s, which a swap cannot replace", o.Kind, strings.TrimPrefix(o.Name, schema+".")))
		}
	}
	return c, nil
}

// mistakeClasses are the classes of SQLSTATE that the same SQL would always cause: an unsupported feature, bad data, a
// constraint, a dependency, the end of the transaction, a missing schema, and syntax or a missing object.
var mistakeClasses = []string{"0A", "22", "23", "2B", "2D", "3F", "42"}

// runSQL runs the user's SQL inside a DO block, where the server refuses a COMMIT or a ROLLBACK.
func (t Tables) runSQL(ctx context.Context, s *wire.Session) error {
	_, err := s.Conn.Exec(ctx, wire.DoBlock("execute "+wire.Literal(t.SQL)+";\n"), pgx.QueryExecModeSimpleProtocol)
	switch {
	case wire.Code(err) == wire.CodeNoPrivilege:
		return wire.Refused(fmt.Errorf("create the tables of %s: %w", t.Target, err), "Grant the user that right")
	case slices.Contains(mistakeClasses, wire.Class(err)):
		return t.invalid(err)
	}
	return err
}

func (t Tables) invalid(err error) error {
	return &recovery.Fault{
		Cause: recovery.Misconfigured, Err: fmt.Errorf("the SQL of the tables of %s is wrong: %w", t.Target, err),
		Remedy: "Give postgres.Tables only the statements that create the target's own tables, with unqualified names",
	}
}

// listOwners returns the other records, and whether each one's stream is running.
const listOwners = `
select mapped, exists (
    select from tidemark.streams s where s.expires_at > clock_timestamp() and s.owner <> ''
       and (s.name = mapped->>'group' or starts_with(s.name, mapped->>'group' || '/')))
from tidemark.tables where name like '` + recordPrefix + `%' and name <> $1`

// checkOwners returns a fault if a table that would be replaced is being filled by another target. It returns the
// objects of the targets that have stopped, such as this one under an earlier name.
func (t Tables) checkOwners(ctx context.Context, s *wire.Session, c *replacement) (inherited []object, err error) {
	rows, err := s.Query(ctx, listOwners, t.recordName())
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		var other record
		if err := ledger.Decode(row[0], &other, recordFormat, "the record of another target's tables"); err != nil {
			return nil, err
		}
		inUse := wire.IsTrue(row[1]) && !other.Replaced && (other.Group != t.Group || t.InSink(other.Target))
		shared := slices.IndexFunc(other.Live, func(o object) bool { return slices.Contains(c.old, o) })
		if inUse && shared >= 0 {
			return nil, &recovery.Fault{
				Cause: recovery.Misconfigured, Remedy: "Give each target tables of its own, or stop the other stream",
				Err: fmt.Errorf("%s would replace %s, which belongs to the target %s of the stream %s", t.Target, other.Live[shared].Name, other.Target, other.Group),
			}
		}
		inherited = append(inherited, other.Live...)
	}
	return inherited, nil
}

// checkUnused returns a fault if the swap would drop the rows of a table that is not among the known ones.
func (t Tables) checkUnused(ctx context.Context, s *wire.Session, c *replacement, known []object) error {
	for _, o := range c.old {
		if o.Kind != "table" || slices.Contains(known, o) {
			continue
		}
		rows, err := s.Query(ctx, "select from "+o.Name+" limit 1")
		if err != nil {
			return err
		}
		if len(rows) > 0 {
			return &recovery.Fault{
				Cause: recovery.Misconfigured, Err: fmt.Errorf("%s would replace the table %s, which it has not made and which has rows", t.Target, o.Name),
				Remedy: "Use another name in the SQL. If the rows may go, empty or drop that table",
			}
		}
	}
	return nil
}

// findWrittenLive looks among the recorded tables, and those that have the name of a new one.
const findWrittenLive = `
select relation::regclass from pg_locks
where pid = pg_backend_pid() and mode in ('RowExclusiveLock', 'AccessExclusiveLock') and relation in (
    select to_regclass(o.name) from tidemark.tables t, json_to_recordset(t.mapped->'live') o (kind text, name text)
    where t.name = $1 and o.kind = 'table'
    union all
    select to_regclass(concat_ws('.', quote_ident(nullif($3, '')), quote_ident(relname)))
    from pg_depend join pg_class c on classid = 'pg_class'::regclass and c.oid = objid
    where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace($2) and relkind in ('r', 'p'))
limit 1`

// CheckLiveUntouched returns a fault if the transaction, which is meant to fill only the new tables, has written a live
// one. That would damage the live tables and leave the new ones incomplete.
func (t Tables) CheckLiveUntouched(ctx context.Context, s *wire.Session) error {
	rows, err := s.Query(ctx, findWrittenLive, t.recordName(), wire.Text(t.stagingSchema()), wire.Text(t.Schema))
	if err != nil || len(rows) == 0 {
		return wire.InternalFault("check which tables were written", err)
	}
	return &recovery.Fault{
		Cause: recovery.Misconfigured, Err: fmt.Errorf("a projector of %s has written the old table %s while it was to fill the new ones", t.Target, rows[0][0]),
		Remedy: "Call the tables of postgres.Tables by their unqualified names, and write only those that its SQL creates",
	}
}
