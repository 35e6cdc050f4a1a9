package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Layout is what a writer must know about a mirror's tables, as the catalog described them at one time.
type Layout struct {
	Mirror *Mirror
	// Tables has an entry for each of the mirror's relations.
	Tables []*Table

	OtherUniqueKeys bool // a table has unique keys besides its id
	Copyable        bool // a binary COPY has the same effect as an insert
	AnyOrder        bool // nothing can observe in what order, or in how many statements, rows are written
	Triggers        bool // a table has a trigger or a rule
	Cascades        bool // a delete can remove or change the mapped rows of other documents
	UpdatesChildren bool // a child's rows are updated in place, and not deleted and inserted again
	OneByOne        bool // each change needs its own statements
	Linked          bool // a unique key, or a foreign key between mapped tables, ties documents to each other
	oneLane         bool // changes to different documents must keep the source's order
	viewTriggers    bool // a view reads one of the tables

	// refersTo holds the targets that the tables' foreign keys refer to.
	refersTo []string

	// ChildrenInnerFirst holds the indexes of the children, each after its own children.
	ChildrenInnerFirst []int

	stamp *catalogStamp
	// deferrable holds the qualified names of the keys and foreign keys that can be deferred.
	deferrable []string
}

func (m *Mirror) newLayout(stamp *catalogStamp, tables []*storedTable) *Layout {
	l := &Layout{Mirror: m, stamp: stamp, ChildrenInnerFirst: m.Descendants(0), Copyable: true, AnyOrder: true}
	for _, stored := range tables {
		r, t := stored.relation, newTable(stored)
		l.Tables = append(l.Tables, t)
		l.OtherUniqueKeys, l.Linked = l.OtherUniqueKeys || stored.otherUniqueKeys, l.Linked || stored.otherUniqueKeys
		l.AnyOrder = l.AnyOrder && stored.orderFree && stored.plain && !stored.otherUniqueKeys
		for _, c := range r.Columns[:r.IDColumns] {
			l.AnyOrder = l.AnyOrder && stored.columns[c.Name].takesBinary(c) // citext would give two keys one row
		}
		l.Copyable = l.Copyable && stored.plain && !t.PartitionedByValue() // a COPY must fail if a row exists
		for _, c := range r.Columns {
			l.Copyable = l.Copyable && stored.columns[c.Name].takesBinary(c)
		}
		l.addDependents(t, stored.dependents)
	}
	l.addMarks()
	return l
}

// MayIgnoreWrites reports whether a statement on one of the tables can succeed without having its effect.
func (l *Layout) MayIgnoreWrites() bool {
	return slices.ContainsFunc(l.Tables, func(t *Table) bool { return t.Triggers || t.Policies })
}

// Table holds the statements for one table, and what the user has attached to it. Names are quoted, and enter a
// statement only as arguments of a constant format.
type Table struct {
	Name          Name
	Relation      Relation
	stored        *storedTable
	QuotedColumns []string
	// hasID is the condition that a stored row t has one of the ids in $1.
	hasID string
	// Match joins a stored row t to the row r of Relation.Source that has the same key.
	Match string
	// ComparedAs has the type in which each column is compared.
	ComparedAs []string
	// ValueChecks has an entry for each column whose own type may reject a value.
	ValueChecks []ValueCheck

	Copy string
	// These take Relation.Params. Replace then also takes ids to delete. A child's Upsert skips the rows that are
	// already stored as given.
	Insert, Upsert, Replace string
	// Differing takes Relation.Params. For each row that is not stored as given, it returns the id, the position, and
	// whether the row is stored at all. The position is 0 unless the relation HasSimplePlaces.
	Differing string
	// Delete takes ids, and DeleteAt takes ids and an array for each of the other columns of the key.
	Delete, DeleteAt string
	// These take Extents.Params. Surplus returns a row in the form of Differing for each id that has rows outside its
	// extent, and Trim deletes those rows. SurplusPage returns the first $3 of them as DeleteAt takes them, and takes an
	// id that lacks an extent as one that should have no rows.
	Surplus, SurplusPage, Trim string
	// These are set only in the first table of a mirror that keeps the past. Mark takes ids and the times of their deletes, in
	// microseconds. Marked takes ids, and returns those that are marked. A history's Append takes Relation.Params.
	Mark, Marked, Append string

	// UserColumns holds the quoted names of the columns that the mapping does not fill.
	UserColumns []string
	// Triggers is set by any trigger or rule, and Policies by row-level security.
	Triggers, Policies bool
	// Referenced says that a foreign key refers to the table, other than the key from a child to its document's row.
	Referenced bool
	// RefersToItself says that one of those keys is the table's own.
	RefersToItself bool
	// ActsOnDelete says that a foreign key acts on a delete at once, even if the row is back by the end of the statement.
	ActsOnDelete bool
	// Cascades holds the foreign keys through which a delete would remove or change the rows of other documents.
	Cascades []Cascade
	// Referrers holds all the foreign keys from the mapped rows of other documents, whatever their action.
	Referrers []Cascade
	// References holds the table's own foreign keys.
	References []Reference
}

// KeepsRows reports whether deleting a row and inserting it again would lose something or fire a trigger.
func (t *Table) KeepsRows() bool { return len(t.UserColumns) > 0 || t.Triggers || t.Referenced }

func newTable(found *storedTable) *Table {
	r, stored := found.withCasts(), found.columns
	var names, types, sets, same, have, want []string
	values, from, params := r.Source()
	for i, c := range r.Columns {
		name, as := wire.Quote(c.Name), stored[c.Name].comparisonType(c)
		names, types = append(names, name), append(types, as)
		if i >= r.Keys {
			have, want = append(have, "t."+name+"::"+as), append(want, values[i]+"::"+as)
			sets = append(sets, name+" = excluded."+name)
			same = append(same, sameValue(c, as, values[i]))
		}
	}
	list := strings.Join(names, ", ")
	t := &Table{
		Name: r.Name, Relation: r, stored: found, QuotedColumns: names, ComparedAs: types, ValueChecks: found.valueChecks(),
		Copy:   fmt.Sprintf("copy %s (%s) from stdin (format binary)", r.Name, list),
		Insert: fmt.Sprintf("insert into %s as t (%s) select %s from %s where true", r.Name, list, strings.Join(values, ", "), from),
	}
	// The subquery hides how many ids there are. If the planner knew, it would scan a child that has no statistics yet.
	t.hasID = t.HasID("t", "(select $1)")
	t.Delete = fmt.Sprintf("delete from %s t where %s", r.Name, t.hasID)

	var sameKey []string
	for i, name := range t.KeyNames() {
		sameKey = append(sameKey, "t."+name+" = "+t.asStored(i, values[i]))
	}
	match := strings.Join(sameKey, " and ")
	overwrite := fmt.Sprintf(" on conflict (%s) do update set %s", strings.Join(t.KeyNames(), ", "), strings.Join(sets, ", "))
	wanted := "0"
	if r.Keys > r.IDColumns && r.HasSimplePlaces() {
		wanted = values[r.IDColumns]
	}
	if r.Keys == r.IDColumns {
		t.Upsert = t.Insert + overwrite
		// The count makes the deletes run first, so that a value of the user's unique index is free before another
		// row takes it.
		t.Replace = fmt.Sprintf(`with gone as (delete from %s t where %s returning 1)
%s and (select count(*) from gone) >= 0%s`, r.Name, t.HasID("t", fmt.Sprint("$", params+1)), t.Insert, overwrite)
	} else {
		// Rows are compared by their bytes, since 1.0 equals 1.00. The unchanged ones are filtered out before the
		// insert, which would fire triggers even for them.
		t.Upsert = fmt.Sprintf("%s and not exists (select from %s t where %s and record_image_eq(row(%s), row(%s)) offset 0)%s",
			t.Insert, r.Name, match, strings.Join(have, ", "), strings.Join(want, ", "), overwrite)
	}
	t.Match = match
	if found.updatesFirst() {
		t.Upsert = t.updateFirst(strings.Join(sets, ", "))
	}
	if t.PartitionedByValue() {
		same = append(same, "count(*) over () = 1") // no unique key prevents a second row
	}
	// LIMIT and OFFSET keep each subquery a lookup in the index, whatever the statistics say.
	t.Differing = fmt.Sprintf(`select %s::text, %s, t.same is not null from %s
left join lateral (select %s as same from %s t where %s limit 1) t on true where t.same is not true`,
		r.SourceID(), wanted, from, strings.Join(same, " and "), r.Name, match)
	t.addPlaceStatements()
	return t
}

// ViewTriggerPrefix begins the names of the triggers that record a table's changes for a view. They cannot observe the order
// of the writes, so they do not count as a table's triggers.
const ViewTriggerPrefix = "tidemark_view_"

const isViewTrigger = `starts_with(tgname, '` + ViewTriggerPrefix + `')`

// HaveViewTriggers reports whether a view read one of the tables when it was last fitted.
func (set *Set) HaveViewTriggers() bool {
	return slices.ContainsFunc(set.Mirrors, func(m *Mirror) bool {
		l := m.layout.Load()
		return l != nil && l.viewTriggers
	})
}

// These queries read what the user has attached to a table: triggers, columns and foreign keys. Those decide whether
// changes may be folded, and whether their order matters.
const (
	// inspectTriggers says whether a table has triggers or rules, row triggers, row-level security, row triggers that run
	// before an insert, and a view's triggers. It includes the partitions, which can have triggers that their table lacks. Bits 0,
	// 1 and 2 of tgtype mean FOR EACH ROW, BEFORE and INSERT.
	inspectTriggers = `
with recursive tree (oid) as (
    select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid
), triggers as (
    select tgtype from pg_trigger where tgrelid in (table tree) and not tgisinternal and tgenabled <> 'D' and not ` + isViewTrigger + `
)
select exists (table triggers) or exists (select from pg_class where oid in (table tree) and relhasrules),
       exists (select from triggers where tgtype & 1 = 1),
       exists (select from pg_class where oid in (table tree) and relrowsecurity),
       exists (select from triggers where tgtype & 7 = 7),
       exists (select from pg_trigger where tgrelid = to_regclass($1) and ` + isViewTrigger + `)`

	inspectUserColumns = `
select quote_ident(attname) from pg_attribute
where attrelid = to_regclass($1) and attnum > 0 and not attisdropped and attgenerated = '' and attname <> all($2) order by attnum`

	// mappedOIDs is SQL for the oids of the tables that $2 names. Postgres computes it once in a statement.
	mappedOIDs = `array(select to_regclass(name)::oid from unnest($2::text[]) name)`

	// For each foreign key that refers to the table, inspectForeignKeys returns the mapped table that has the key (if it
	// is mapped), the action on delete, and the condition that joins a referring row r to a row t.
	inspectForeignKeys = `
select ($2::text[])[array_position(` + mappedOIDs + `, conrelid)], confdeltype,
       (select string_agg(format('r.%I = t.%I', a.attname, b.attname), ' and ')
        from unnest(conkey, confkey) k (referring, referred)
        join pg_attribute a on a.attrelid = conrelid and a.attnum = k.referring
        join pg_attribute b on b.attrelid = confrelid and b.attnum = k.referred)` + foreignKeysTo + ` and conparentid = 0`

	// inspectDeferrableKeys includes the keys from other mapped tables, which a partition's stream may not fill.
	inspectDeferrableKeys = `
select format('%s.%I', connamespace::regnamespace, conname) from pg_constraint
where condeferrable and contype in ('f', 'u', 'p', 'x')
  and (conrelid = to_regclass($1) or (confrelid = to_regclass($1) and conrelid = any(` + mappedOIDs + `)))`
)

// These are the values of pg_constraint.confdeltype under which a delete changes no other row.
const (
	onDeleteNoAction = "a"
	onDeleteRestrict = "r"
)

// Cascade is a foreign key of a mapped table, as the table that it refers to sees it. In Table.Cascades, its action on
// delete is CASCADE, SET NULL or SET DEFAULT.
type Cascade struct {
	// From is the mirror that has the key, and Relation is the index of the referring table among its relations.
	From     *Mirror
	Relation int
	// Join matches a referring row r with the row t that it refers to.
	Join string
}

// dependents holds the results of the queries above.
type dependents struct {
	// triggers is set by any trigger or rule, and policies by row-level security.
	triggers, rowTriggers, beforeInsertTriggers, policies, viewTriggers bool

	userColumns, foreignKeys, references, deferrableKeys wire.Result
}

func (d *dependents) readTriggers(r Relation) wire.Statement {
	return r.statement(inspectTriggers).Each(func(row wire.Row) {
		d.triggers, d.rowTriggers = wire.IsTrue(row[0]), wire.IsTrue(row[1])
		d.policies, d.beforeInsertTriggers = wire.IsTrue(row[2]), wire.IsTrue(row[3])
		d.viewTriggers = wire.IsTrue(row[4])
	})
}

func (d *dependents) readUserColumns(r Relation) wire.Statement {
	return r.statement(inspectUserColumns, wire.Texts(r.ColumnNames)).Into(&d.userColumns)
}

// read returns the statements that fill in the rest of d. mapped holds the quoted names of all the sink's tables.
func (d *dependents) read(r Relation, mapped wire.Param) []wire.Statement {
	return []wire.Statement{
		d.readTriggers(r),
		r.statement(inspectForeignKeys, mapped).Into(&d.foreignKeys),
		r.statement(inspectReferences, mapped).Into(&d.references),
		r.statement(inspectDeferrableKeys, mapped).Into(&d.deferrableKeys),
	}
}

func (l *Layout) addDependents(t *Table, d dependents) {
	isChild := t != l.Tables[0]
	t.Triggers, t.Policies = d.triggers, d.policies
	t.UserColumns = d.userColumns.Strings()
	for _, row := range d.foreignKeys {
		l.addForeignKey(t, string(row[0]), string(row[1]), string(row[2]))
	}
	l.addReferences(t, d.references)
	l.deferrable = append(l.deferrable, d.deferrableKeys.Strings()...)
	l.Triggers, l.viewTriggers = l.Triggers || t.Triggers, l.viewTriggers || d.viewTriggers
	l.oneLane = l.oneLane || l.Linked || t.Triggers
	l.AnyOrder = l.AnyOrder && !t.KeepsRows()
	l.UpdatesChildren = l.UpdatesChildren || (isChild && t.KeepsRows())
	l.Cascades = l.Cascades || len(t.Cascades) > 0
	// An update can remove a child's row, and so cascade as a delete does.
	l.OneByOne = l.OneByOne || d.rowTriggers || (isChild && len(t.Cascades) > 0)
}

// addForeignKey records a foreign key that refers to t. from is the quoted name of its table, or "" if that is not mapped.
func (l *Layout) addForeignKey(t *Table, from, onDelete, join string) {
	t.ActsOnDelete = t.ActsOnDelete || onDelete != onDeleteNoAction
	if l.Mirror.refersToOwnAncestor(join, slices.Index(l.Mirror.tableNames, from), slices.Index(l.Tables, t)) {
		// The key ties no documents together. But a child's rows must then be updated in place, as the parent's always are.
		t.Referenced = t.Referenced || t != l.Tables[0]
		return
	}
	t.Referenced = true
	t.RefersToItself = t.RefersToItself || from == t.Name.String()
	if from == "" {
		return
	}
	m, at := l.Mirror.set.find(from)
	l.Linked, t.Referrers = true, append(t.Referrers, Cascade{m, at, join})
	if onDelete == onDeleteNoAction || onDelete == onDeleteRestrict {
		return
	}
	t.Cascades = append(t.Cascades, Cascade{m, at, join})
}
