package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// docColumn is the default mapping's, and the only one beside the keys that is created NOT NULL.
const docColumn = "doc"

// changes is the SQL that lies between a mirror's tables and its mapping.
type changes struct {
	// additions take nothing away, and Fit may run them. lacks says why they are needed.
	additions, lacks []string
	// manual is for an operator to run. conflicts says why it is needed.
	manual, conflicts []string
	// advice removes what is no longer mapped.
	advice []string
	// spoilt says that a column which a mapping has filled is gone, or has a type that does not hold its values.
	spoilt bool
}

// compare finds what one table needs, and returns the columns that it has and that are no longer mapped.
func (c *changes) compare(r relation, stored map[string]storedColumn, past []string) (former []string) {
	add := func(sql, why string, name string) {
		c.additions, c.lacks = append(c.additions, sql), append(c.lacks, fmt.Sprintf(why, r.name, quote(name)))
	}
	leave := func(sql, why string) { c.manual, c.conflicts = append(c.manual, sql), append(c.conflicts, why) }
	for i, wanted := range r.columns {
		name := quote(wanted.Name)
		column, ok := stored[wanted.Name]
		c.spoilt = c.spoilt || (slices.Contains(past, wanted.Name) && (!ok || !column.holds(wanted)))
		switch {
		case !ok:
			add(r.addColumn(wanted), "the table %s has no column %s", wanted.Name)
		case column.virtual: // which Postgres cannot make an ordinary column
			leave(r.dropColumn(wanted.Name)+" "+r.addColumn(wanted),
				fmt.Sprintf("the column %s of %s is generated, so it cannot be written (the SQL below replaces it with an empty, ordinary column)", name, r.name))
		case column.computed:
			leave(fmt.Sprintf("alter table %s alter column %s drop identity if exists, alter column %[2]s drop expression if exists;", r.name, name),
				fmt.Sprintf("the column %s of %s is generated, so it cannot be written (the SQL below makes it an ordinary column)", name, r.name))
		case !column.holds(wanted):
			statements, effect := r.changeType(column, wanted, i < r.keys)
			leave(strings.Join(statements, " "),
				fmt.Sprintf("the column %s of %s is %s, and the mapping needs %s (%s)", name, r.name, column.declared, wanted.SQLType, effect))
		}
	}
	doc := stored[docColumn]
	ours := doc.required && doc.declared == "jsonb"
	if past == nil && ours { // it is older than the history
		past = []string{docColumn}
	}
	for _, name := range past {
		column, ok := stored[name]
		if !ok || slices.Contains(r.columnNames(), name) {
			continue
		}
		former, c.advice = append(former, name), append(c.advice, r.dropColumn(name))
		const why = "the table %s needs a value for %s, which is no longer mapped"
		if name == docColumn && ours {
			add(r.allowNull(name), why, name)
		} else if column.required {
			leave(r.allowNull(name), fmt.Sprintf(why, r.name, quote(name)))
		}
	}
	return former
}

// refusal returns why the tables cannot be used, if they cannot.
func (c *changes) refusal(alter bool) error {
	cause, whys, statements := recovery.MappingChanged, c.conflicts, c.manual
	if !alter {
		cause, whys, statements = recovery.Misconfigured, slices.Concat(whys, c.lacks), slices.Concat(statements, c.additions)
	}
	if len(whys) == 0 {
		return nil
	}
	script := strings.Join(statements, " ")
	if strings.Count(script, ";") > 1 { // if Postgres refuses one statement, no other may have destroyed anything
		script = "begin; " + script + " commit;"
	}
	return &recovery.Fault{Cause: cause, Err: errors.New(strings.Join(whys, "; ")), Remedy: "Run: " + script}
}

func (r relation) addColumn(c mapper.SQLColumn) string {
	return fmt.Sprintf("alter table %s add column if not exists %s %s;", r.name, quote(c.Name), c.SQLType)
}

func (r relation) allowNull(column string) string {
	return fmt.Sprintf("alter table %s alter column %s drop not null;", r.name, quote(column))
}

func (r relation) dropColumn(column string) string {
	return fmt.Sprintf("alter table %s drop column %s;", r.name, quote(column))
}

func alterFault(err error, name table, additions []string) error {
	if err == nil || len(additions) == 0 {
		return err
	}
	fault := &recovery.Fault{Err: fmt.Errorf("alter the table %s: %w", name, err)}
	switch code, _ := sqlState(err); code {
	case codeNoPrivilege:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Have its owner run: "+strings.Join(additions, " ")
	case codeLockTimeout:
		fault.Cause, fault.Remedy = recovery.SinkFailed, "A long transaction is using it; the stream tries again by itself"
	default:
		return err
	}
	return fault
}
