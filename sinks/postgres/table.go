package postgres

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// table is a table's name: TABLE or SCHEMA, TABLE.
type table pgx.Identifier

func (t table) String() string { return pgx.Identifier(t).Sanitize() }

func (t table) schema() string {
	if len(t) < 2 {
		return ""
	}
	return t[0]
}

func (t table) validate() error {
	if len(t) < 1 || len(t) > 2 {
		return fmt.Errorf("the table name %q has %d parts; it may have a schema and a table", []string(t), len(t))
	}
	for _, name := range t {
		if err := mapper.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

// relation is one of a mirror's tables, as its mapping wants it.
type relation struct {
	name    table
	columns []mapper.SQLColumn
	keys    int // how many of the first columns are its key
}

func (r relation) columnNames() (names []string) {
	for _, c := range r.columns {
		names = append(names, c.Name)
	}
	return names
}

func (r relation) keyList() string {
	names := r.columnNames()[:r.keys]
	for i, name := range names {
		if name == "position" { // the one that is a keyword
			names[i] = quote(name)
		}
	}
	return strings.Join(names, ", ")
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// literal quotes a string, whatever standard_conforming_strings is.
func literal(s string) string {
	s = "'" + strings.ReplaceAll(s, "'", "''") + "'"
	if strings.Contains(s, `\`) {
		return "E" + strings.ReplaceAll(s, `\`, `\\`)
	}
	return s
}

// block returns a DO statement, in quotes that no name in its body can end.
func block(body string) string {
	tag := "$tidemark$"
	for n := 1; strings.Contains(body, tag); n++ {
		tag = fmt.Sprintf("$tidemark%d$", n)
	}
	return fmt.Sprintf("do %s begin\n%send %[1]s;\n", tag, body)
}
