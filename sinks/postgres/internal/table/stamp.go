package table

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Fit reads a mirror's layout from the catalog once, but a user may alter the tables at any time. So just before it
// commits, each attempt checks that the catalog is still as Fit saw it. By then the attempt has locked every table that it
// has written, and any DDL that adds a trigger, a key or a column waits for that lock. So the DDL either committed before
// the write, and the check sees it, or it runs after the commit.

// A digest is an SQL expression over the tables' names and the oids of the tables and their partitions. A catalog row gets
// a new xmin whenever it is changed, but not from VACUUM or ANALYZE. A foreign key shows as triggers on both of its tables.
// An index that rejects no row does not affect a layout, so building one does not interrupt the stream.
const (
	digestStart = `
md5(array(select to_regclass(name)::oid::text from unnest(names) name)::text || array(
    select xmin::text from pg_class where oid = any(oids)
    union all select xmin::text from pg_attribute where attrelid = any(oids) and attnum > 0
    union all select xmin::text from pg_index where indrelid = any(oids) and (indisunique or indisexclusion)`
	digestEnd = ` order by 1)::text)`

	// shortDigestSQL is quicker to plan. It is enough for tables with no trigger, no partition and no row-level
	// security, since a table's row in pg_class changes when it gains any of those.
	shortDigestSQL = digestStart + digestEnd
	fullDigestSQL  = digestStart + `
    union all select xmin::text from pg_trigger where tgrelid = any(oids)
    union all select xmin::text from pg_constraint where conrelid = any(oids) and condeferrable
    union all select xmin::text from pg_policy where polrelid = any(oids)
    union all select xmin::text from pg_inherits where inhparent = any(oids)` + digestEnd

	readStamp = `
with recursive tree (relid) as (
    select to_regclass(name)::oid from unnest($1) name
    union select inhrelid from pg_inherits join tree on inhparent = relid
)
select names, oids, needs_full, case when needs_full then ` + fullDigestSQL + ` else ` + shortDigestSQL + ` end
from (select $1 as names, array_agg(relid) as oids from tree) found,
lateral (select bool_or(relhastriggers or relhassubclass or relrowsecurity) as needs_full from pg_class where oid = any(oids)) flags`

	// COMMIT follows in the same round trip, so checkStamps must fail if it finds a difference. It does so by dividing
	// by zero. Planning is most of its cost, so one statement checks many mirrors, and a simpler form checks just one.
	checkStamps = `select 1 / (%s = digest)::integer from (select %s) stamps (names, oids, digest)`
	oneStamp    = `$1::text[], $2::oid[], $3`
	manyStamps  = `unnest($1)::text[], unnest($2)::oid[], unnest($3) offset 0`
)

const recheckTimeout = 10 * time.Second

// catalogStamp identifies one state of the catalog's rows for a mirror's tables.
type catalogStamp struct {
	// names and oids are arrays, in Postgres's text form.
	names, oids string
	full        bool
	digest      string
	// doubted is set by Layout.Refit.
	doubted atomic.Bool
}

// readStamp returns the query that fills in the stamp. It must run before the catalog is read for a layout, so that the
// stamp is never newer than the layout.
func (m *Mirror) readStamp(stamp *catalogStamp) wire.Statement {
	return wire.SQL(readStamp, wire.Texts(m.tableNames)).Each(func(row wire.Row) {
		stamp.names, stamp.oids, stamp.full, stamp.digest = string(row[0]), string(row[1]), wire.IsTrue(row[2]), string(row[3])
	})
}

// stampChecks returns up to two statements, of which one divides by zero if a layout is out of date.
func stampChecks(layouts ...*Layout) (checks []wire.Statement) {
	for _, digest := range [...]string{shortDigestSQL, fullDigestSQL} {
		var names, oids, digests []string
		for _, l := range layouts {
			if stamp := l.stamp; stamp.full == (digest == fullDigestSQL) {
				names, oids, digests = append(names, stamp.names), append(oids, stamp.oids), append(digests, stamp.digest)
			}
		}
		switch {
		case len(names) == 1:
			checks = append(checks, wire.SQL(fmt.Sprintf(checkStamps, digest, oneStamp), wire.Untyped([]byte(names[0])), wire.Untyped([]byte(oids[0])), wire.Text(digests[0])))
		case len(names) > 1:
			checks = append(checks, wire.SQL(fmt.Sprintf(checkStamps, digest, manyStamps), wire.Texts(names), wire.Texts(oids), wire.Texts(digests)))
		}
	}
	return checks
}

// Layouts holds the layouts on which one attempt relies.
type Layouts struct {
	Tx  *ledger.Tx
	Set *Set
	// Used has a layout for each mirror that the attempt has used so far.
	Used  []*Layout
	taken map[*Mirror]*Layout
	// checkedEarly counts the first entries of Used, which CheckEarly has checked and the commit need not check.
	checkedEarly int
}

// Taken returns the layout that the attempt already uses for the mirror, or nil.
func (ls *Layouts) Taken(m *Mirror) *Layout { return ls.taken[m] }

func (ls *Layouts) take(l *Layout) {
	if ls.taken == nil {
		ls.taken = map[*Mirror]*Layout{}
	}
	ls.Used, ls.taken[l.Mirror] = append(ls.Used, l), l
}

// Of returns the mirror's layout, which stays the same for the whole attempt and is checked at its commit.
func (ls *Layouts) Of(ctx context.Context, m *Mirror) (*Layout, error) {
	if l := ls.Taken(m); l != nil {
		return l, nil
	}
	if m.layout.Load() == nil { // nobody has called Fit
		if _, err := m.Fit(ctx, ls.Tx.Session, false); err != nil {
			return nil, err
		}
	}
	l := m.layout.Load()
	doubted := l.stamp.doubted.Swap(false)
	if doubted {
		return nil, fmt.Errorf("a type of the table %s may have been renamed: %w", m.Name(), pipeline.ErrDestinationChanged)
	}
	ls.take(l)
	return l, nil
}

// LastLayout returns the layout that Fit has last read, or nil. An attempt must get its layout from Layouts.Of instead.
func (m *Mirror) LastLayout() *Layout { return m.layout.Load() }

// Refit makes the next attempt have the table fitted again. The stamp does not cover the names of the columns' types.
func (l *Layout) Refit() { l.stamp.doubted.Store(true) }

// DeferrableKeys returns the qualified names of the mirrors' keys and foreign keys that can be deferred.
func (ls *Layouts) DeferrableKeys(ctx context.Context) (names []string, err error) {
	for _, m := range ls.Set.Mirrors {
		if l := m.layout.Load(); l == nil || len(l.deferrable) == 0 {
			continue
		}
		l, err := ls.Of(ctx, m) // the attempt now relies on this layout, so it notices a constraint that was dropped
		if err != nil {
			return nil, err
		}
		names = append(names, l.deferrable...)
	}
	return names, nil
}

// CommitChecks returns the statements to run just before the commit. One of them divides by zero if a layout is out of date.
func (ls *Layouts) CommitChecks() []wire.Statement { return stampChecks(ls.Used[ls.checkedEarly:]...) }

// Recheck is called after a failure. If one of the layouts is out of date, the failure proves nothing about the events,
// and Recheck returns an error that wraps pipeline.ErrDestinationChanged. It may roll the transaction back, so that it
// does not see what the transaction itself has altered.
func (ls *Layouts) Recheck(ctx context.Context) error {
	if len(ls.Used) == 0 || !ls.Tx.Session.Usable() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	s := wire.NewSession(ctx, ls.Tx.Session.Conn)
	outdated := func(layouts ...*Layout) bool {
		if s.Aborted() {
			s.RunWithNext("rollback")
		}
		return wire.Code(s.Exec(ctx, stampChecks(layouts...)...)) == wire.CodeDivisionByZero
	}
	if !outdated(ls.Used...) {
		return nil
	}
	for _, l := range ls.Used {
		if outdated(l) {
			return fmt.Errorf("the table %s was altered: %w", l.Mirror.Name(), pipeline.ErrDestinationChanged)
		}
	}
	return nil
}

// ExplainFailedCheck returns the error for a commit whose check has failed. If the catalog is unchanged after the
// rollback, the attempt has altered a table itself, as a projector that creates partitions does. The same check would
// fail every time, so later attempts make it before their first write.
func (ls *Layouts) ExplainFailedCheck(ctx context.Context) error {
	if err := ls.Recheck(ctx); err != nil {
		return err
	}
	ls.Set.altersOwnTables.Store(true)
	return fmt.Errorf("a projector or a trigger has altered a mapped table: %w", pipeline.ErrDestinationChanged)
}

// CheckEarly locks and checks the stream's tables, if the attempt may alter them itself. It must come before any other work.
func (ls *Layouts) CheckEarly(ctx context.Context) error {
	if !ls.Set.altersOwnTables.Load() {
		return nil
	}
	var tables []string
	for _, m := range ls.Set.MirrorsOf(ls.Tx.Stream) {
		if l := m.layout.Load(); l != nil {
			ls.take(l)
			tables = append(tables, m.tableNames...)
		}
	}
	ls.checkedEarly = len(ls.Used)
	if ls.checkedEarly == 0 {
		return nil
	}
	ls.Tx.Session.RunWithNext("lock table " + strings.Join(tables, ", ") + " in row exclusive mode")
	return wire.InternalFault("check the tables", ls.Tx.Session.Exec(ctx, stampChecks(ls.Used...)...))
}
