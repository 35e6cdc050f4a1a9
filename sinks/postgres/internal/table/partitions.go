package table

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Postgres requires every unique key of a partitioned table to contain the columns by which it is partitioned. So a table
// that is partitioned by a date can have the key (id, at), but none that keeps an id to one row. Such a table is called
// partitioned by value here: a row's partition does not follow from its key, and changes with its values. The statements in
// updatefirst.go keep each key to one row. That is safe because only one lane writes a document's rows.

// partitionTree is a WITH clause for the table $1 and its partitions at all levels. Unlike pg_partition_tree, it takes no lock.
const partitionTree = `
with recursive tree (relid) as (
    select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid join pg_class on oid = inhrelid and relispartition
)`

// partitionColumns is a query on partitionTree for the columns that any level is partitioned by, also inside expressions.
const partitionColumns = `
select distinct attname::text from pg_depend join pg_attribute on attrelid = objid and attnum = objsubid
where classid = 'pg_class'::regclass and objid = any(array(table tree)) and refclassid = classid and refobjid = objid and refobjsubid = 0 and deptype = 'i'`

// isPartitionedByValue is a condition on partitionTree and the key's columns in $2.
const isPartitionedByValue = `(not array(` + partitionColumns + `) <@ $2
    or exists (select from pg_partitioned_table where partrelid = any(array(table tree)) and partexprs is not null))`

const (
	// inspectPartitioning takes the key's columns and the id's. It returns a row only for a table that is partitioned by
	// value: whether it has a unique key between documents, and whether every partition can look an id up in an index.
	inspectPartitioning = partitionTree + `, indexes as (
    select indrelid, indisunique or indisexclusion as is_key, indisvalid and indpred is null as is_whole,
           array(select (select attname::text from pg_attribute where attrelid = indrelid and attnum = indkey[k])
                 from generate_series(0, indnkeyatts - 1) k) as names
    from pg_index where indrelid = any(array(table tree))
)
select exists (select from indexes where is_key and not names @> $2),
       not exists (select from pg_class c where oid = any(array(table tree)) and relkind = 'r' and not exists (
           select from indexes where indrelid = c.oid and is_whole and (names[1] = $3[cardinality($3)] or names[1:cardinality($3)] @> $3)))
where ` + isPartitionedByValue

	listPartitions = partitionTree + `
select nspname, relname from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = any(array(table tree)) and relispartition`
)

// partitioning describes a table's partitions. It is zero for an ordinary table.
type partitioning struct {
	byValue bool
	// idIndexed is set, if the table is partitioned by value, when every partition has an index that finds an id.
	idIndexed bool
	// columns holds the names of the columns that the table or its partitions are partitioned by.
	columns []string
	// names holds the schema and the name of each partition.
	names map[[2]string]bool
}

// readPartitioning must follow inspectTable, since it corrects two of its flags for a table that is partitioned by value.
func (t *storedTable) readPartitioning() wire.Statement {
	r := t.relation
	return r.statement(inspectPartitioning, wire.Texts(r.ColumnNames[:r.Keys]), wire.Texts(r.ColumnNames[:r.IDColumns])).Each(func(row wire.Row) {
		t.hasKey, t.otherUniqueKeys = true, wire.IsTrue(row[0])
		t.partitioning.byValue, t.partitioning.idIndexed = true, wire.IsTrue(row[1])
	})
}

func (t *storedTable) readPartitionColumns() wire.Statement {
	p := &t.partitioning
	return t.relation.statement(partitionTree + partitionColumns).Each(func(row wire.Row) { p.columns = append(p.columns, string(row[0])) })
}

func (t *storedTable) readPartitionNames() wire.Statement {
	p := &t.partitioning
	p.names = map[[2]string]bool{}
	return t.relation.statement(listPartitions).Each(func(row wire.Row) { p.names[[2]string{string(row[0]), string(row[1])}] = true })
}

// RootIfPartitionedByValue returns a statement that gives the table's oid if it is partitioned by value, and else no row.
func (r Relation) RootIfPartitionedByValue() wire.Statement {
	return r.statement(partitionTree+` select to_regclass($1)::oid where `+isPartitionedByValue, wire.Texts(r.ColumnNames[:r.Keys]))
}

// PartitionedByValue reports whether the table has no unique key on just its key's columns, because it is partitioned by others.
func (t *Table) PartitionedByValue() bool { return t.stored.partitioning.byValue }

// RelationOf returns the index of the relation that an error of Postgres names, itself or by one of its partitions. It
// returns -1 if the error names none of the mirror's tables.
func (m *Mirror) RelationOf(pgErr *pgconn.PgError) int {
	at := slices.IndexFunc(m.Relations, func(r Relation) bool {
		return r.Name.Bare() == pgErr.TableName && (r.Name.Schema() == "" || r.Name.Schema() == pgErr.SchemaName)
	})
	l := m.layout.Load()
	if at >= 0 || l == nil {
		return at
	}
	return slices.IndexFunc(l.Tables, func(t *Table) bool { return t.stored.partitioning.names[[2]string{pgErr.SchemaName, pgErr.TableName}] })
}

// findPartitionRoutine is the function of Postgres that fails if no partition takes a row.
const findPartitionRoutine = "ExecFindPartition"

// withPartitionAdvice adds what to do to the error for a row that no partition takes. It returns any other error as it is.
// Such a row is a bad event and not a fault of the table, since one mistyped or missing date must not hold up the stream.
func withPartitionAdvice(err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || pgErr.Routine != findPartitionRoutine {
		return err
	}
	return fmt.Errorf("%w; create a partition for the row, or a default partition, or leave such documents out with `where`", err)
}
