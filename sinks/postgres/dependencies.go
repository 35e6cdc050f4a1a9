package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

const (
	// Partitions can have triggers and constraints that their table lacks.
	readDependents = `
with recursive tree (oid) as (
    select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid
), triggers as (
    select tgtype from pg_trigger where tgrelid in (table tree) and not tgisinternal and tgenabled <> 'D'
)
select exists (table triggers) or exists (select from pg_class where oid in (table tree) and relhasrules),
       exists (select from triggers where tgtype & 1 = 1),
       exists (select from pg_class where oid in (table tree) and relrowsecurity)`

	readOwnColumns = `
select attname from pg_attribute
where attrelid = to_regclass($1) and attnum > 0 and not attisdropped and attgenerated = '' and attname <> all($2) order by attnum`

	// For each foreign key that points at the table: the mapped table that has it, if any; its action on delete;
	// and the condition that joins a referring row r to a row t.
	readForeignKeys = `
select (select name from unnest($2) name where to_regclass(name) = conrelid limit 1), confdeltype,
       (select string_agg(format('r.%I = t.%I', a.attname, b.attname), ' and ')
        from unnest(conkey, confkey) k (referring, referred)
        join pg_attribute a on a.attrelid = conrelid and a.attnum = k.referring
        join pg_attribute b on b.attrelid = confrelid and b.attnum = k.referred)
from pg_constraint
where contype = 'f' and conparentid = 0 and (confrelid = to_regclass($1) or confrelid in (select relid from pg_partition_tree(to_regclass($1))))`

	readDeferrableKeys = `
select format('%s.%I', connamespace::regnamespace, conname) from pg_constraint
where conrelid = to_regclass($1) and condeferrable and contype in ('f', 'u', 'p', 'x')`
)

// The values of pg_constraint.confdeltype under which a delete changes no other row.
const (
	onDeleteNoAction = "a"
	onDeleteRestrict = "r"
)

// dependents is what the user has attached to one table, and so what a write to it can affect.
type dependents struct {
	// ownColumns are the quoted names of the columns that the mapping does not fill.
	ownColumns []string
	// triggers is set by a trigger of any kind or a rule, and rowTriggers by a trigger that runs for each row.
	triggers, rowTriggers bool
	policies              bool
	// referred says that a foreign key points at the table, other than that of a child to its parent.
	referred bool
	// deleteActs says that some foreign key acts on a delete at once, even if the row is back by the statement's end.
	deleteActs bool
	// cascades are the foreign keys through which a delete would remove or change rows of other documents.
	cascades []cascade
}

// cascade is a foreign key of a mapped table whose action on delete is CASCADE, SET NULL or SET DEFAULT.
type cascade struct {
	// from is the quoted name of the referring table, and join matches its row r with the referred row t.
	from, join string
}

// keepsRows reports whether anything would be lost, or a trigger fired, if a row were deleted and inserted again.
func (d dependents) keepsRows() bool { return len(d.ownColumns) > 0 || d.triggers || d.referred }

// readDependencies completes a layout with what decides how its rows may be folded and ordered. mapped holds the
// quoted names of all of the sink's tables.
func (m *mirror) readDependencies(ctx context.Context, s *session, l *layout, mapped map[string]bool) error {
	const perTable = 4
	all := texts(slices.Collect(maps.Keys(mapped)))
	var statements []statement
	for _, t := range l.tables {
		name := text(t.name.String())
		statements = append(statements, sql(readDependents, name), sql(readOwnColumns, name, texts(t.columnNames())),
			sql(readForeignKeys, name, all), sql(readDeferrableKeys, name))
	}
	results, err := s.run(ctx, statements...)
	if err != nil {
		return fmt.Errorf("read its triggers and foreign keys: %w", err)
	}
	l.oneLane = l.otherKeys
	for i, t := range l.tables {
		own := results[i*perTable:]
		flags, columns, foreignKeys, deferrable := own[0][0], own[1], own[2], own[3]
		t.triggers, t.rowTriggers, t.policies = isTrue(flags[0]), isTrue(flags[1]), isTrue(flags[2])
		for _, row := range columns {
			t.ownColumns = append(t.ownColumns, quote(string(row[0])))
		}
		for _, row := range foreignKeys {
			l.addForeignKey(t, string(row[0]), string(row[1]), string(row[2]))
		}
		for _, row := range deferrable {
			l.deferrable = append(l.deferrable, string(row[0]))
		}
		l.triggers = l.triggers || t.triggers
		l.oneLane = l.oneLane || t.triggers
		l.anyOrder = l.anyOrder && !t.keepsRows()
		l.keepsChildren = l.keepsChildren || (i > 0 && t.keepsRows())
		l.cascades = l.cascades || len(t.cascades) > 0
		// An update can remove a child's row, and so cascade as a delete does.
		l.oneByOne = l.oneByOne || t.rowTriggers || (i > 0 && len(t.cascades) > 0)
	}
	return nil
}

// addForeignKey records a foreign key that points at t. from is empty if its table is not mapped.
func (l *layout) addForeignKey(t *tableSQL, from, onDelete, join string) {
	t.deleteActs = t.deleteActs || onDelete != onDeleteNoAction
	fromChild := slices.ContainsFunc(l.tables[1:], func(child *tableSQL) bool { return child.name.String() == from })
	if fromChild && t == l.tables[0] && join == "r.parent_id = t.id" {
		return // a document's rows are always written together
	}
	t.referred = true
	if from == "" {
		return
	}
	l.oneLane = true
	if onDelete != onDeleteNoAction && onDelete != onDeleteRestrict {
		t.cascades = append(t.cascades, cascade{from, join})
	}
}
