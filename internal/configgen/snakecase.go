package configgen

import (
	"regexp"
	"slices"
	"strings"

	"github.com/gosimple/unidecode"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

var (
	// wordStart matches around the start of a word in customerId, and acronymEnd around that in HTTPStatus, but not in
	// tagIDs.
	wordStart  = regexp.MustCompile(`(\p{Ll}\p{M}*\d*)(\p{Lu})`)
	acronymEnd = regexp.MustCompile(`([\p{Lu}\d])(\p{Lu}(?:\p{Ll}{2}|[a-rt-z]))`)
	asciiWord  = regexp.MustCompile(`[a-z0-9]+`)
	// primaryKeyName matches the names that Postgres gives to primary keys, which share a namespace with tables.
	primaryKeyName = regexp.MustCompile(`_pkey\d*$`)
)

// words splits a name into words of lower-case ASCII letters and digits. Other scripts are transliterated.
func words(name string) []string {
	name = acronymEnd.ReplaceAllString(wordStart.ReplaceAllString(name, "$1 $2"), "$1 $2")
	return asciiWord.FindAllString(strings.ToLower(unidecode.Unidecode(name)), -1)
}

// snakeCase returns a name that needs no quotes in SQL. noun stands before one that is empty or begins with a digit.
func snakeCase(name, noun string) string {
	parts := words(name)
	if len(parts) == 0 || parts[0][0] <= '9' {
		parts = slices.Insert(parts, 0, noun)
	}
	name = strings.Join(parts, "_")
	if len(name) > mapper.MaxNameBytes {
		// The end is kept too, since that is where the names of one document's nested fields differ.
		const half = mapper.MaxNameBytes / 2
		name = strings.Trim(name[:half], "_") + "_" + strings.Trim(name[len(name)-half:], "_")
	}
	if slices.Contains(keywords, name) {
		return name + "_"
	}
	return name
}

func snakeColumnName(path string) string { return snakeCase(path, "field") }

// snakeTableName also avoids the names of Postgres's catalog tables and of primary keys.
func snakeTableName(path string) string {
	name := snakeCase(path, "table")
	if strings.HasPrefix(name, "pg_") {
		name = snakeCase("table_"+name, "")
	}
	if primaryKeyName.MatchString(name) {
		name = snakeCase(name+"_table", "")
	}
	return name
}

// keywords are the words that quote_ident quotes, up to Postgres 18: those that are reserved in any position.
var keywords = strings.Fields(`
	all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case cast
	char character check coalesce collate collation column concurrently constraint create cross current_catalog
	current_date current_role current_schema current_time current_timestamp current_user dec decimal default deferrable
	desc distinct do else end except exists extract false fetch float for foreign freeze from full grant greatest group
	grouping having ilike in initially inner inout int integer intersect interval into is isnull join json json_array
	json_arrayagg json_exists json_object json_objectagg json_query json_scalar json_serialize json_table json_value
	lateral leading least left like limit localtime localtimestamp merge_action national natural nchar none normalize
	not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position precision
	primary real references returning right row select session_user setof similar smallint some substring symmetric
	system_user table tablesample then time timestamp to trailing treat trim true union unique user using values
	varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest
	xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable`)
