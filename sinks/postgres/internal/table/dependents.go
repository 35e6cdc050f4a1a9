package table

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file reads what the user has attached to a mirror's tables: triggers, columns and foreign keys. They decide
// whether changes may be folded, and whether their order matters.

const (
	// inspectTriggers says whether a table has triggers or rules, row triggers, and row-level security. It includes the
	// partitions, which can have triggers that their table lacks.
	inspectTriggers = `
with recursive tree (oid) as (
    select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid
), triggers as (
    select tgtype from pg_trigger where tgrelid in (table tree) and not tgisinternal and tgenabled <> 'D'
)
select exists (table triggers) or exists (select from pg_class where oid in (table tree) and relhasrules),
       exists (select from triggers where tgtype & 1 = 1),
       exists (select from pg_class where oid in (table tree) and relrowsecurity)`

	inspectUserColumns = `
select quote_ident(attname) from pg_attribute
where attrelid = to_regclass($1) and attnum > 0 and not attisdropped and attgenerated = '' and attname <> all($2) order by attnum`

	// For each foreign key that refers to the table, inspectForeignKeys returns the mapped table that has the key (if it
	// is mapped), the action on delete, and the condition that joins a referring row r to a row t.
	inspectForeignKeys = `
select (select name from unnest($2) name where to_regclass(name) = conrelid limit 1), confdeltype,
       (select string_agg(format('r.%I = t.%I', a.attname, b.attname), ' and ')
        from unnest(conkey, confkey) k (referring, referred)
        join pg_attribute a on a.attrelid = conrelid and a.attnum = k.referring
        join pg_attribute b on b.attrelid = confrelid and b.attnum = k.referred)` + foreignKeysTo + ` and conparentid = 0`

	inspectDeferrableKeys = `
select format('%s.%I', connamespace::regnamespace, conname) from pg_constraint
where conrelid = to_regclass($1) and condeferrable and contype in ('f', 'u', 'p', 'x')`
)

// These are the values of pg_constraint.confdeltype under which a delete changes no other row.
const (
	onDeleteNoAction = "a"
	onDeleteRestrict = "r"
)

// Cascade is a foreign key of a mapped table whose action on delete is CASCADE, SET NULL or SET DEFAULT.
type Cascade struct {
	// From is the mirror that has the key, and Relation is the index of the referring table among its relations.
	From     *Mirror
	Relation int
	// Join matches a referring row r with the row t that it refers to.
	Join string
}

// dependents holds the results of the queries above.
type dependents struct{ triggers, userColumns, foreignKeys, deferrableKeys wire.Result }

// read returns the statements that fill in d. mapped holds the quoted names of all the sink's tables.
func (d *dependents) read(r Relation, mapped []string) []wire.Statement {
	return []wire.Statement{
		r.statement(inspectTriggers).Into(&d.triggers),
		r.statement(inspectUserColumns, wire.Texts(r.ColumnNames)).Into(&d.userColumns),
		r.statement(inspectForeignKeys, wire.Texts(mapped)).Into(&d.foreignKeys),
		r.statement(inspectDeferrableKeys).Into(&d.deferrableKeys),
	}
}

// addDependents records what is attached to one of the layout's tables.
func (l *Layout) addDependents(t *Table, d dependents) {
	isChild, rowTriggers := t != l.Tables[0], wire.IsTrue(d.triggers[0][1])
	t.Triggers, t.Policies = wire.IsTrue(d.triggers[0][0]), wire.IsTrue(d.triggers[0][2])
	t.UserColumns = d.userColumns.Strings()
	for _, row := range d.foreignKeys {
		l.addForeignKey(t, string(row[0]), string(row[1]), string(row[2]))
	}
	l.deferrable = append(l.deferrable, d.deferrableKeys.Strings()...)
	l.Triggers = l.Triggers || t.Triggers
	l.oneLane = l.oneLane || t.Triggers
	l.AnyOrder = l.AnyOrder && !t.KeepsRows()
	l.UpdatesChildren = l.UpdatesChildren || (isChild && t.KeepsRows())
	l.Cascades = l.Cascades || len(t.Cascades) > 0
	// An update can remove a child's row, and so cascade as a delete does.
	l.OneByOne = l.OneByOne || rowTriggers || (isChild && len(t.Cascades) > 0)
}

// addForeignKey records a foreign key that refers to t. from is the quoted name of its table, or "" if that is not mapped.
func (l *Layout) addForeignKey(t *Table, from, onDelete, join string) {
	t.ActsOnDelete = t.ActsOnDelete || onDelete != onDeleteNoAction
	fromChild := slices.Contains(l.Mirror.tableNames[1:], from)
	if fromChild && t == l.Tables[0] && join == "r.parent_id = t.id" {
		return // a document's rows are always written together
	}
	t.Referenced = true
	if from == "" {
		return
	}
	l.oneLane = true
	if onDelete == onDeleteNoAction || onDelete == onDeleteRestrict {
		return
	}
	for _, m := range l.Mirror.set.Mirrors {
		if at := slices.Index(m.tableNames, from); at >= 0 {
			t.Cascades = append(t.Cascades, Cascade{m, at, join})
		}
	}
}
