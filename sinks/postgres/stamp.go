package postgres

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A mirror's layout is read from the catalog once, by Fit, but a user may alter the tables at any time. So each
// attempt checks, just before it commits, that the catalog still is as Fit saw it. By then the attempt has locked
// every table that it has written, and whatever adds a trigger, a key or a column waits for that lock. A change
// was therefore either committed before the write, and the check sees it, or comes after the commit.

// catalogDigest is an expression over the tables' names (%[1]s) and the oids of the tables and their partitions
// (%[2]s). A catalog row gets a new xmin whenever it is changed, but not from VACUUM or ANALYZE. Foreign keys
// are triggers on both of their tables.
const catalogDigest = `
md5(array(select to_regclass(name)::oid::text from unnest(%[1]s) name)::text || array(
    select xmin::text from pg_class where oid = any(%[2]s)
    union all select xmin::text from pg_attribute where attrelid = any(%[2]s) and attnum > 0
    union all select xmin::text from pg_trigger where tgrelid = any(%[2]s)
    union all select xmin::text from pg_index where indrelid = any(%[2]s)
    union all select xmin::text from pg_inherits where inhparent = any(%[2]s)
    order by 1)::text)`

var (
	readStamp = `
with recursive tree (relid) as (
    select to_regclass(name)::oid from unnest($1) name
    union select inhrelid from pg_inherits join tree on inhparent = relid
)
select oids, ` + fmt.Sprintf(catalogDigest, "$1", "oids") + ` from (select array_agg(relid) oids from tree) found`

	// The commit follows in the same round trip, so a difference must be an error: hence the division.
	checkStamp = `select 1 / (` + fmt.Sprintf(catalogDigest, "$1", "$2::oid[]") + ` = $3)::integer`
)

// catalogStamp identifies one state of the catalog's rows for a mirror's tables.
type catalogStamp struct {
	names, oids param
	digest      string
}

// readStamp must come before the readings that a layout is made from, so that it is never newer than they are.
func (m *mirror) readStamp(ctx context.Context, s *session) (*catalogStamp, error) {
	names := texts(m.tableNames())
	rows, err := s.query(ctx, readStamp, names)
	if err != nil {
		return nil, err
	}
	return &catalogStamp{names: names, oids: untyped(rows[0][0]), digest: string(rows[0][1])}, nil
}

// check returns a statement that divides by zero if the catalog has changed.
func (c *catalogStamp) check() statement { return sql(checkStamp, c.names, c.oids, text(c.digest)) }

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
// attempt's layouts is out of date, since the failure then proves nothing about the events. It ends a transaction
// that has failed.
func (a *attempt) blameCatalog(ctx context.Context) error {
	if len(a.layouts) == 0 || a.wire().IsClosed() || a.wire().IsBusy() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leastPatience)
	defer cancel()
	s := newSession(ctx, a.conn.Conn())
	if a.wire().TxStatus() == 'E' {
		s.due = []string{"rollback"}
	}
	for _, used := range a.layouts {
		if code, _ := sqlState(s.exec(ctx, used.layout.stamp.check())); code == codeDivisionByZero {
			return used.changed()
		}
	}
	return nil
}
