package table

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file explains what to do with a table that lacks the key of its mapping. That may be the user's own table, or one
// that was made before the mapping's origin, its id_column or a child's level changed. Its old key is then in the way, and must
// be replaced.

// inspectKeys returns a storedKey for each of a table's unique keys. It takes the names of the mapped columns.
const inspectKeys = `
select json_build_object(
    'primary', indisprimary, 'columns', columns, 'unfilled', unfilled,
    'drop', coalesce((select format('alter table %s drop constraint %I;', conrelid::regclass, conname) from pg_constraint
                      where conindid = indexrelid and conrelid = indrelid and contype in ('p', 'u')),
                     format('drop index %s;', indexrelid::regclass)),
    'dropReferrers', array(select format('alter table %s drop constraint %I;', conrelid::regclass, conname) from pg_constraint
                           where conindid = indexrelid and contype = 'f' and conparentid = 0 order by 1))
from pg_index, lateral (
    select array_agg(attname order by k) as columns,
           array_agg(attname order by k) filter (where attname <> all($2) and not atthasdef and attidentity = '') as unfilled
    from generate_series(0, indnkeyatts - 1) k join pg_attribute on attrelid = indrelid and attnum = indkey[k]) named
where indrelid = to_regclass($1) and indisunique and indexprs is null order by indexrelid`

// storedKey is one of a table's unique keys.
type storedKey struct {
	Primary bool     `json:"primary"`
	Columns []string `json:"columns"`
	// Unfilled holds those of the columns to which neither the mapping nor a default gives a value.
	Unfilled []string `json:"unfilled"`
	// Drop is the SQL that drops the key, once DropReferrers has dropped the foreign keys that refer to it.
	Drop          string   `json:"drop"`
	DropReferrers []string `json:"dropReferrers"`
}

func (t *storedTable) readKeys() wire.Statement {
	return t.relation.statement(inspectKeys, wire.Texts(t.relation.ColumnNames)).Each(func(row wire.Row) {
		var key storedKey
		err := json.Unmarshal(row[0], &key)
		if err == nil { // a key that is left out only makes the advice less complete
			t.keys = append(t.keys, key)
		}
	})
}

// keyChange is SQL that gives a table its key.
type keyChange struct {
	statements []string
	// effects says what the statements do besides that, and notes is added to the problem.
	effects, notes []string
}

// missingKey says what is wrong with a table that lacks its key, and returns SQL that corrects it.
func (t *storedTable) missingKey() (problem string, statements []string) {
	r := t.relation
	var c keyChange
	dropped := c.dropOldKeys(t)
	switch {
	case r.HasOrigin() && slices.Equal(t.missingKeyColumns, r.ColumnNames[:1]):
		problem = fmt.Sprintf("has no column %s for the origin, which must be first in its key", wire.Quote(r.ColumnNames[0]))
		c.addOrigin(r)
	case len(t.missingKeyColumns) > 0:
		problem = fmt.Sprintf("has no key %s, so no row can be matched with a document", r.keyList())
		c.addKeyColumns(r)
	default:
		problem = "has no unique key on just " + r.keyList()
		if len(dropped) > 0 {
			c.deleteConflictingRows(r)
		}
	}
	c.addKey(t, dropped)
	problem += strings.Join(c.notes, "")
	if len(c.effects) > 0 {
		problem += " (the SQL below " + strings.Join(c.effects, "; it ") + ")"
	}
	if len(c.statements) == 1 {
		return problem, []string{strings.TrimSuffix(c.statements[0], ";")}
	}
	return problem, slices.Concat([]string{"begin;"}, c.statements, []string{"commit"})
}

// dropOldKeys drops the keys that would reject the mapping's rows, and returns them.
func (c *keyChange) dropOldKeys(t *storedTable) (dropped []storedKey) {
	var hasReferrers bool
	for _, key := range t.keys {
		unfilled := key.Primary && len(key.Unfilled) > 0
		if !unfilled && !t.lacksOnlyOrigin(key) && !t.lacksLevel(key) {
			continue
		}
		dropped, hasReferrers = append(dropped, key), hasReferrers || len(key.DropReferrers) > 0
		c.statements = append(append(c.statements, key.DropReferrers...), key.Drop)
		if !unfilled {
			continue
		}
		for _, name := range key.Unfilled {
			c.statements = append(c.statements, t.relation.allowNull(name))
		}
		c.notes = append(c.notes, fmt.Sprintf("; its primary key has the column %s, which is not mapped, "+
			"so if that is meant to hold the _id or the origin, name it as id_column or origin instead", wire.Quote(key.Unfilled[0])))
	}
	if len(dropped) > 0 {
		c.effects = append(c.effects, "replaces its key")
	}
	if hasReferrers {
		c.effects = append(c.effects, "drops the foreign keys that refer to the old key, which you can then add for the new one")
	}
	return dropped
}

// lacksOnlyOrigin reports whether a key is the table's key without the origin, and so rejects equal ids in two origins.
func (t *storedTable) lacksOnlyOrigin(key storedKey) bool {
	r := t.relation
	if !r.HasOrigin() || slices.Contains(key.Columns, r.ColumnNames[0]) {
		return false
	}
	rest := r.ColumnNames[1:r.Keys]
	lacksAnother := slices.ContainsFunc(rest, func(name string) bool { return !slices.Contains(key.Columns, name) })
	return !lacksAnother && (len(key.Columns) == len(rest) || t.partitioning.byValue)
}

// lacksLevel reports whether a key is the primary key that a child had when it was nested less deeply, and so rejects equal
// positions in two outer elements.
func (t *storedTable) lacksLevel(key storedKey) bool {
	r := t.relation
	has := func(name string) bool { return slices.Contains(key.Columns, name) }
	lacks := func(name string) bool { return !has(name) }
	return key.Primary && has(r.ColumnNames[r.IDColumns-1]) && slices.ContainsFunc(r.ColumnNames[r.IDColumns:r.Keys], lacks)
}

// addOrigin keeps the rows, so that the user can give them their real origin and keep what is attached to them.
func (c *keyChange) addOrigin(r Relation) {
	origin := wire.Quote(r.ColumnNames[0])
	c.statements = append(c.statements, fmt.Sprintf("alter table %s add column %s text not null default '';", r.Name, origin),
		fmt.Sprintf("alter table %s alter column %s drop default;", r.Name, origin))
	c.effects = append(c.effects, "gives its rows the origin '', so that a rebuild replaces them, unless you put their real origin in its place")
}

func (c *keyChange) addKeyColumns(r Relation) {
	c.statements = append(c.statements, fmt.Sprintf("delete from %s;", r.Name))
	for _, column := range r.Columns[:r.Keys] {
		c.statements = append(c.statements, r.addColumn(column))
	}
	c.effects = append(c.effects, "deletes all of its rows")
}

// deleteConflictingRows deletes the rows that the old key has allowed and the new one would not.
func (c *keyChange) deleteConflictingRows(r Relation) {
	c.statements = append(c.statements, fmt.Sprintf("delete from %s where not (%s) is not null or (tableoid, ctid) in "+
		"(select tableoid, ctid from (select tableoid, ctid, row_number() over (partition by %[2]s) from %[1]s) numbered where row_number > 1);",
		r.Name, r.keyList()))
	c.effects = append(c.effects, "deletes the rows whose new key is NULL or repeated")
}

// addKey adds the key, as the primary key if that has been dropped.
func (c *keyChange) addKey(t *storedTable, dropped []storedKey) {
	r := t.relation
	columns := r.keyList()
	if t.partitioning.byValue { // a unique key must then have the columns by which the table is partitioned
		for _, name := range t.partitioning.columns {
			if !slices.Contains(r.ColumnNames[:r.Keys], name) {
				columns += ", " + wire.Quote(name)
			}
		}
	}
	add := "create unique index on %s (%s);"
	switch {
	case slices.ContainsFunc(dropped, func(key storedKey) bool { return key.Primary }):
		add = "alter table %s add primary key (%s);"
	case t.partitioning.byValue && len(dropped) == 0: // it needs no unique key, and can have none if it is partitioned by an expression
		add = "create index on %s (%s);"
	}
	c.statements = append(c.statements, fmt.Sprintf(add, r.Name, columns))
}
