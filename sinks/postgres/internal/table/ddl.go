package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// While DDL waits for a lock, every reader waits behind it.
const limitLocks = `select set_config('lock_timeout', '2s', true)`

// creation returns SQL that creates the missing tables. If it creates any, it gives the mirror a new incarnation.
func (m *Mirror) creation() string {
	var body strings.Builder
	body.WriteString("perform from tidemark.tables limit 0; -- taking a lock brings the catalog's cache up to date\n")
	for _, r := range m.Relations {
		fmt.Fprintf(&body, "if to_regclass(%s) is null then\n", wire.Literal(r.Name.String()))
		if schema := wire.Quote(r.Name.Schema()); r.Name.Schema() != "" { // even "if not exists" needs the privilege to create one
			fmt.Fprintf(&body, "    if to_regnamespace(%s) is null then create schema %s; end if;\n", wire.Literal(schema), schema)
		}
		fmt.Fprintf(&body, `    %s
    insert into tidemark.tables (name, incarnation) values (%s, gen_random_uuid())
        on conflict (name) do update set incarnation = excluded.incarnation;
end if;
`, r.createTable(), strings.Replace(parentName, "$1", wire.Literal(m.Name().String()), 1))
	}
	return wire.DoBlock(body.String())
}

func (r Relation) createTable() string {
	return fmt.Sprintf("create table if not exists %s %s;", r.Name, r.Definition())
}

// Definition returns the part of CREATE TABLE that follows the table's name.
func (r Relation) Definition() string {
	var columns strings.Builder
	for _, c := range r.Columns {
		columns.WriteString(wire.Quote(c.Name) + " " + c.SQLType)
		if c.NotNull {
			columns.WriteString(" not null")
		}
		columns.WriteString(", ")
	}
	return fmt.Sprintf("(%sprimary key (%s))", &columns, r.keyList())
}

// Script returns SQL that does what Prepare and Fit would do, and grants the user access to the tables.
func (m *Mirror) Script(user string) string {
	script := m.creation()
	for _, r := range m.Relations {
		script += r.alteration() + wire.Grant(user, r.Name.Schema(), r.Name.String()) + r.usageGrants(user)
	}
	return script
}

// alteration returns SQL that alters a table as Fit would, whatever columns it has now.
func (r Relation) alteration() string {
	const column = "exists (select from pg_attribute where attrelid = to_regclass(%s) and attname = %s%s)"
	var body strings.Builder
	name := wire.Literal(r.Name.String())
	for _, c := range r.Columns[r.Keys:] {
		fmt.Fprintf(&body, "if not "+column+" then\n    %s\nend if;\n", name, wire.Literal(c.Name), "", r.addColumn(c))
	}
	if !slices.Contains(r.ColumnNames, docColumn) {
		fmt.Fprintf(&body, "if "+column+" then\n    %s\nend if;\n", name, wire.Literal(docColumn),
			" and attnotnull and not atthasdef and atttypid = 'jsonb'::regtype", r.allowNull(docColumn))
	}
	return wire.DoBlock(body.String())
}

// docColumn is the column of the default mapping. Apart from the keys, it is the only one that is created NOT NULL.
const docColumn = "doc"

// schemaDiff holds the SQL that would make a mirror's tables fit its mapping.
type schemaDiff struct {
	// additions destroy nothing, so Fit may run them.
	additions, additionReasons []string
	// manual holds the statements that an operator must run.
	manual, manualReasons []string
	// advice holds the statements that drop what is no longer mapped.
	advice []string
	// damaged says that a column which a mapping has filled is gone, or now has a type that cannot hold its values.
	damaged bool
	// former holds the columns and child tables that mappings have filled, that still exist, and that nothing fills now.
	former columnSet
}

// unmappedTable returns a table's qualified name, if the table exists and none of the names in $2 refers to it.
const unmappedTable = `select ` + parentName + `
where to_regclass($1) is not null and not exists (select from unnest($2) name where to_regclass(name) = to_regclass($1))`

// diff compares the tables with the mapping, and with the columns that earlier mappings have filled.
func (m *Mirror) diff(ctx context.Context, s *wire.Session, tables []*storedTable, past columnSet) (*schemaDiff, error) {
	c := &schemaDiff{former: columnSet{}}
	for _, t := range tables {
		if names := c.compare(t, past[t.relation.recordKey]); len(names) > 0 {
			c.former[t.relation.recordKey] = names
		}
	}
	var statements []wire.Statement
	for _, name := range m.formerTables(past) {
		statements = append(statements, wire.SQL(unmappedTable, wire.Text(name), wire.Texts(m.set.names)).Each(func(row wire.Row) {
			if !m.set.isFilledByOthers(string(row[0])) {
				c.former[name], c.advice = past[name], append(c.advice, "drop table "+name+";")
			}
		}))
	}
	return c, s.Exec(ctx, statements...)
}

// compare adds what one table needs. past names the columns that mappings have filled. It returns those of them that
// still exist and are no longer mapped.
func (c *schemaDiff) compare(t *storedTable, past []string) (former []string) {
	r, stored := t.relation, t.columns
	add := func(command, why string, name string) {
		c.additions, c.additionReasons = append(c.additions, command), append(c.additionReasons, fmt.Sprintf(why, r.Name, wire.Quote(name)))
	}
	addManual := func(command, why string) {
		c.manual, c.manualReasons = append(c.manual, command), append(c.manualReasons, why)
	}
	for i, wanted := range r.Columns {
		name := wire.Quote(wanted.Name)
		column, ok := stored[wanted.Name]
		c.damaged = c.damaged || (slices.Contains(past, wanted.Name) && (!ok || !t.takes(i, past)))
		switch {
		case !ok:
			add(r.addColumn(wanted), "the table %s has no column %s", wanted.Name)
		case column.virtual: // Postgres cannot turn a virtual column into an ordinary one
			addManual(r.dropColumn(wanted.Name)+" "+r.addColumn(wanted),
				fmt.Sprintf("the column %s of %s is generated, so it cannot be written (the SQL below replaces it with an empty, ordinary column)", name, r.Name))
		case column.computed:
			addManual(fmt.Sprintf("alter table %s alter column %s drop identity if exists, alter column %[2]s drop expression if exists;", r.Name, name),
				fmt.Sprintf("the column %s of %s is generated, so it cannot be written (the SQL below makes it an ordinary column)", name, r.Name))
		case !t.takes(i, past):
			statements, effect := r.changeType(column, wanted, i < r.Keys)
			addManual(strings.Join(statements, " "),
				fmt.Sprintf("the column %s of %s is %s, and the mapping needs %s (%s)", name, r.Name, column.declared, wanted.SQLType, effect))
		}
	}
	doc := stored[docColumn]
	isDefaultDoc := doc.required && doc.declared == "jsonb"
	if past == nil && isDefaultDoc { // the table was created before the ledger recorded the filled columns
		past = []string{docColumn}
	}
	for _, name := range past {
		column, ok := stored[name]
		if !ok || slices.Contains(r.ColumnNames, name) {
			continue
		}
		former, c.advice = append(former, name), append(c.advice, r.dropColumn(name))
		const why = "the table %s needs a value for %s, which is no longer mapped"
		if name == docColumn && isDefaultDoc {
			add(r.allowNull(name), why, name)
		} else if column.required {
			addManual(r.allowNull(name), fmt.Sprintf(why, r.Name, wire.Quote(name)))
		}
	}
	return former
}

// fault returns why the tables cannot be used, or nil. alter says that the additions may be made.
func (c *schemaDiff) fault(alter bool) error {
	cause, reasons, statements := recovery.MappingChanged, c.manualReasons, c.manual
	if !alter {
		cause, reasons, statements = recovery.Misconfigured, slices.Concat(reasons, c.additionReasons), slices.Concat(statements, c.additions)
	}
	if len(reasons) == 0 {
		return nil
	}
	script := strings.Join(statements, " ")
	if strings.Count(script, ";") > 1 { // if one statement fails, the others must not have destroyed anything
		script = "begin; " + script + " commit;"
	}
	return &recovery.Fault{Cause: cause, Err: errors.New(strings.Join(reasons, "; ")), Remedy: "Run: " + script}
}

func (r Relation) addColumn(c mapper.SQLColumn) string {
	return fmt.Sprintf("alter table %s add column if not exists %s %s;", r.Name, wire.Quote(c.Name), c.SQLType)
}

func (r Relation) allowNull(column string) string {
	return fmt.Sprintf("alter table %s alter column %s drop not null;", r.Name, wire.Quote(column))
}

func (r Relation) dropColumn(column string) string {
	return fmt.Sprintf("alter table %s drop column %s;", r.Name, wire.Quote(column))
}

// alter makes the additions and stores the ledger's records in one transaction.
func (m *Mirror) alter(ctx context.Context, s *wire.Session, additions []string, records []wire.Statement) error {
	if len(additions) == 0 && len(records) == 0 {
		return nil
	}
	statements := append([]wire.Statement{wire.SQL(limitLocks)}, records...)
	for _, addition := range additions {
		statements = append(statements, wire.SQL(addition))
	}
	err := s.Exec(ctx, statements...)
	if err == nil || len(additions) == 0 {
		return err
	}
	failure := fmt.Errorf("alter the table %s: %w", m.Name(), err)
	switch wire.Code(err) {
	case wire.CodeNoPrivilege:
		return wire.Refused(failure, "Have its owner run: "+strings.Join(additions, " "))
	case wire.CodeLockTimeout:
		return &recovery.Fault{Cause: recovery.SinkFailed, Err: failure, Remedy: "A long transaction is using it; the stream tries again by itself"}
	}
	return err
}
