package wire

import (
	"fmt"
)

const (
	// MayCreate is a query for whether the user may create a table in the schema $1, which need not exist yet. If $1
	// is empty, the table goes into the first schema of the search path that exists.
	MayCreate = `
select coalesce(case when $1 = '' then has_schema_privilege(current_schema(), 'create')
                     when to_regnamespace(quote_ident($1)) is null then has_database_privilege(current_database(), 'create')
                     else has_schema_privilege($1, 'create') end, false)`

	// Privileges is a query that lacks its condition on pg_class c. For each table, it returns the name, the privileges
	// that the user lacks, and whether the user may alter it.
	Privileges = `
select c.oid::regclass, array_to_string(array(
           select p from unnest('{select,insert,update,delete}'::text[]) p
           where not case p when 'delete' then has_table_privilege(c.oid, p) else has_any_column_privilege(c.oid, p) end), ', '),
       pg_has_role(relowner, 'usage')
from pg_class c where `
)

// Grant returns SQL that lets the user read and write the tables. schema may be "".
func Grant(user, schema, tables string) (script string) {
	if schema != "" {
		script = fmt.Sprintf("grant usage on schema %s to %s;\n", Quote(schema), Quote(user))
	}
	return script + fmt.Sprintf("grant select, insert, update, delete on %s to %s;\n", tables, Quote(user))
}
