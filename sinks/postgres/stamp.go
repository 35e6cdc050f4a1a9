package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A mirror's layout is read from the catalog once, by Fit, but a user may alter the tables at any time. So each
// attempt checks, just before it commits, that the catalog still is as Fit saw it. By then the attempt has locked
// every table that it has written, and whatever adds a trigger, a key or a column waits for that lock. A change
// was therefore either committed before the write, and the check sees it, or comes after the commit.

// A digest is an expression over the tables' names and the oids of the tables and their partitions. A catalog row
// gets a new xmin whenever it is changed, but not from VACUUM or ANALYZE. Foreign keys are triggers on both of
// their tables.
const (
	digestStart = `
md5(array(select to_regclass(name)::oid::text from unnest(names) name)::text || array(
    select xmin::text from pg_class where oid = any(oids)
    union all select xmin::text from pg_attribute where attrelid = any(oids) and attnum > 0
    union all select xmin::text from pg_index where indrelid = any(oids)`
	digestEnd = ` order by 1)::text)`

	// shortDigestSQL is quicker to plan. It is enough for tables with no trigger, no partition and no row-level
	// security, since a table's row in pg_class changes when it gets its first.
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

	// The commit follows in the same round trip, so a difference must be an error: hence the division. Planning is
	// most of the cost, so one statement checks many mirrors, and a simpler one checks one.
	checkStamps = `select 1 / (%s = digest)::integer from (select %s) stamps (names, oids, digest)`
	oneStamp    = `$1::text[], $2::oid[], $3`
	manyStamps  = `unnest($1)::text[], unnest($2)::oid[], unnest($3) offset 0`
)

// catalogStamp identifies one state of the catalog's rows for a mirror's tables.
type catalogStamp struct {
	// names and oids are arrays, as Postgres writes them.
	names, oids string
	full        bool
	digest      string
}

// readStamp must come before the readings that a layout is made from, so that it is never newer than they are.
func (m *mirror) readStamp(ctx context.Context, s *session) (*catalogStamp, error) {
	rows, err := s.query(ctx, readStamp, texts(m.tableNames()))
	if err != nil {
		return nil, err
	}
	row := rows[0]
	return &catalogStamp{names: string(row[0]), oids: string(row[1]), full: isTrue(row[2]), digest: string(row[3])}, nil
}

// stampChecks returns up to two statements, of which one divides by zero if a layout is out of date.
func stampChecks(layouts ...usedLayout) (checks []statement) {
	for _, digest := range [...]string{shortDigestSQL, fullDigestSQL} {
		var names, oids, digests []string
		for _, used := range layouts {
			if stamp := used.layout.stamp; stamp.full == (digest == fullDigestSQL) {
				names, oids, digests = append(names, stamp.names), append(oids, stamp.oids), append(digests, stamp.digest)
			}
		}
		switch {
		case len(names) == 1:
			checks = append(checks, sql(fmt.Sprintf(checkStamps, digest, oneStamp), untyped([]byte(names[0])), untyped([]byte(oids[0])), text(digests[0])))
		case len(names) > 1:
			checks = append(checks, sql(fmt.Sprintf(checkStamps, digest, manyStamps), texts(names), texts(oids), texts(digests)))
		}
	}
	return checks
}

func (m *mirror) tableNames() (names []string) {
	for _, r := range m.relations {
		names = append(names, r.name.String())
	}
	return names
}

// usedLayout is a layout that an attempt relies on.
type usedLayout struct {
	mirror *mirror
	layout *layout
}

func (u usedLayout) changed() error {
	return fmt.Errorf("the table %s was altered: %w", u.mirror.name(), pipeline.ErrDestinationChanged)
}

// layoutOf returns the mirror's layout, which stays the same for the whole attempt and is checked at its commit.
func (w *work) layoutOf(ctx context.Context, m *mirror) (*layout, error) {
	for _, used := range w.attempt.layouts {
		if used.mirror == m {
			return used.layout, nil
		}
	}
	if m.layout.Load() == nil { // nobody has called Fit
		if _, err := m.fit(ctx, w.session, false, w.sink); err != nil {
			return nil, err
		}
	}
	found := m.layout.Load()
	w.attempt.layouts = append(w.attempt.layouts, usedLayout{m, found})
	return found, nil
}

// blameCatalog is called after a failure. It returns an error that wraps ErrDestinationChanged if one of the
// attempt's layouts is out of date, since the failure then proves nothing about the events. It may end the
// transaction, so as not to see what that has altered itself.
func (a *attempt) blameCatalog(ctx context.Context) error {
	if len(a.layouts) == 0 || a.wire().IsClosed() || a.wire().IsBusy() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leastPatience)
	defer cancel()
	s := newSession(ctx, a.conn.Conn())
	outdated := func(layouts ...usedLayout) bool {
		if a.wire().TxStatus() == 'E' {
			s.due = []string{"rollback"}
		}
		code, _ := sqlState(s.exec(ctx, stampChecks(layouts...)...))
		return code == codeDivisionByZero
	}
	if !outdated(a.layouts...) {
		return nil
	}
	if at := slices.IndexFunc(a.layouts, func(used usedLayout) bool { return outdated(used) }); at >= 0 {
		return a.layouts[at].changed()
	}
	return nil
}

// explainFailedCheck returns the error of a commit whose check has failed. If the catalog is unchanged after the
// rollback, the attempt has altered a table itself, as a projector that creates partitions does. The same check
// would fail each time, so later attempts make it before their first write.
func (a *attempt) explainFailedCheck(ctx context.Context) error {
	if err := a.blameCatalog(ctx); err != nil {
		return err
	}
	a.lease.sink.altersOwnTables.Store(true)
	return fmt.Errorf("a projector or a trigger has altered a mapped table: %w", pipeline.ErrDestinationChanged)
}

// checkEarly locks and checks the tables, if the attempt may alter them itself. It must be the attempt's first work.
func (w *work) checkEarly(ctx context.Context) error {
	a := w.attempt
	if a.begun {
		return nil
	}
	a.begun = true
	if !w.sink.altersOwnTables.Load() {
		return nil
	}
	var tables []string
	for _, m := range w.sink.mirrorsOf(a.lease.bid.Stream) {
		if fitted := m.layout.Load(); fitted != nil {
			a.layouts, tables = append(a.layouts, usedLayout{m, fitted}), append(tables, m.tableNames()...)
		}
	}
	a.checkedEarly = len(a.layouts)
	if a.checkedEarly == 0 {
		return nil
	}
	w.due = append(w.due, "lock table "+strings.Join(tables, ", ")+" in row exclusive mode")
	return ownFault("check the tables", w.exec(ctx, stampChecks(a.layouts...)...))
}
