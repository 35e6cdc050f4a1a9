package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Postgres reports success for a delete that a policy, a trigger or a rule has kept from removing its row. This file
// finds those in the catalog.

const (
	// Of a table whose row-level security binds the user: the user, the commands that no policy allows, and whether
	// any policy has a condition on the rows that it finds.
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

	remedyVerify = "Make sure that this is meant. `tidemark verify` names the rows that are not what their documents give"
)

// hindrances is what may keep a table's rows from following their documents, without an error.
type hindrances struct {
	// noPolicy is set if row-level security allows one of the commands on no row.
	noPolicy *recovery.Fault
	// noDelete says that DELETE is among them, the only one that then fails without an error.
	noDelete bool
	// doubts has a sentence for each thing that may hold back some writes.
	doubts []string
}

func (r relation) findHindrances(ctx context.Context, s *session) (found hindrances, err error) {
	results, err := s.run(ctx, sql(inspectPolicies, text(r.name.String())), sql(inspectDeleteHooks, text(r.name.String())))
	if err != nil {
		return found, err
	}
	for _, row := range results[0] {
		user, lacking := string(row[0]), string(row[1])
		if lacking != "" {
			found.noPolicy, found.noDelete = r.noPolicyFault(user, lacking), strings.Contains(lacking, "delete")
		} else if isTrue(row[2]) {
			found.doubts = append(found.doubts, fmt.Sprintf("row-level security may hide rows of %s from the user %s, who then cannot delete them", r.name, user))
		}
	}
	for _, row := range results[1] {
		found.doubts = append(found.doubts, fmt.Sprintf("%s on %s may keep a row whose document is deleted", row[0], r.name))
	}
	return found, nil
}

// readPolicies notes the tables from which no row can be deleted. It returns a warning for the first table that
// lacks a policy, or "".
func (m *mirror) readPolicies(ctx context.Context, s *session, l *layout) (warning string, err error) {
	for i, r := range m.relations {
		if !l.tables[i].policies {
			continue
		}
		found, err := r.findHindrances(ctx, s)
		if err != nil {
			return "", err
		}
		if found.noDelete {
			l.undeletable = append(l.undeletable, i)
		}
		if found.noPolicy != nil && warning == "" {
			warning = fmt.Sprintf("%s. %s", found.noPolicy.Err, found.noPolicy.Remedy)
		}
	}
	return warning, nil
}

// refuseLostDeletes returns a fault if the events would delete a row from a table that has no policy for that.
// A table that only ever gains and updates rows needs none.
func (w *writer) refuseLostDeletes(ctx context.Context, events []*pipeline.Event) error {
	for _, i := range w.layout.undeletable {
		t := w.layout.tables[i]
		deletes, err := w.deletesFrom(ctx, i, events)
		if err != nil {
			return ownFault("read the table "+t.name.String(), err)
		}
		if !deletes {
			continue
		}
		found, err := t.findHindrances(ctx, w.session) // the user's roles may have changed, which no stamp shows
		if err != nil {
			return ownFault("read the policies of "+t.name.String(), err)
		}
		if found.noDelete {
			return found.noPolicy
		}
	}
	return nil
}

// deletesFrom reports whether writing the events may delete a row from one of the tables. Any change to a document
// may replace its children's rows.
func (w *writer) deletesFrom(ctx context.Context, relation int, events []*pipeline.Event) (bool, error) {
	var ids []string
	written := map[string]bool{}
	for _, e := range events {
		state := stateAfter(e)
		gone := e.Op == pipeline.OpDelete
		if state != nil {
			gone = !w.m.mapping.Matches(state)
		}
		id, hasID := w.m.rowID(e)
		if !hasID {
			continue
		}
		if gone || relation > 0 {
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
	t := w.layout.tables[relation]
	rows, err := w.query(ctx, fmt.Sprintf("select from %s where %s = any((select $1)::%s[]) limit 1", t.name, t.id, t.idType), texts(ids))
	return len(rows) > 0, err
}

func (r relation) noPolicyFault(user, lacking string) *recovery.Fault {
	var policies []string
	for command := range strings.SplitSeq(lacking, ", ") {
		clause := "using"
		if command == "insert" {
			clause = "with check"
		}
		policies = append(policies, fmt.Sprintf("create policy tidemark_%s on %s for %[1]s to %[3]s %[4]s (true);", command, r.name, user, clause))
	}
	return &recovery.Fault{
		Cause:  recovery.SinkRefused,
		Err:    fmt.Errorf("the table %s has row-level security with no policy for %s by the user %s, so its rows cannot follow their documents", r.name, lacking, user),
		Remedy: "Have its owner allow that on every row, and then use `tidemark verify --repair`. Run: " + strings.Join(policies, " "),
	}
}
