package staging

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file carries over what users have attached to the old tables: owners, grants, views and foreign keys. In all its
// queries, $1 holds the OIDs of the old relations, $2 is the staging schema and $3 is the live one.

const (
	oldRelations = `
old (oid) as (select unnest($1::oid[]) union select relid::oid from unnest($1::oid[]) parent, pg_partition_tree(parent))`

	// dependentViews has the other views that read an old relation, directly or not. A view has a row for each path.
	dependentViews = `
reach (oid, depth) as (
    select oid, 0 from old
    union
    select v.oid, depth + 1 from reach
    join pg_depend d on d.refclassid = 'pg_class'::regclass and d.refobjid = reach.oid and d.classid = 'pg_rewrite'::regclass
    join pg_rewrite rule on rule.oid = d.objid and rule.rulename = '_RETURN'
    join pg_class v on v.oid = rule.ev_class and v.relkind = 'v' and v.oid <> reach.oid and v.oid not in (select oid from old)
    where depth < 100),
views (oid, depth) as (select oid, max(depth) from reach where depth > 0 group by oid)`

	// foreignKeys has the keys of other tables that refer to an old one. Those of partitions follow their parent's.
	foreignKeys = `
keys as (
    select oid, conrelid::regclass as owner, conname, pg_get_constraintdef(oid) as definition from pg_constraint
    where contype = 'f' and conparentid = 0 and confrelid in (select oid from old) and conrelid not in (select oid from old))`

	listDrops = `with recursive ` + oldRelations + `, ` + dependentViews + `, ` + foreignKeys + `
select format('alter table %s drop constraint %I', owner, conname) from keys
union all
select 'drop view ' || string_agg(oid::regclass::text, ', ') from views having count(*) > 0`

	// A view is dropped and made again, because CREATE OR REPLACE cannot change the type of a column.
	listRestores = `with recursive ` + oldRelations + `, ` + dependentViews + `, ` + foreignKeys + `
select command from (
    select 1, depth, format('create view %s %s as %s', oid::regclass, 'with (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid))
    from views join pg_class using (oid)
    union all
    select 2, 0, pg_get_triggerdef(t.oid) from views join pg_trigger t on t.tgrelid = views.oid
    union all
    select 2, 0, pg_get_ruledef(r.oid) from views join pg_rewrite r on r.ev_class = views.oid and r.rulename <> '_RETURN'
    union all
    select 2, 0, format('alter view %s alter %I set default %s', adrelid::regclass, attname, pg_get_expr(adbin, adrelid))
    from views join pg_attrdef on adrelid = views.oid join pg_attribute on attrelid = adrelid and attnum = adnum
    union all
    select 2, 0, format('comment on %s %s is %L', case objsubid when 0 then 'view' else 'column' end,
                        (pg_identify_object(classoid, objoid, objsubid)).identity, description)
    from views join pg_description on objoid = views.oid and classoid = 'pg_class'::regclass
    union all
    select 2, 0, format('alter table %s add constraint %I %s', owner, conname, definition) from keys
) commands (stage, depth, command) order by stage, depth`

	// listGrants gives each new relation and each view that is made again the owner and the grants of its predecessor.
	// A relation without one gets the default privileges of the live schema. What the SQL grants is kept, but a default
	// privilege that was revoked from the predecessor does not come back.
	listGrants = `with recursive ` + oldRelations + `, ` + dependentViews + `,
pairs as (
    select n.oid as new, o.oid as former, o.relowner, n.relkind, format('%s.%I', $3::text, n.relname) as name, to_regnamespace($3)::oid as schema
    from pg_class n left join pg_class o on o.relname = n.relname and o.relnamespace = to_regnamespace($3)
    where n.relnamespace = to_regnamespace($2) and n.relkind in ('r', 'p', 'v', 'm', 'S')
    union all
    select oid, oid, relowner, relkind, oid::regclass::text, relnamespace from views join pg_class using (oid)),
defaults as (
    select new, grantee, privilege_type, is_grantable
    from pairs join pg_default_acl on defaclrole = quote_ident(current_user)::regrole and defaclnamespace in (0, schema)
                                  and defaclobjtype = case relkind when 'S' then 'S' else 'r' end, aclexplode(defaclacl)
    where grantee <> defaclrole),
wanted as (
    select new, grantee, privilege_type, is_grantable from pairs join pg_class o on o.oid = former, aclexplode(o.relacl)
    union all
    select defaults.* from defaults join pairs using (new) where former is null),
changes (stage, new, template, grantee) as (
    select 1, new, 'revoke ' || privilege_type || ' on %s from %s', grantee
    from (select new, grantee, privilege_type from defaults except select new, grantee, privilege_type from wanted) unwanted
    union all
    select 2, new, 'grant ' || privilege_type || ' on %s to %s' || case when is_grantable then ' with grant option' else '' end, grantee from wanted
    union all
    select 2, new, 'grant ' || privilege_type || ' (' || replace(quote_ident(o.attname), '%', '%%') || ') on %s to %s'
                   || case when is_grantable then ' with grant option' else '' end, grantee
    from pairs join pg_attribute o on o.attrelid = former and not o.attisdropped
    join pg_attribute n on n.attrelid = new and n.attname = o.attname, aclexplode(o.attacl)
    union all
    -- The sequence of a column follows its table, so it comes last.
    select case relkind when 'S' then 4 else 3 end, new, 'alter table %s owner to %s', relowner from pairs where former is not null)
select format(template, name, case grantee when 0 then 'public' else grantee::regrole::text end)
from changes join pairs using (new) order by stage`

	// findLoss says what the swap would remove without an error, although users rely on it.
	findLoss = `with ` + oldRelations + `
select format('%s is in the publication %I, which cannot follow a swap; take it out, and add it again afterwards', prrelid::regclass, pubname)
from pg_publication_rel join pg_publication p on p.oid = prpubid where prrelid in (select oid from old)
union all
select format('%s has row security and the new table has not; put its policies into the SQL of the tables, or disable it on the old one', o.oid::regclass)
from old join pg_class o using (oid) join pg_class n on n.relname = o.relname and n.relnamespace = to_regnamespace($2)
where o.relrowsecurity and not n.relrowsecurity
limit 1`
)

// dependents holds the commands that detach other objects from the old tables, and those that attach them to the new.
type dependents struct{ drops, restores []string }

func (c *replacement) listDependents(ctx context.Context, s *wire.Session) (dependents, error) {
	var path, drops, restores, grants wire.Result
	old := oids(c.oldRelations)
	// With an empty search path, Postgres qualifies every name in a definition.
	err := s.Exec(ctx, wire.SQL(currentPath).Into(&path), wire.SQL(setPath, wire.Text("")),
		wire.SQL(listDrops, old).Into(&drops), wire.SQL(listRestores, old).Into(&restores),
		wire.SQL(listGrants, old, wire.Text(c.from), wire.Text(c.to)).Into(&grants))
	if err != nil {
		return dependents{}, err
	}
	d := dependents{drops: drops.Strings(), restores: slices.Concat(restores.Strings(), grants.Strings())}
	return d, s.Exec(ctx, wire.SQL(setPath, wire.Text(string(path[0][0]))))
}

// findLoss returns an obstacle, or "".
func (c *replacement) findLoss(ctx context.Context, s *wire.Session) (string, error) {
	rows, err := s.Query(ctx, findLoss, oids(c.oldRelations), wire.Text(c.from))
	if len(rows) == 0 {
		return "", err
	}
	return string(rows[0][0]), err
}
