package write

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// stagedInserts stages the documents that have no rows yet. One needs the staged documents that its rows refer to.
type stagedInserts struct{}

const (
	fillInserts = `insert into %s select d.entry, %s from %s join unnest($%d, $%d) d (id, entry) on d.id = %s`

	findExisting = `select tidemark_entry, null, true from %s s where exists (select from %s t where %s)`
	findTaken    = `select tidemark_entry, null, true from %[1]s where %[4]s and (%[3]s) in (select %[3]s from %[2]s where %[4]s)`
	findRepeated = `
select unnest((array_agg(tidemark_entry order by tidemark_entry))[2:]), null::bigint, true from %[1]s
where %[3]s and row(%[2]s) is not null group by %[2]s having count(*) > 1`
	findReferred = `select r.tidemark_entry, %s, false from %s where %s and not exists (select from %s t where %s)`

	// readUniqueKeys returns the expressions and the condition of each of a table's unique keys.
	readUniqueKeys = `
select (select string_agg('(' || pg_get_indexdef(indexrelid, k, true) || ')', ', ' order by k) from generate_series(1, indnkeyatts) k),
       '(' || coalesce(pg_get_expr(indpred, indrelid), 'true') || ')'
from pg_index where indrelid = to_regclass($1) and indisunique and indisvalid`
)

func (stagedInserts) gone() bool { return false }

func (stagedInserts) columns(t *table.Table) []string { return t.QuotedColumns }

func (stagedInserts) fill(tables []string, l *table.Layout, buf *Buffer, entries NumberedIDs) (statements []wire.Statement) {
	for i, t := range l.Tables {
		r := t.Relation
		values, from, params := r.Source()
		query := fmt.Sprintf(fillInserts, tables[i], strings.Join(values, ", "), from, params+1, params+2, r.SourceID())
		statements = append(statements, wire.SQL(query, append(r.Params(buf.Rows[i]), entries.Params()...)...))
	}
	return statements
}

func (stagedInserts) needs(ctx context.Context, st *stager, l *table.Layout, relation int) ([]string, error) {
	t, staged := l.Tables[relation], st.tables[l.Mirror][relation]
	queries := []string{fmt.Sprintf(findExisting, st.tables[l.Mirror][0], t.Name, t.IDIs("t", l.Tables[0].IDValue("s")))}
	for _, key := range t.References {
		needed, from := "null", staged+" r"
		if others := st.tables[key.To]; others != nil {
			needed, from = "t.tidemark_entry", from+" left join "+others[key.Relation]+" t on "+key.Join
		}
		queries = append(queries, fmt.Sprintf(findReferred, needed, from, key.Refers, key.Table, key.Join))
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

func (stagedInserts) write(tables []string, l *table.Layout, relation int, accepted func(string) string) string {
	t := l.Tables[relation]
	return fmt.Sprintf("insert into %s (%s) select %[2]s %s order by tidemark_entry", t.Name, strings.Join(t.QuotedColumns, ", "), accepted(tables[relation]))
}

// stagedDeletes stages the ids whose rows must go. One needs the delete of every document that refers to it.
type stagedDeletes struct{}

const findReferrers = `select s.tidemark_entry, %s, false from %s s join %s t on %s join %s r on %s %s`

func (stagedDeletes) gone() bool { return true }

func (stagedDeletes) columns(t *table.Table) []string { return t.IDNames() }

func (stagedDeletes) fill(tables []string, _ *table.Layout, buf *Buffer, entries NumberedIDs) []wire.Statement {
	id := strings.Join(buf.mirror.Relations[0].SplitID("d.id"), ", ")
	return []wire.Statement{wire.SQL("insert into "+tables[0]+" select d.entry, "+id+" from unnest($1, $2) d (id, entry)", entries.Params()...)}
}

func (stagedDeletes) needs(ctx context.Context, st *stager, l *table.Layout, relation int) (queries []string, err error) {
	t := l.Tables[relation]
	for _, key := range t.Referrers {
		from, err := st.call.Layouts.Of(ctx, key.From)
		if err != nil {
			return nil, err
		}
		r, needed, join := from.Tables[key.Relation], "null", ""
		if others := st.tables[key.From]; others != nil {
			needed, join = "o.tidemark_entry", fmt.Sprintf("left join %s o on %s", others[0], r.IDIs("r", from.Tables[0].IDValue("o")))
		}
		queries = append(queries, fmt.Sprintf(findReferrers, needed, st.tables[l.Mirror][0], t.Name, t.IDIs("t", l.Tables[0].IDValue("s")), r.Name, key.Join, join))
	}
	return queries, nil
}

func (stagedDeletes) write(tables []string, l *table.Layout, relation int, accepted func(string) string) string {
	t := l.Tables[relation]
	return fmt.Sprintf("delete from %s t using (select %s as id %s) d where %s", t.Name, l.Tables[0].IDValue("s"), accepted(tables[0]), t.IDIs("t", "d.id"))
}
