package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/index"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// The indexes that an upkeep needs are made in the transaction of the fill, because without them even one span could take
// hours. That holds up no reader, and the stream is the tables' only writer.

const (
	indexInfix = "_tidemark_view_"

	// findIndex returns the name of a valid index of the table $1 that is called $2, or that finds rows by the columns $3.
	findIndex = `
select relname from pg_index join pg_class c on c.oid = indexrelid join pg_am on pg_am.oid = relam
where indrelid = to_regclass($1) and indisvalid and (relname = $2 or (
    indpred is null and amname = 'btree' and cardinality($3) between 1 and indnkeyatts and $3 = array(
        select attname::text from generate_series(0, cardinality($3) - 1) k
        join pg_attribute on attrelid = indrelid and attnum = indkey[k] join pg_opclass o on o.oid = indclass[k]
        where opcdefault and indcollation[k] = attcollation order by k)))
order by indisunique desc, relname limit 1`
)

// wantedIndex is an index that the upkeep needs on a table.
type wantedIndex struct {
	viewplan.Index
	table pgx.Identifier
}

func (w wantedIndex) definition() string {
	using := "using " + cmp.Or(w.Method, "btree")
	if w.Expression != "" {
		return using + " ((" + w.Expression + "))"
	}
	return using + " (" + quoteAll(w.Columns) + ")"
}

func (w wantedIndex) name() string {
	prefix, suffix := strings.Join(append([]string{w.table[1]}, w.Columns...), "_"), indexInfix+digest(w.table[1] + w.definition())[:8]
	return strings.ToValidUTF8(prefix[:min(len(prefix), mapper.MaxNameBytes-len(suffix))], "") + suffix
}

func (w wantedIndex) creation() string {
	return fmt.Sprintf("create index %s on %s %s", wire.Quote(w.name()), w.table.Sanitize(), w.definition())
}

// find returns the bare name of an index that serves, or "".
func (w wantedIndex) find(ctx context.Context, s *wire.Session) (name string, err error) {
	find := wire.SQL(findIndex, wire.Text(w.table.Sanitize()), wire.Text(w.name()), wire.Texts(w.Columns))
	err = s.Exec(ctx, find.Each(func(row wire.Row) { name = string(row[0]) }))
	return name, err
}

// ensureIndexes creates those of the plan's indexes that a table lacks. at is where the table is now, and name is what it is
// called after any swap.
func (f *fill) ensureIndexes(ctx context.Context, at, name pgx.Identifier, indexes []viewplan.Index) error {
	for _, i := range indexes {
		wanted := wantedIndex{i, at}
		found, err := wanted.find(ctx, f.Session)
		if err == nil && found == "" {
			found, err = f.createIndex(ctx, wanted)
		}
		if err != nil {
			return err
		}
		quoted := pgx.Identifier{name[0], found}.Sanitize()
		f.next.Indexes = append(f.next.Indexes, quoted)
		f.next.Objects = append(f.next.Objects, object{Kind: kindIndex, Name: quoted, Table: name.Sanitize()})
	}
	return nil
}

// createIndex returns the index's name. If the table's mapping lists an index that serves, it makes that one.
func (f *fill) createIndex(ctx context.Context, wanted wantedIndex) (string, error) {
	if err := f.beforeAltering(wanted.table); err != nil {
		return "", err
	}
	creation := wanted.creation()
	if t := f.resolution.tables[wanted.table.Sanitize()]; t != nil && len(wanted.Columns) > 0 {
		for _, listed := range t.indexes {
			if !listed.Inverted && slices.Equal(listed.Columns[:min(len(listed.Columns), len(wanted.Columns))], wanted.Columns) {
				creation = index.Table{Name: wanted.table, Indexes: []index.Index{{Columns: listed.Columns, Method: index.BTree}}}.Script()
			}
		}
	}
	err := f.plan.exec(ctx, f.Session, wire.SQL(creation))
	if wire.Code(err) == wire.CodeNoPrivilege {
		return "", wanted.refusal(f.view)
	}
	if err != nil {
		return "", err
	}
	return wanted.find(ctx, f.Session)
}

func (w wantedIndex) refusal(v *View) error {
	return wire.Refused(fmt.Errorf("the view %s needs an index on %s, which only the table's owner can make", v.Name, w.table.Sanitize()),
		"Have its owner run: "+w.creation()+";")
}

// ListedIndexes returns the indexes that the user has asked for. It has none until the view has been fitted.
func (v *View) ListedIndexes() index.Table {
	c := v.compiled.Load()
	if c == nil {
		return index.Table{}
	}
	return v.listedIndexes(c, c.table)
}

// HasListedIndexes reports whether the user has asked for any.
func (v *View) HasListedIndexes() bool { return len(v.spec.Indexes) > 0 }

// listedIndexes follows the rule of mapping.Index.
func (v *View) listedIndexes(c *compiled, on pgx.Identifier) index.Table {
	t := index.Table{Name: on}
	for _, columns := range v.spec.Indexes {
		first := c.Columns[slices.Index(namesOf(c.Columns), columns[0])]
		typeName, _, _ := strings.Cut(strings.ToLower(first.Type), " collate ")
		method := index.BTree
		if len(columns) == 1 && (strings.TrimPrefix(typeName, "pg_catalog.") == "jsonb" || strings.HasSuffix(typeName, "[]")) {
			method = index.GIN
		}
		t.Indexes = append(t.Indexes, index.Index{Columns: columns, Method: method})
	}
	return t
}

func (f *fill) createListedIndexes(ctx context.Context, on pgx.Identifier) error {
	for _, i := range f.view.listedIndexes(f.plan, on).Indexes {
		err := f.Session.Exec(ctx, wire.SQL(index.Table{Name: on, Indexes: []index.Index{i}}.Script()))
		if wire.Code(err) == wire.CodeUndefinedObject {
			return f.view.misconfigured(fmt.Sprintf("Postgres cannot index %s: %v", quoteAll(i.Columns), err), "Remove that index from the view's indexes")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
