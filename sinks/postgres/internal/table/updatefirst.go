package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// INSERT ... ON CONFLICT does not suit two kinds of table. One that is partitioned by value has no unique key on which a
// row could conflict. In one with a serial column of the user's, every update would take a number from the sequence. Their
// Upsert updates the rows that exist, and then inserts the others.

const (
	// StepPrefix begins the names in the WITH clause of such a statement. Postgres allows a WITH clause that writes only
	// at the top level, so whoever combines statements must move it there.
	StepPrefix = "tidemark_own_"
	// EndOfSteps follows that clause.
	EndOfSteps = "/* end of steps */"

	givenStep   = StepPrefix + "given"
	storedStep  = StepPrefix + "stored"
	removedStep = StepPrefix + "removed"
	updatedStep = StepPrefix + "updated"

	// afterStep is a condition that is always true, and makes a step run before the statement that has it.
	afterStep = "(select count(*) from %s) >= 0"
)

// updatesFirst reports whether the table's Upsert must be the one that updateFirst returns.
func (t *storedTable) updatesFirst() bool {
	if t.partitioning.byValue {
		return true
	}
	if t.dependents.beforeInsertTriggers { // ON CONFLICT passes every row through them, and updates with what they return
		return false
	}
	// ON CONFLICT fails if a policy hides the row, or if two ids in a statement are equal as citext. An update would not.
	exactID := !slices.ContainsFunc(t.relation.Columns[:t.relation.IDColumns], func(c mapper.SQLColumn) bool { return !t.columns[c.Name].takesBinary(c) })
	return t.plain && exactID && len(t.unmapped(func(c storedColumn) bool { return c.serial })) > 0
}

// updateFirst returns the Upsert of such a table. sets is the SET list of ON CONFLICT, and so reads the row excluded.
func (t *Table) updateFirst(sets string) string {
	values, from, _ := t.Relation.Source()
	columns, keys := strings.Join(t.QuotedColumns, ", "), strings.Join(t.KeyNames(), ", ")
	steps := []string{fmt.Sprintf("%s (%s, tidemark_place) as materialized (select %s, row_number() over () from %s)", givenStep, columns, strings.Join(values, ", "), from)}
	updated := []string{t.lookUpKey()}
	if t.Relation.Keys > t.Relation.IDColumns { // a child's rows are updated only if they differ
		updated = append(updated, "not "+t.sameValues(t.Relation.ColumnNames[t.Relation.Keys:]))
	}
	missing := fmt.Sprintf("not exists (select from %s t where %s offset 0) on conflict (%s) do update set %s", t.Name, t.sameKey("%s"), keys, sets)
	if t.PartitionedByValue() {
		steps, updated = append(steps, t.removeDuplicates()...), append(updated, fmt.Sprintf(afterStep, removedStep))
		// The join may reorder the rows, and a serial column would show that.
		missing = fmt.Sprintf("not exists (select from %s t where %s) order by tidemark_place", storedStep, t.sameKey("%s"))
	}
	steps = append(steps, fmt.Sprintf("%s as (update %s t set %s from %s excluded where %s returning 1)",
		updatedStep, t.Name, sets, givenStep, strings.Join(updated, " and ")))
	return fmt.Sprintf("with %s\n%s insert into %s as t (%s) select %[4]s from %s excluded where %s and %s",
		strings.Join(steps, ",\n"), EndOfSteps, t.Name, columns, givenStep, fmt.Sprintf(afterStep, updatedStep), missing)
}

// removeDuplicates returns the steps that find the stored rows with the given keys, and delete all but one for each key.
// They keep a row that is in the right partition, if there is one. Only somebody else can have written the others.
func (t *Table) removeDuplicates() []string {
	keys := "t." + strings.Join(t.KeyNames(), ", t.")
	return []string{
		fmt.Sprintf(`%s (%s, tableoid, ctid, tidemark_rank) as materialized (
    select %s, t.tableoid, t.ctid, row_number() over (partition by %[3]s order by %s desc)
    from %s excluded join %s t on %s)`,
			storedStep, strings.Join(t.KeyNames(), ", "), keys, t.sameValues(t.stored.partitioning.columns), givenStep, t.Name, t.lookUpKey()),
		fmt.Sprintf(`%s as (
    delete from %s t using %s s where exists (select from %[3]s where tidemark_rank > 1)
    and s.tidemark_rank > 1 and t.ctid = any(array[s.ctid]) and t.tableoid = s.tableoid returning 1)`, removedStep, t.Name, storedStep),
	}
}

// sameKey returns the condition that the rows t and excluded have one key. operand is a format for the right side.
func (t *Table) sameKey(operand string) string {
	var conditions []string
	for i, name := range t.KeyNames() {
		conditions = append(conditions, "t."+name+" = "+fmt.Sprintf(operand, t.asStored(i, "excluded."+name)))
	}
	return strings.Join(conditions, " and ")
}

// lookUpKey is sameKey for a join. Postgres keeps no statistics on a partitioned table by itself, and would then read all
// of it into a hash join. It cannot hash a comparison with an array, so that leaves it the index.
func (t *Table) lookUpKey() string {
	if t.PartitionedByValue() && !t.stored.partitioning.idIndexed {
		return t.sameKey("%s")
	}
	return t.sameKey("any(array[%s])")
}

// sameValues returns the condition that the rows t and excluded have the same bytes in those of the columns that are mapped.
func (t *Table) sameValues(names []string) string {
	var have, want []string
	for i, name := range t.Relation.ColumnNames {
		if slices.Contains(names, name) {
			column := wire.Quote(name) + "::" + t.ComparedAs[i]
			have, want = append(have, "t."+column), append(want, "excluded."+column)
		}
	}
	return fmt.Sprintf("record_image_eq(row(%s), row(%s))", strings.Join(have, ", "), strings.Join(want, ", "))
}
