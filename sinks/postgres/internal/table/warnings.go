package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file finds what an existing table still needs before it can be written well.

// warning is a problem with which a stream can start.
type warning struct{ problem, remedy string }

// warnings leaves out the columns in past, which are those that mappings have filled. schemaDiff deals with them.
func (t *storedTable) warnings(past []string) (all []warning) {
	r := t.relation
	if t.partitioning.byValue && !t.partitioning.idIndexed {
		all = append(all, warning{
			fmt.Sprintf("the table %s has no index that begins with its id, so each write reads all of it", r.Name),
			fmt.Sprintf("Run: create index on %s (%s)", r.Name, r.keyList()),
		})
	}
	if t.dependents.triggers { // a trigger may fill any column
		return all
	}
	for _, name := range t.unmapped(func(c storedColumn) bool { return c.required && !c.computed }) {
		if name != docColumn && !slices.Contains(past, name) {
			all = append(all, warning{
				fmt.Sprintf("the column %s of %s is NOT NULL, has no default and is not mapped, so no row can be inserted", wire.Quote(name), r.Name),
				"Map it, give it a default, or let it be NULL with this SQL. Run: " + r.allowNull(name),
			})
		}
	}
	return all
}

// findMissingGrants takes a table, its mapped columns and a user. It returns the grants that the user lacks on the
// sequences of the other columns' defaults, and on the schemas of the types to which text is cast.
const findMissingGrants = scalarTypes + `
select format('grant usage on schema %s to %I;', typnamespace::regnamespace, $3) from scalars
where attname = any($2) and typcategory <> 'S' and not has_schema_privilege($3, typnamespace, 'usage')
union select format('grant usage on sequence %s to %I;', (pg_identify_object(refclassid, refobjid, 0)).identity, $3)
from pg_attrdef d join pg_attribute on attrelid = adrelid and attnum = adnum
join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid and refclassid = 'pg_class'::regclass
where adrelid = to_regclass($1) and attname <> all($2)
  and case when exists (select from pg_sequence where seqrelid = refobjid) then not has_sequence_privilege($3, refobjid, 'usage, update') end
order by 1`

// missingGrants returns a fault if findMissingGrants finds any for the session's user.
func (r Relation) missingGrants(ctx context.Context, s *wire.Session) (*recovery.Fault, error) {
	rows, err := s.Query(ctx, strings.ReplaceAll(findMissingGrants, "$3", "current_user"), wire.Text(r.Name.String()), wire.Texts(r.ColumnNames))
	if len(rows) == 0 {
		return nil, err
	}
	return wire.Refused(fmt.Errorf("the user may not use a sequence or a type that the table %s needs", r.Name),
		"Have their owner allow it. Run: "+strings.Join(rows.Strings(), " ")), nil
}

// usageGrants returns SQL that makes the grants which findMissingGrants finds.
func (r Relation) usageGrants(user string) string {
	var columns []string
	for _, name := range r.ColumnNames {
		columns = append(columns, wire.Literal(name))
	}
	query := strings.NewReplacer("$1", wire.Literal(r.Name.String()), "$2", "array["+strings.Join(columns, ", ")+"]", "$3", wire.Literal(user)).Replace(findMissingGrants)
	return wire.DoBlock("declare missing text; begin for missing in " + query + "\nloop execute missing; end loop; end;\n")
}
