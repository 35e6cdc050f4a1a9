package staging

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// findDropped returns the staging schema $2 if a walk needs it and it is gone, or else a live table that is gone.
const findDropped = `
select 'the schema ' || $2 from tidemark.tables where name = $1 and mapped->'filling' is not null and to_regnamespace($2) is null
union all
select 'the table ' || o.name from tidemark.tables t, json_to_recordset(t.mapped->'live') o (kind text, name text)
where t.name = $1 and o.kind = 'table' and to_regclass(o.name) is null
order by 1 limit 1`

// Loss says in a clause why the tables no longer hold what the target has written, or returns "".
func (t Tables) Loss(ctx context.Context, s *wire.Session) (string, error) {
	var dropped wire.Result
	r, err := t.read(ctx, s, wire.SQL(findDropped, t.recordName(), wire.Text(t.stagingSchema())).Into(&dropped))
	switch {
	case wire.Code(err) == wire.CodeNoTable:
		return "", nil // the ledger has not been created yet
	case err != nil:
		return "", err
	case len(dropped) > 0:
		return string(dropped[0][0]) + " was dropped", nil
	case r.Replaced:
		return "another target has replaced the tables of " + t.Target, nil
	}
	return "", nil
}

// CheckPrivilege returns a fault unless the user may create a staging schema.
func CheckPrivilege(ctx context.Context, s *wire.Session) error {
	rows, err := s.Query(ctx, `select where has_database_privilege(current_database(), 'create')`)
	if err != nil || len(rows) > 0 {
		return err
	}
	return wire.Refused(errors.New("the user may not create a schema, in which postgres.Tables makes new tables"), "Grant the user CREATE on the database")
}
