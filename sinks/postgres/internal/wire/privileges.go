package wire

import (
	"fmt"
)

const (
	// A table without a schema goes into the first schema of the search path that exists.
	mayCreate = `
select coalesce(case when $1 = '' then has_schema_privilege(current_schema(), 'create')
                     when to_regnamespace(quote_ident($1)) is null then has_database_privilege(current_database(), 'create')
                     else has_schema_privilege($1, 'create') end, false)`

	// For each table, this returns its name, the privileges that the user lacks, and whether the user may alter it.
	inspectPrivileges = `
select c.oid::regclass, array_to_string(array(
           select p from unnest('{select,insert,update,delete}'::text[]) p
           where not case p when 'delete' then has_table_privilege(c.oid, p) else has_any_column_privilege(c.oid, p) end), ', '),
       pg_has_role(relowner, 'usage')
from pg_class c where `
)

// MayCreate returns a query for whether the user may create a table in the schema, which may be "" or not exist yet.
func MayCreate(schema string) Statement { return SQL(mayCreate, Text(schema)) }

// TablePrivileges returns a query for the table's name, the privileges that the user lacks, and whether the user may alter it.
func TablePrivileges(name string) Statement {
	return SQL(inspectPrivileges+`c.oid = to_regclass($1)`, Text(name))
}

// LedgerPrivileges is TablePrivileges for each table that a stream writes in the schema tidemark.
func LedgerPrivileges() Statement {
	return SQL(inspectPrivileges + `relnamespace = to_regnamespace('tidemark') and relkind = 'r' and relname <> 'migrations' order by relname`)
}

// Grant returns SQL that lets the user read and write the tables. schema may be "".
func Grant(user, schema, tables string) (script string) {
	if schema != "" {
		script = fmt.Sprintf("grant usage on schema %s to %s;\n", Quote(schema), Quote(user))
	}
	return script + fmt.Sprintf("grant select, insert, update, delete on %s to %s;\n", tables, Quote(user))
}
