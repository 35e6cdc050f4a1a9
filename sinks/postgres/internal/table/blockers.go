package table

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A policy, a trigger or a rule can keep a delete from removing its row, and Postgres still reports success. This file
// finds such blockers in the catalog.

const (
	// If the table's row-level security applies to the user, inspectPolicies returns the user, the commands that no
	// policy allows, and whether any policy has a condition on existing rows.
	inspectPolicies = `
with own as (
    select * from pg_policy where polrelid = to_regclass($1)
    and exists (select from unnest(polroles) role where case role when 0 then true else pg_has_role(role, 'usage') end)
)
select quote_ident(current_user),
       array_to_string(array(select name from (values ('select', 'r'), ('insert', 'a'), ('update', 'w'), ('delete', 'd')) commands (name, letter)
                             where not exists (select from own where polpermissive and polcmd::text in (letter, '*'))), ', '),
       exists (select from own where pg_get_expr(polqual, polrelid) <> 'true')
where row_security_active(to_regclass($1))`

	// Bits 0, 1 and 3 of tgtype mean FOR EACH ROW, BEFORE and DELETE.
	inspectDeleteHooks = `
with recursive tree (relid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid)
select format('the trigger %I', tgname) from pg_trigger where tgrelid in (table tree) and tgtype & 11 = 11 and tgenabled in ('O', 'A')
union select format('the rule %I', rulename) from pg_rewrite where ev_class = to_regclass($1) and ev_type = '4' and is_instead order by 1`
)

// policies says how a table's row-level security restricts the user.
type policies struct {
	// missing is set if there is no policy for one of the commands.
	missing *recovery.Fault
	// noDelete says that DELETE is among those commands. It is the only one that then fails without an error.
	noDelete bool
	// noWrite says that any other command is among them.
	noWrite bool
	// warning is set if every command has a policy, but one of them may hide rows.
	warning string
}

func (p *policies) read(r Relation) wire.Statement {
	return r.statement(inspectPolicies).Each(func(row wire.Row) {
		user, lacking := string(row[0]), string(row[1])
		if lacking != "" {
			p.missing, p.noDelete = r.noPolicyFault(user, lacking), strings.Contains(lacking, "delete")
			p.noWrite = lacking != "delete"
		} else if wire.IsTrue(row[2]) {
			p.warning = fmt.Sprintf("row-level security may hide rows of %s from the user %s, who then cannot delete them", r.Name, user)
		}
	})
}

// CheckDeletes returns a fault if the events would delete a row from a table that has no policy for DELETE. A table whose
// rows are only inserted and updated needs none.
func (l *Layout) CheckDeletes(ctx context.Context, s *wire.Session, events []*pipeline.Event) error {
	for _, t := range l.Tables {
		if !t.stored.policies.noDelete || (t == l.Tables[0] && l.Mirror.KeepsPast()) {
			continue
		}
		deletes, err := l.deletesFrom(ctx, s, t, events)
		if err != nil {
			return wire.InternalFault("read the table "+t.Name.String(), err)
		}
		if !deletes {
			continue
		}
		var now policies // the user's roles may have changed, and the stamp does not cover roles
		if err := s.Exec(ctx, now.read(t.Relation)); err != nil {
			return wire.InternalFault("read the policies of "+t.Name.String(), err)
		}
		if now.noDelete {
			return now.missing
		}
	}
	return nil
}

// deletesFrom reports whether writing the events may delete a row from t. Any change to a document may replace the rows
// of its children.
func (l *Layout) deletesFrom(ctx context.Context, s *wire.Session, t *Table, events []*pipeline.Event) (bool, error) {
	var ids []string
	written := map[string]bool{}
	for _, e := range events {
		state := StateAfter(e)
		gone := e.Op == pipeline.OpDelete
		if state != nil {
			gone = !l.Mirror.Mapping.Matches(state)
		}
		id, hasID := l.Mirror.RowID(e)
		if !hasID {
			continue
		}
		if gone || t != l.Tables[0] {
			if written[id] {
				return true, nil
			}
			ids = append(ids, id)
		}
		written[id] = written[id] || !gone
	}
	if len(ids) == 0 {
		return false, nil
	}
	rows, err := s.Query(ctx, fmt.Sprintf("select from %s t where %s limit 1", t.Name, t.hasID), wire.Texts(ids))
	return len(rows) > 0, err
}

func (r Relation) noPolicyFault(user, lacking string) *recovery.Fault {
	var creations []string
	for command := range strings.SplitSeq(lacking, ", ") {
		clause := "using"
		if command == "insert" {
			clause = "with check"
		}
		creations = append(creations, fmt.Sprintf("create policy tidemark_%s on %s for %[1]s to %[3]s %[4]s (true);", command, r.Name, user, clause))
	}
	err := fmt.Errorf("the table %s has row-level security with no policy for %s by the user %s, so its rows cannot follow their documents",
		r.Name, lacking, user)
	return wire.Refused(err, "Have its owner allow that on every row, and then use `tidemark verify --repair`. Run: "+strings.Join(creations, " "))
}
