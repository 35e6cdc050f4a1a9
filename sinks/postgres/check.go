package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	oldestVersion = 14

	inspectServer = `
select current_setting('server_version_num')::integer / 10000, current_database(), current_user,
       current_setting('transaction_read_only')::boolean, current_setting('server_encoding')`

	// A table without a schema goes into the first of the search path that exists.
	mayCreate = `
select coalesce(case when $1 = '' then has_schema_privilege(current_schema(), 'create')
                     when to_regnamespace(quote_ident($1)) is null then has_database_privilege(current_database(), 'create')
                     else has_schema_privilege($1, 'create') end, false)`

	// Of each table: its name, the rights that the user lacks, and whether the user may alter it.
	inspectRights = `
select c.oid::regclass, array_to_string(array(
           select p from unnest('{select,insert,update,delete}'::text[]) p
           where not case p when 'delete' then has_table_privilege(c.oid, p) else has_any_column_privilege(c.oid, p) end), ', '),
       pg_has_role(relowner, 'usage')
from pg_class c where `
	tableRights  = inspectRights + `c.oid = to_regclass($1)`
	ledgerRights = inspectRights + `relnamespace = to_regnamespace('tidemark') and relkind = 'r' and relname <> 'migrations' order by relname`
)

var _ pipeline.Checker = (*Sink)(nil)

// Check implements pipeline.Checker. Of Go projectors' tables it knows nothing.
func (s *Sink) Check(ctx context.Context, c *pipeline.Checkup) {
	if c.Failed(s.invalid) {
		return
	}
	conn, err := acquire(ctx, s.pool)
	if c.Failed(err) {
		return
	}
	defer conn.Release()
	k := checker{session: newSession(ctx, conn.Conn()), Checkup: c}
	if c.Failed(k.server(ctx)) {
		return
	}
	version, err := ledgerVersion(ctx, conn)
	if err == nil {
		err = k.ledger(ctx, version)
	}
	c.Failed(ledgerFault(err))
	for _, m := range s.mirrors {
		var past history
		if version >= targetsVersion {
			past, err = m.readHistory(ctx, k.session)
			if errors.Is(err, checkpoint.ErrFormat) { // a right that is lacking is reported with its table
				c.Failed(err)
			}
		}
		remapped := slices.Contains(c.Remapped, m.target)
		for i, r := range m.relations {
			if err := k.table(ctx, r, past[historyKey(i, r)], remapped); err != nil {
				c.Failed(ledgerFault(fmt.Errorf("check the table %s: %w", r.name, err)))
			}
		}
		if past != nil {
			c.Failed(ledgerFault(k.clearValues(ctx, s, m, past, remapped)))
		}
	}
}

// checker reads the catalog rather than a user's tables, so that no lock holds it up.
type checker struct {
	*session
	*pipeline.Checkup
}

func refusedFor(format string, args ...any) error {
	return &recovery.Fault{Cause: recovery.SinkRefused, Err: fmt.Errorf(format, args...), Remedy: remedyGrant}
}

func (k checker) server(ctx context.Context) error {
	rows, err := k.query(ctx, inspectServer)
	if err != nil {
		return err
	}
	row := rows[0]
	if integer(row[0]) < oldestVersion {
		return &recovery.Fault{Cause: recovery.SinkRefused, Err: fmt.Errorf("the server is Postgres %s", row[0]), Remedy: "Upgrade it to 14 or later"}
	}
	k.OK(fmt.Sprintf("Postgres %s, database %s, user %s", row[0], row[1], row[2]))
	if isTrue(row[3]) {
		k.Failed(&recovery.Fault{Cause: recovery.SinkRefused, Err: errors.New("the connection is read-only"),
			Remedy: remedyPrimary + ", and leave default_transaction_read_only off"})
	}
	if encoding := string(row[4]); encoding != "UTF8" {
		k.Warn("the database's encoding is "+encoding+", which may not hold every document's text", "Use a database that was created with encoding UTF8")
	}
	return nil
}

func (k checker) ledger(ctx context.Context, version int) error {
	results, err := k.run(ctx, sql(mayCreate, text("tidemark")), sql(ledgerRights))
	if err != nil {
		return err
	}
	var lacking []string
	for _, row := range results[1] {
		if len(row[1]) > 0 {
			lacking = append(lacking, fmt.Sprintf("%s on %s", row[1], row[0]))
		}
	}
	switch behind := version < migrations.Latest(); {
	case behind && !isTrue(results[0][0][0]):
		return refusedFor("the schema tidemark must be created or upgraded, and the user may not do that")
	case len(lacking) > 0:
		return refusedFor("the user lacks %s", strings.Join(lacking, "; "))
	case behind:
		k.OK("the schema tidemark will be created or upgraded")
	default:
		k.OK("the schema tidemark is up to date")
	}
	return nil
}

// clearValues makes Fit's check for what a mask would leave in the clear. That reads the tables, so it gives up on a lock.
func (k checker) clearValues(ctx context.Context, sink *Sink, m *mirror, past history, remapped bool) error {
	if len(m.mapping.MaskedPaths()) == 0 {
		return nil
	}
	columns, err := m.inspectColumns(ctx, k.session)
	if err != nil {
		return err
	}
	needed, former := m.compareColumns(columns, past)
	if err = needed.formerChildren(ctx, k.session, sink, m.formerTables(past), past, former); err == nil {
		_, _, _, err = m.settleLeftovers(ctx, k.session, sink, settling{former: former, repairs: remapped && !sink.targets[m.target].noCopy})
	}
	if code, _ := sqlState(err); code == codeLockTimeout {
		k.Warn(fmt.Sprintf("the table %s is locked, so it was not searched for clear values", m.name()), "Run the check again")
		return nil
	}
	return err
}

// table makes the checks of Prepare and Fit. remapped says that Fit would be allowed to alter it.
func (k checker) table(ctx context.Context, r relation, past []string, remapped bool) error {
	name := text(r.name.String())
	results, err := k.run(ctx, r.inspection(), sql(inspectColumns, name), sql(tableRights, name), sql(mayCreate, text(r.name.schema())))
	if err != nil {
		return err
	}
	if len(results[0]) == 0 || len(results[2]) == 0 {
		if !isTrue(results[3][0][0]) {
			return refusedFor("the table %s does not exist, and the user may not create it", r.name)
		}
		k.OK(fmt.Sprintf("the table %s will be created", r.name))
		return nil
	}
	var needed changes
	needed.compare(r, readColumns(results[1]), past)
	faults := []error{readTable(results[0][0]).check(r), needed.refusal(remapped)}
	lacking, owns := results[2][0][1], isTrue(results[2][0][2])
	if len(lacking) > 0 {
		faults = append(faults, refusedFor("the user lacks %s on %s", lacking, r.name))
	}
	if remapped && len(needed.additions) > 0 && !owns {
		faults = append(faults, &recovery.Fault{Cause: recovery.SinkRefused, Remedy: "Have its owner run: " + strings.Join(needed.additions, " "),
			Err: fmt.Errorf("the table %s must be altered for its new mapping, and the user does not own it", r.name)})
	}
	hindered, err := r.findHindrances(ctx, k.session)
	if err != nil {
		return err
	}
	if hindered.noPolicy != nil {
		faults = append(faults, hindered.noPolicy)
	}
	for _, doubt := range hindered.doubts {
		k.Warn(doubt, remedyVerify)
	}
	fit := true
	for _, fault := range faults {
		fit = !k.Failed(fault) && fit
	}
	if fit && len(needed.additions) > 0 {
		k.OK(fmt.Sprintf("the table %s can be altered for its new mapping", r.name))
	} else if fit {
		k.OK(fmt.Sprintf("the table %s fits its mapping", r.name))
	}
	return nil
}
