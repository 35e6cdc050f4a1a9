package table

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file finds in the catalog the states of a table in which it takes no writes, whatever the rows are.

const (
	// findUnpublishable returns the tables that publish their updates or deletes and have no replica identity. If $1 is not
	// NULL, it returns only that table and its partitions.
	findUnpublishable = `
with recursive tree (relid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid),
published (relid) as (
    select relid from pg_publication, pg_get_publication_tables(pubname::text) where pubupdate or pubdelete
    union select inhrelid from pg_inherits join published on inhparent = relid join pg_class on oid = inhrelid and relispartition
)
select oid::regclass::text from pg_class c
where oid in (table published) and ($1 is null or oid in (table tree)) and relkind = 'r' and relreplident <> 'f' and not exists (
    select from pg_index where indrelid = c.oid and indisvalid and indimmediate
    and case relreplident when 'd' then indisprimary when 'i' then indisreplident end)
order by 1 limit 10`

	// findEndedSequences returns the sequences that have given their last value, and the table and the column that own each.
	// If $1 is not NULL, it returns only those that this table owns.
	findEndedSequences = `
select seqrelid::regclass::text, attrelid::regclass::text, quote_ident(attname), attidentity <> '', seqincrement > 0
from pg_sequence
left join pg_depend on classid = 'pg_class'::regclass and objid = seqrelid and refclassid = classid and deptype in ('a', 'i')
left join pg_attribute on attrelid = refobjid and attnum = refobjsubid
where case when not seqcycle and ($1 is null or attrelid = to_regclass($1)) and has_sequence_privilege(seqrelid, 'select, usage')
            and not pg_is_other_temp_schema((select relnamespace from pg_class where oid = seqrelid))
      then pg_sequence_last_value(seqrelid)::numeric + seqincrement not between seqmin and seqmax end
order by 1 limit 10`
)

// Explain returns a fault with the SQL to run, if the catalog shows why a write has failed. Otherwise it returns nil.
// The session must not be in a failed transaction.
func Explain(ctx context.Context, s *wire.Session, failure error) error {
	var found *recovery.Fault
	switch anyTable := wire.NullText(); {
	case wire.LacksReplicaIdentity(failure):
		found, _ = unpublishable(ctx, s, anyTable) // the failure has a remedy of its own, which is only less precise
	case wire.Code(failure) == wire.CodeSequenceEnded:
		found, _ = endedSequences(ctx, s, anyTable)
	}
	if found == nil {
		return nil
	}
	return wire.Refused(fmt.Errorf("%w: %w", found.Err, recovery.Classify(failure, recovery.SinkRefused).Err), found.Remedy)
}

// findObstacles returns a fault for each reason why the table would take no writes.
func (r Relation) findObstacles(ctx context.Context, s *wire.Session) (faults []error, err error) {
	lacking, err := r.missingGrants(ctx, s)
	if err != nil {
		return nil, err
	}
	if lacking != nil {
		faults = append(faults, lacking)
	}
	for _, find := range []func(context.Context, *wire.Session, wire.Param) (*recovery.Fault, error){unpublishable, endedSequences} {
		fault, err := find(ctx, s, wire.Text(r.Name.String()))
		if err != nil {
			return nil, err
		}
		if fault != nil {
			faults = append(faults, fault)
		}
	}
	return faults, nil
}

func unpublishable(ctx context.Context, s *wire.Session, table wire.Param) (*recovery.Fault, error) {
	rows, err := s.Query(ctx, findUnpublishable, table)
	if len(rows) == 0 {
		return nil, err
	}
	var statements []string
	for _, name := range rows.Strings() {
		statements = append(statements, "alter table "+name+" replica identity full;")
	}
	return wire.Refused(fmt.Errorf("the table %s is in a publication and has no replica identity, so its rows cannot be updated or deleted", rows[0][0]),
		"Give it a primary key as its replica identity, take it out of the publication, or use this SQL. Run: "+strings.Join(statements, " ")), nil
}

func endedSequences(ctx context.Context, s *wire.Session, table wire.Param) (*recovery.Fault, error) {
	rows, err := s.Query(ctx, findEndedSequences, table)
	if len(rows) == 0 {
		return nil, err
	}
	var statements []string
	for _, row := range rows {
		sequence, owner, column, identity, ascends := row[0], row[1], row[2], wire.IsTrue(row[3]), wire.IsTrue(row[4])
		if owner != nil {
			statements = append(statements, fmt.Sprintf("alter table %s alter %s type bigint;", owner, column))
		}
		widen, bound := " as bigint", "no minvalue"
		if identity { // its sequence follows the column's type
			widen = ""
		}
		if ascends {
			bound = "no maxvalue"
		}
		statements = append(statements, fmt.Sprintf("alter sequence %s%s %s;", sequence, widen, bound))
	}
	return wire.Refused(fmt.Errorf("the sequence %s has run out", strings.Join(rows.Strings(), " and the sequence ")),
		"Widen it, and the stream goes on by itself. A change of a column's type rewrites its table. Run: "+strings.Join(statements, " ")), nil
}

// CheckWritePolicies returns a fault if one of the tables has row-level security and lacks a policy that an upsert needs.
func (l *Layout) CheckWritePolicies(ctx context.Context, s *wire.Session) error {
	for _, t := range l.Tables {
		var now policies
		if err := s.Exec(ctx, now.read(t.Relation)); err != nil {
			return wire.InternalFault("read the policies of "+t.Name.String(), err)
		}
		if now.noWrite {
			return now.missing
		}
	}
	return nil
}
