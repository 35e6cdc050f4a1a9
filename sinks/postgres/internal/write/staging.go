package write

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// The copy of a table that refers to itself, or of tables that refer to each other, can leave any number of new rows
// waiting, and there may be no order in which to insert them. So they go page by page into temporary tables. There a few
// joins find those that a key would reject, and one statement inserts all the others. Postgres checks foreign keys when
// that statement ends. The joins only predict the outcome: if the statement fails, it is undone, and the rows are tried
// like any other waiting change.

const (
	createStaged = `create temporary table %s on commit drop as select null::bigint as tidemark_entry, %s from %s limit 0`
	fillStaged   = `insert into %s select d.entry, %s from %s join unnest($%d, $%d) d (id, entry) on d.id = r.c0`

	// A row of this table says that the change with the number entry needs another one. If needed is null, it cannot be
	// inserted: a row that it refers to is missing or, if conflicts is set, a row has its id or one of its unique values.
	createNeeds = `create temporary table %s (entry bigint, needed bigint, conflicts boolean) on commit drop`

	findExisting = `select tidemark_entry, null, true from %s s where exists (select from %s t where t.%s = s.id::%s)`
	findTaken    = `select tidemark_entry, null, true from %[1]s where %[4]s and (%[3]s) in (select %[3]s from %[2]s where %[4]s)`
	findRepeated = `
select unnest((array_agg(tidemark_entry order by tidemark_entry))[2:]), null::bigint, true from %[1]s
where %[3]s and row(%[2]s) is not null group by %[2]s having count(*) > 1`
	findNeeded = `select r.tidemark_entry, %s, false from %s where %s and not exists (select from %s t where %s)`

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

	// readUniqueKeys returns the expressions and the condition of each of a table's unique keys.
	readUniqueKeys = `
select (select string_agg('(' || pg_get_indexdef(indexrelid, k, true) || ')', ', ' order by k) from generate_series(1, indnkeyatts) k),
       '(' || coalesce(pg_get_expr(indpred, indrelid), 'true') || ')'
from pg_index where indrelid = to_regclass($1) and indisunique and indisvalid`

	codeNoColumn = "42703"
)

// staging is the outcome of insertNew. It is zero if the attempt was undone.
type staging struct {
	inserted int
	// blocked names a table with the numbers of the changes that need a missing row.
	blocked string
	// firstAtFault is the first change that cannot be inserted for a reason of its own.
	firstAtFault int64
}

// stager holds the temporary tables of one call of insertNew.
type stager struct {
	call    *Call
	session *wire.Session
	// layouts holds the mirrors that have staged rows, and tables has a temporary table for each of their relations.
	layouts []*table.Layout
	tables  map[*table.Mirror][]string
	needs   string
}

// insertNew inserts the waiting documents that have no rows yet, and that the keys accept together.
func (s *settler) insertNew(ctx context.Context) (result staging, err error) {
	st := &stager{call: s.call, session: s.call.Tx.Session, tables: map[*table.Mirror][]string{}}
	mayNotStage := func(err error) bool { return isBatchRejection(err) || wire.Code(err) == wire.CodeNoPrivilege }
	rejection, err := st.session.Try(mayNotStage, func() error {
		err := s.eachPage(ctx, ledger.WaitingFilter{}, func(page []*Change) (bool, error) { return true, st.stage(ctx, page) })
		if err != nil || len(st.layouts) == 0 {
			return err
		}
		if err := st.findNeeds(ctx); err != nil {
			return err
		}
		result, err = st.insert(ctx)
		return err
	})
	if rejection != nil {
		return staging{}, nil
	}
	return result, err
}

func (st *stager) newName() string {
	st.call.temporaryTables++
	return "pg_temp.tidemark_staged_" + strconv.Itoa(st.call.temporaryTables)
}

// stage adds the rows of a page's writes to the temporary tables.
func (st *stager) stage(ctx context.Context, page []*Change) (err error) {
	for _, m := range st.call.Layouts.Set.Mirrors {
		writes := filtered(page, func(c *Change) bool { return c.mirror == m && !c.gone && dependsOnOthers(c.rejection) })
		for len(writes) > 0 {
			writes, err = st.stageBuffer(ctx, m, writes)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// stageBuffer stages as many of a mirror's writes as fill a buffer, and returns the others.
func (st *stager) stageBuffer(ctx context.Context, m *table.Mirror, writes []*Change) ([]*Change, error) {
	o, buf, entries := st.call.ordered(&Queue{}), NewBuffer(m), NewNumberedIDs(m)
	defer buf.Free()
	for ; len(writes) > 0 && !buf.Full(); writes = writes[1:] {
		if _, err := o.encodeChange(ctx, buf, writes[0]); err != nil {
			return nil, err
		}
		entries.Add(buf.ID, int64(writes[0].number))
	}
	var statements []wire.Statement
	for i, name := range st.tablesOf(m) {
		r := m.Relations[i]
		values, from, params := r.Source()
		query := fmt.Sprintf(fillStaged, name, strings.Join(values, ", "), from, params+1, params+2)
		statements = append(statements, wire.SQL(query, append(r.Params(buf.Rows[i]), entries.Params()...)...))
	}
	return writes, m.WriteError(st.session.Exec(ctx, statements...))
}

// tablesOf returns a mirror's temporary tables, and has them created if they are new.
func (st *stager) tablesOf(m *table.Mirror) []string {
	if st.tables[m] == nil {
		l := st.call.Layouts.Taken(m)
		st.layouts = append(st.layouts, l)
		for _, t := range l.Tables {
			name := st.newName()
			st.tables[m] = append(st.tables[m], name)
			st.session.RunWithNext(fmt.Sprintf(createStaged, name, strings.Join(t.QuotedColumns, ", "), t.Name))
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
	// A key may be on a column that the mapping does not fill, or refer to a table that the user may not read.
	cannotPredict := func(err error) bool { return wire.Code(err) == codeNoColumn || wire.Code(err) == wire.CodeNoPrivilege }
	for _, l := range st.layouts {
		for i := range l.Tables {
			queries, err := st.needsQueries(ctx, l, i)
			if err != nil {
				return err
			}
			for _, query := range queries {
				_, err := st.session.Try(cannotPredict, func() error { return st.session.Exec(ctx, wire.SQL("insert into "+st.needs+" "+query)) })
				if err != nil {
					return wire.Wrap("check the rows that wait for "+l.Tables[i].Name.String(), err)
				}
			}
		}
	}
	st.session.RunWithNext("create index on " + st.needs + " (needed)")
	st.session.RunWithNext("analyze " + st.needs)
	return nil
}

// needsQueries returns queries for the needs of the staged rows of one of a mirror's relations.
func (st *stager) needsQueries(ctx context.Context, l *table.Layout, relation int) ([]string, error) {
	t, staged := l.Tables[relation], st.tables[l.Mirror][relation]
	queries := []string{fmt.Sprintf(findExisting, st.tables[l.Mirror][0], t.Name, t.ID, t.IDType)}
	for _, key := range t.References {
		needed, from := "null", staged+" r"
		if others := st.tables[key.To]; others != nil {
			needed, from = "t.tidemark_entry", from+" left join "+others[key.Relation]+" t on "+key.Join
		}
		queries = append(queries, fmt.Sprintf(findNeeded, needed, from, key.Refers, key.Table, key.Join))
	}
	if !l.OtherUniqueKeys {
		return queries, nil
	}
	keys, err := st.session.Query(ctx, readUniqueKeys, wire.Text(t.Name.String()))
	for _, key := range keys {
		queries = append(queries, fmt.Sprintf(findTaken, staged, t.Name, key[0], key[1]), fmt.Sprintf(findRepeated, staged, key[0], key[1]))
	}
	return queries, wire.InternalFault("read a unique key", err)
}

// insert inserts the staged rows whose needs can all be met, and removes their changes from the ledger.
func (st *stager) insert(ctx context.Context) (staging, error) {
	result := staging{blocked: st.newName()}
	var inserts, removals []wire.Statement
	for _, l := range st.layouts {
		for i, t := range l.Tables {
			rows, columns := fmt.Sprintf(notBlocked, st.tables[l.Mirror][i], result.blocked), strings.Join(t.QuotedColumns, ", ")
			inserts = append(inserts, wire.SQL(fmt.Sprintf("insert into %s (%s) select %[2]s %s order by tidemark_entry", t.Name, columns, rows)))
			if i == 0 {
				removals = append(removals, wire.SQL(fmt.Sprintf(removeStaged, rows)).Each(func(row wire.Row) { result.inserted += int(wire.Int(row[0])) }))
			}
		}
	}
	statements := []wire.Statement{
		wire.SQL(fmt.Sprintf(createBlocked, result.blocked, st.needs)), wire.SQL("analyze " + result.blocked), combine(inserts),
		wire.SQL(fmt.Sprintf(findFirstAtFault, st.needs)).Each(func(row wire.Row) { result.firstAtFault = wire.Int(row[0]) }),
	}
	statements = append(append(statements, removals...), wire.SQL(fmt.Sprintf(unblockConflicts, result.blocked, st.needs)))
	err := st.session.Exec(ctx, statements...)
	return result, wire.Wrap("insert the rows that have waited for others", err)
}
