package write

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// If a table refers to itself, or tables refer to each other, a copy can leave any number of new rows waiting, and a sweep
// any number of deletes. There may be no order in which to write them. So they go page by page into temporary tables. There
// a few joins find those that a key would reject, and one statement writes all the others. Postgres checks foreign keys when
// that statement ends. The joins only predict the outcome: if the statement fails, it is undone, and the changes are tried
// like any other waiting change.

const (
	createStaged = `create temporary table %s on commit drop as select null::bigint as tidemark_entry, %s from %s limit 0`

	// A row of this table says that the change with the number entry needs another one. If needed is null, it cannot be
	// written here. conflicts then says that a row has its id or one of its unique values.
	createNeeds = `create temporary table %s (entry bigint, needed bigint, conflicts boolean) on commit drop`

	// OFFSET keeps each step a lookup in the index, however long a chain of rows is.
	createBlocked = `
create temporary table %[1]s on commit drop as with recursive blocked (entry) as (
    select entry from %[2]s where needed is null
    union select n.entry from blocked b, lateral (select entry from %[2]s where needed = b.entry offset 0) n
) table blocked`
	notBlocked   = `from %s s where not exists (select from %s b where b.entry = s.tidemark_entry)`
	removeStaged = `with removed as (delete from tidemark.waiting where number in (select tidemark_entry %s) returning 1) select count(*) from removed`
	// A change that conflicts may be an update, or may get its value by an exchange.
	unblockConflicts = `delete from %s b using %s n where n.entry = b.entry and n.conflicts`
	findFirstAtFault = `select min(entry) from %s where needed is null`

	codeNoColumn = "42703"
)

// stagedKind is what differs between staging new documents and staging deletes.
type stagedKind interface {
	// gone is Change.gone of the changes that it takes.
	gone() bool
	// columns returns those of a table's columns that its temporary table has. The first table's must include the id.
	columns(t *table.Table) []string
	// fill returns the statements that add a buffer's documents to a mirror's temporary tables.
	fill(tables []string, l *table.Layout, buf *Buffer, entries NumberedIDs) []wire.Statement
	// needs returns queries for the rows of createNeeds that are due to one of a mirror's relations.
	needs(ctx context.Context, st *stager, l *table.Layout, relation int) ([]string, error)
	// write returns the statement for one relation. accepted gives the FROM clause for a temporary table's accepted rows.
	write(tables []string, l *table.Layout, relation int, accepted func(staged string) string) string
}

// staging is the outcome of writeStaged. It is zero if nothing was staged, or if it was undone.
type staging struct {
	written int
	// blocked names a table with the numbers of the changes that need a row to appear or to change.
	blocked string
	// firstAtFault is the first change that cannot be written for a reason of its own.
	firstAtFault int64
}

// stager holds the temporary tables of one call of writeStaged.
type stager struct {
	kind    stagedKind
	call    *Call
	session *wire.Session
	// layouts holds the mirrors that have staged rows, and tables has a temporary table for each of their relations.
	layouts []*table.Layout
	tables  map[*table.Mirror][]string
	needs   string
}

// writeStaged writes the waiting changes of one kind that the keys accept together.
func (s *settler) writeStaged(ctx context.Context, kind stagedKind) (result staging, err error) {
	if !slices.ContainsFunc(s.counts, func(n ledger.WaitingCount) bool { return (n.Kind != ledger.WaitingWrite) == kind.gone() }) {
		return result, nil
	}
	st := &stager{kind: kind, call: s.call, session: s.call.Tx.Session, tables: map[*table.Mirror][]string{}}
	mayNotStage := func(err error) bool { return isBatchRejection(err) || wire.Code(err) == wire.CodeNoPrivilege }
	rejection, err := st.session.Try(mayNotStage, func() error {
		err := s.eachPage(ctx, ledger.WaitingFilter{}, func(page []*Change) (bool, error) { return true, st.stage(ctx, page) })
		if err != nil || len(st.layouts) == 0 {
			return err
		}
		if err := st.findNeeds(ctx); err != nil {
			return err
		}
		result, err = st.write(ctx)
		return err
	})
	if rejection != nil {
		result = staging{}
	}
	return result, err
}

func (st *stager) newName() string {
	st.call.temporaryTables++
	return "pg_temp.tidemark_staged_" + strconv.Itoa(st.call.temporaryTables)
}

// stage adds a page's changes to the temporary tables.
func (st *stager) stage(ctx context.Context, page []*Change) (err error) {
	for _, m := range st.call.Layouts.Set.Mirrors {
		if st.kind.gone() && m.KeepsPast() { // its rows must not be deleted
			continue
		}
		own := filtered(page, func(c *Change) bool { return c.mirror == m && c.gone == st.kind.gone() && dependsOnOthers(c.rejection) })
		for len(own) > 0 {
			own, err = st.stageBuffer(ctx, m, own)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// stageBuffer stages as many of a mirror's changes as fill a buffer, and returns the others.
func (st *stager) stageBuffer(ctx context.Context, m *table.Mirror, changes []*Change) ([]*Change, error) {
	o, buf, entries := st.call.ordered(&Queue{}), st.call.NewBuffer(m), NewNumberedIDs(m)
	defer buf.Free()
	for ; len(changes) > 0 && !buf.Full(); changes = changes[1:] {
		if _, err := o.encodeChange(ctx, buf, changes[0]); err != nil {
			return nil, err
		}
		entries.Add(buf.ID, int64(changes[0].number))
	}
	return changes, m.WriteError(st.session.Exec(ctx, st.kind.fill(st.tablesOf(m), st.call.Layouts.Taken(m), buf, entries)...))
}

// tablesOf returns a mirror's temporary tables, and has them created if they are new.
func (st *stager) tablesOf(m *table.Mirror) []string {
	if st.tables[m] == nil {
		l := st.call.Layouts.Taken(m)
		st.layouts = append(st.layouts, l)
		for _, t := range l.Tables {
			name := st.newName()
			st.tables[m] = append(st.tables[m], name)
			st.session.RunWithNext(fmt.Sprintf(createStaged, name, strings.Join(st.kind.columns(t), ", "), t.Name))
		}
	}
	return st.tables[m]
}

// findNeeds fills the table of needs.
func (st *stager) findNeeds(ctx context.Context) error {
	st.needs = st.newName()
	st.session.RunWithNext(fmt.Sprintf(createNeeds, st.needs))
	for _, l := range st.layouts {
		st.session.RunWithNext("analyze " + strings.Join(st.tables[l.Mirror], ", "))
	}
	// A key may be on a column that the mapping does not fill, or refer to a table that the user may not read. That leaves
	// the outcome to the statement. A delete must not cascade, so its needs must all be known.
	cannotPredict := func(err error) bool {
		return !st.kind.gone() && (wire.Code(err) == codeNoColumn || wire.Code(err) == wire.CodeNoPrivilege)
	}
	for _, l := range st.layouts {
		for i := range l.Tables {
			queries, err := st.kind.needs(ctx, st, l, i)
			if err != nil {
				return err
			}
			for _, query := range queries {
				_, err := st.session.Try(cannotPredict, func() error { return st.session.Exec(ctx, wire.SQL("insert into "+st.needs+" "+query)) })
				if err != nil {
					return wire.Wrap("check the changes that wait for "+l.Tables[i].Name.String(), err)
				}
			}
		}
	}
	st.session.RunWithNext("create index on " + st.needs + " (needed)")
	st.session.RunWithNext("analyze " + st.needs)
	return nil
}

// write writes the staged changes whose needs can all be met, and removes them from the ledger.
func (st *stager) write(ctx context.Context) (staging, error) {
	result := staging{blocked: st.newName()}
	accepted := func(staged string) string { return fmt.Sprintf(notBlocked, staged, result.blocked) }
	var writes, removals []wire.Statement
	for _, l := range st.layouts {
		tables := st.tables[l.Mirror]
		for i := range l.Tables {
			writes = append(writes, wire.SQL(st.kind.write(tables, l, i, accepted)))
		}
		removal := wire.SQL(fmt.Sprintf(removeStaged, accepted(tables[0])))
		removals = append(removals, removal.Each(func(row wire.Row) { result.written += int(wire.Int(row[0])) }))
	}
	if st.kind.gone() {
		slices.Reverse(writes) // children go before their parents
	}
	statements := []wire.Statement{
		wire.SQL(fmt.Sprintf(createBlocked, result.blocked, st.needs)),
		wire.SQL("create index on " + result.blocked + " (entry)"), wire.SQL("analyze " + result.blocked),
		wire.SQL("discard plans"), // a foreign key's check may have been planned as a scan, while its table was small
		combine(writes),
		wire.SQL(fmt.Sprintf(findFirstAtFault, st.needs)).Each(func(row wire.Row) { result.firstAtFault = wire.Int(row[0]) }),
	}
	statements = append(append(statements, removals...), wire.SQL(fmt.Sprintf(unblockConflicts, result.blocked, st.needs)))
	err := st.session.Exec(ctx, statements...)
	return result, wire.Wrap("write the changes that have waited for other rows", err)
}
