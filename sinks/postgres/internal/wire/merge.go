package wire

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// Planning a query on the catalog takes Postgres far longer than running it. This file turns one query for each of many
// tables into one query for all of them, which is planned once.

const (
	// JIT compilation would take longer than these queries do. The catalog's statistics are out of date after many tables
	// have been created, and a sequential scan for each table would take quadratic time. NULL resets a setting.
	setCatalogPlanning = `select set_config('jit', $1, true), set_config('enable_seqscan', $1, true)`

	// WithoutJIT is for a transaction whose queries are so large that they look costly enough to compile.
	WithoutJIT = `select set_config('jit', 'off', true)`

	// OFFSET keeps Postgres from joining the query with the list in some other way than row by row.
	mergedQuery = `select asked.place, answer.* from (select place, %s from unnest(%s) with ordinality given (%s, place) offset 0) asked,
lateral (%s offset 0) answer`
)

// parameterUse matches a parameter, together with the call that looks it up if it is a table's name.
var parameterUse = regexp.MustCompile(`to_regclass\(\$\d+\)|\$\d+`)

// Merge returns statements that give each of the queries the same rows as if it had run by itself. The queries with the
// same SQL become one statement, which runs at the place of the first of them.
//
// A query must not write, and must not end with OFFSET. A parameter whose value differs between queries with the same SQL
// must come from Text or Texts.
func Merge(queries []Statement) []Statement {
	var order []string
	bySQL := map[string][]Statement{}
	for _, query := range queries {
		if bySQL[query.SQL] == nil {
			order = append(order, query.SQL)
		}
		bySQL[query.SQL] = append(bySQL[query.SQL], query)
	}
	if len(order) == 0 {
		return nil
	}
	merged := []Statement{SQL(setCatalogPlanning, Text("off"))}
	for _, sql := range order {
		merged = append(merged, mergeSame(bySQL[sql]))
	}
	return append(merged, SQL(setCatalogPlanning, NullText()))
}

// mergeSame makes one statement of queries that have the same SQL.
func mergeSame(queries []Statement) Statement {
	first := queries[0]
	params := slices.Clone(first.Params)
	var columns, lists, names []string
	replacements := map[string]string{}
	for i, param := range first.Params {
		if !slices.ContainsFunc(queries, func(q Statement) bool { return !bytes.Equal(q.Params[i].value, param.value) }) {
			continue
		}
		values := NewTextArray()
		for _, query := range queries {
			values.AddText(query.Params[i].asText())
		}
		params[i] = values.Param()
		use, name := "$"+strconv.Itoa(i+1), "value"+strconv.Itoa(i+1)
		lists, names, replacements[use] = append(lists, use), append(names, name), "asked."+name
		if param.oid == pgtype.TextArrayOID {
			columns = append(columns, name+"::text[]")
		} else {
			columns = append(columns, name)
		}
		if lookup := "to_regclass(" + use + ")"; strings.Contains(first.SQL, lookup) { // it is then looked up only once
			columns = append(columns, fmt.Sprintf("to_regclass(%s) as table_of_%[1]s", name))
			replacements[lookup] = "asked.table_of_" + name
		}
	}
	if len(lists) == 0 {
		first.read = func(rows Result) {
			for _, query := range queries {
				query.deliver(rows)
			}
		}
		return first
	}
	inner := parameterUse.ReplaceAllStringFunc(first.SQL, func(use string) string {
		if replacement, differs := replacements[use]; differs {
			return replacement
		}
		return use
	})
	merged := SQL(fmt.Sprintf(mergedQuery, strings.Join(columns, ", "), strings.Join(lists, ", "), strings.Join(names, ", "), inner), params...)
	merged.read = func(rows Result) {
		results := make([]Result, len(queries))
		for _, row := range rows {
			at := Int(row[0]) - 1
			results[at] = append(results[at], row[1:])
		}
		for i, query := range queries {
			query.deliver(results[i])
		}
	}
	return merged
}

var elementEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// asText returns the text form of a parameter that has come from Text or Texts.
func (p Param) asText() string {
	if p.oid != pgtype.TextArrayOID {
		return string(p.value)
	}
	var elements []string
	for rest := p.value[min(len(p.value), ArrayHeaderBytes):]; len(rest) > 0; {
		var field []byte
		field, rest = CutField(rest)
		elements = append(elements, `"`+elementEscapes.Replace(string(field[LengthBytes:]))+`"`)
	}
	return "{" + strings.Join(elements, ",") + "}"
}
