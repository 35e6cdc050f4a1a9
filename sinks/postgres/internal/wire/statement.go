package wire

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Param is a statement's parameter. With an OID its value is binary. Without one it is text, and Postgres infers the type.
type Param struct {
	oid   uint32
	value []byte
	// streamed takes the place of a value that is too large to copy.
	streamed *streamedValue
}

// Text returns a parameter of the type text.
func Text(s string) Param { return Param{oid: pgtype.TextOID, value: []byte(s)} }

// NullText returns a parameter of the type text that is NULL.
func NullText() Param { return Param{oid: pgtype.TextOID} }

// Bytea returns a parameter of the type bytea, which is NULL if b is nil.
func Bytea(b []byte) Param { return Param{oid: pgtype.ByteaOID, value: b} }

// Untyped returns a parameter in text form, whose type Postgres infers.
func Untyped(b []byte) Param { return Param{value: b} }

// Bool returns a boolean parameter.
func Bool(b bool) Param { return Untyped(strconv.AppendBool(nil, b)) }

// Bigint returns a parameter of the type bigint.
func Bigint(n int64) Param {
	return Param{oid: pgtype.Int8OID, value: binary.BigEndian.AppendUint64(nil, uint64(n))}
}

// Statement is one SQL statement with its parameters.
type Statement struct {
	SQL    string
	Params []Param
	// read gets the rows, once all the statements of the round trip have succeeded. Session.Send does not call it.
	read func(Result)
	// resultFormats is nil for rows in text form.
	resultFormats []int16
}

// SQL returns a statement.
func SQL(query string, params ...Param) Statement { return Statement{SQL: query, Params: params} }

// Into returns the statement with a destination for its rows.
func (st Statement) Into(rows *Result) Statement {
	st.read = func(result Result) { *rows = result }
	return st
}

// InBinary returns the statement with its rows in binary form, on which no setting of the session has any effect.
func (st Statement) InBinary() Statement {
	st.resultFormats = []int16{pgx.BinaryFormatCode}
	return st
}

// Each returns the statement with a function to call for each of its rows.
func (st Statement) Each(visit func(Row)) Statement {
	st.read = func(rows Result) {
		for _, row := range rows {
			visit(row)
		}
	}
	return st
}

func (st Statement) deliver(rows Result) {
	if st.read != nil {
		st.read(rows)
	}
}

func (st Statement) encode() (values [][]byte, oids []uint32, formats []int16) {
	values, oids, formats = make([][]byte, len(st.Params)), make([]uint32, len(st.Params)), make([]int16, len(st.Params))
	for i, p := range st.Params {
		values[i], oids[i] = p.value, p.oid
		if p.oid != 0 {
			formats[i] = pgx.BinaryFormatCode
		}
	}
	return values, oids, formats
}

// Row holds a row's values, in text form unless the statement is InBinary. NULL is nil.
type Row = [][]byte

// Result holds a statement's rows.
type Result []Row

// Strings returns the first value of each row.
func (r Result) Strings() []string {
	values := make([]string, len(r))
	for i, row := range r {
		values[i] = string(row[0])
	}
	return values
}

// IsTrue reads a boolean of a Row.
func IsTrue(value []byte) bool { return string(value) == "t" }

// Int reads an integer of a Row. NULL is 0.
func Int(value []byte) int64 {
	n, _ := strconv.ParseInt(string(value), 10, 64)
	return n
}

// Hex reads a value that a query has passed through encode(value, 'hex'). Only NULL gives nil.
func Hex(value []byte) []byte {
	decoded, _ := hex.AppendDecode(value[:0:0], value)
	return decoded
}

// Quote quotes an identifier.
func Quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// Literal quotes a string in a way that does not depend on standard_conforming_strings.
func Literal(s string) string {
	s = "'" + strings.ReplaceAll(s, "'", "''") + "'"
	if strings.Contains(s, `\`) {
		return "E" + strings.ReplaceAll(s, `\`, `\\`)
	}
	return s
}

// DoBlock returns a DO statement. It chooses quotes that do not occur in the body.
func DoBlock(body string) string {
	tag := "$tidemark$"
	for n := 1; strings.Contains(body, tag); n++ {
		tag = fmt.Sprintf("$tidemark%d$", n)
	}
	return fmt.Sprintf("do %s begin\n%send %[1]s;\n", tag, body)
}

const (
	// MayCreate is a query for whether the user may create a table in the schema $1, which need not exist yet. If $1
	// is empty, the table goes into the first schema of the search path that exists.
	MayCreate = `
select coalesce(case when $1 = '' then has_schema_privilege(current_schema(), 'create')
                     when to_regnamespace(quote_ident($1)) is null then has_database_privilege(current_database(), 'create')
                     else has_schema_privilege($1, 'create') end, false)`

	// Privileges is a query that lacks its condition on pg_class c. For each table, it returns the name, the privileges
	// that the user lacks, and whether the user may alter it.
	Privileges = `
select c.oid::regclass, array_to_string(array(
           select p from unnest('{select,insert,update,delete}'::text[]) p
           where not case p when 'delete' then has_table_privilege(c.oid, p) else has_any_column_privilege(c.oid, p) end), ', '),
       pg_has_role(relowner, 'usage')
from pg_class c where `
)

// Grant returns SQL that lets the user read and write the tables. schema may be "".
func Grant(user, schema, tables string) (script string) {
	if schema != "" {
		script = fmt.Sprintf("grant usage on schema %s to %s;\n", Quote(schema), Quote(user))
	}
	return script + fmt.Sprintf("grant select, insert, update, delete on %s to %s;\n", tables, Quote(user))
}
