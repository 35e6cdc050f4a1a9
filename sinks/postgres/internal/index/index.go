// Package index builds the indexes that a table should have, without blocking its readers or its writers. It works from
// the catalog alone, so it stores nothing and knows nothing about mappings.
//
// An equal index that exists already is used, whoever has made it. A valid index is never dropped. An invalid one is
// dropped only if its name shows that this package has left it behind.
package index

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Table is a table with the indexes that it should have.
type Table struct {
	Name    pgx.Identifier
	Indexes []Index
}

// Index is an index that is not unique, on whole columns, with their default order and collation.
type Index struct {
	Columns []string
	Method  Method
}

// Method is an access method, as CREATE INDEX spells it.
type Method string

// These are the methods that an Index can have.
const (
	BTree Method = "btree"
	GIN   Method = "gin"
)

// ownName is a regular expression that matches the names which Index.name gives.
const ownName = `_tidemark_[0-9a-f]{8}$`

// name returns a name for the index on the table with this bare name. Its hash tells apart the names that are equal after
// they have been shortened. Each attempt gives another name, for when something else has the earlier ones.
func (i Index) name(table string, attempt int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %d", table, i.Columns, i.Method, attempt))
	prefix, suffix := table+"_"+strings.Join(i.Columns, "_"), fmt.Sprintf("_tidemark_%x", sum[:4])
	prefix = prefix[:min(len(prefix), mapper.MaxNameBytes-len(suffix))]
	return strings.ToValidUTF8(prefix, "") + suffix
}

func (i Index) columnList() string {
	quoted := make([]string, len(i.Columns))
	for at, column := range i.Columns {
		quoted[at] = wire.Quote(column)
	}
	return strings.Join(quoted, ", ")
}

// definition returns the end of a CREATE INDEX, from its ON.
func (i Index) definition(table pgx.Identifier) string {
	return fmt.Sprintf("on %s using %s (%s)", table.Sanitize(), i.Method, i.columnList())
}

// equalCondition returns the SQL condition that a row of pg_index describes a valid index which serves the same queries.
func (i Index) equalCondition() string {
	literals := make([]string, len(i.Columns))
	for at, column := range i.Columns {
		literals[at] = wire.Literal(column)
	}
	return fmt.Sprintf(`indisvalid and indpred is null and indnkeyatts = %d
    and (select amname from pg_am join pg_class c on relam = pg_am.oid where c.oid = indexrelid) = '%s'
    and array[%s] = array(
        select attname::text from generate_series(0, indnkeyatts - 1) k
        join pg_attribute on attrelid = indrelid and attnum = indkey[k] join pg_opclass o on o.oid = indclass[k]
        where opcdefault and indcollation[k] = attcollation and indoption[k] = 0 order by k)`,
		len(i.Columns), i.Method, strings.Join(literals, ", "))
}

// Script returns SQL that creates the indexes which the table lacks when the SQL runs. It may run inside a transaction,
// so it cannot build them concurrently, and writers wait for it.
func (t Table) Script() string {
	var script strings.Builder
	table := wire.Literal(t.Name.Sanitize())
	for _, i := range t.Indexes {
		name := i.name(t.Name[len(t.Name)-1], 0)
		script.WriteString(wire.DoBlock(fmt.Sprintf(`if exists (select from pg_index where indrelid = to_regclass(%[1]s) and %[2]s) then
    return;
elsif exists (select from pg_class where relname = %[3]s and relnamespace = (select relnamespace from pg_class where oid = to_regclass(%[1]s))) then
    create index %[5]s;
else
    create index %[4]s %[5]s;
end if;
`, table, i.equalCondition(), wire.Literal(name), wire.Quote(name), i.definition(t.Name))))
	}
	return script.String()
}
