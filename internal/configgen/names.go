package configgen

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
)

var reservedColumns = append([]string{"id"}, mapper.SystemColumns...)

// mayHoldSecret reports whether a name looks like part of a connection string, which the file must not show.
var mayHoldSecret = regexp.MustCompile(`(?i)://|password\s*=`).MatchString

// columnName changes a name only as far as is needed to make it a valid key in the file and a valid Postgres name.
func columnName(name string) string {
	name = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == utf8.RuneError {
			return '_'
		}
		return r
	}, name)
	return truncate(strings.ReplaceAll(name, "${", "_{"), mapper.MaxNameBytes)
}

// tableName replaces dots, which would name a schema, and avoids the prefix pg_ of Postgres's catalog tables.
func tableName(collection string) string {
	if strings.HasPrefix(collection, "pg_") || strings.HasPrefix(collection, "pg.") {
		collection = "_" + collection
	}
	return columnName(strings.ReplaceAll(collection, ".", "_"))
}

func truncate(name string, size int) string {
	return strings.ToValidUTF8(name[:min(len(name), size)], "")
}

// distinctNames returns a unique name for each original. An original that is already valid keeps its name, even if an
// earlier one would be sanitized to the same name.
func distinctNames(originals []string, sanitize func(string) string, reserved []string) []string {
	names, taken := make([]string, len(originals)), map[string]bool{}
	for _, name := range reserved {
		taken[name] = true
	}
	for i, original := range originals {
		if sanitize(original) == original && !taken[original] {
			names[i], taken[original] = original, true
		}
	}
	for i, original := range originals {
		for n := 1; names[i] == ""; n++ {
			name := sanitize(original)
			if n > 1 {
				suffix := "_" + strconv.Itoa(n)
				name = truncate(name, mapper.MaxNameBytes-len(suffix)) + suffix
			}
			if !taken[name] {
				names[i], taken[name] = name, true
			}
		}
	}
	return names
}

// tableNames avoids the names that Postgres gives to primary keys, because indexes and tables share a namespace.
func tableNames(collections []*sample.Collection) []string {
	var originals, keys []string
	for _, c := range collections {
		originals = append(originals, c.Name)
		keys = append(keys, truncate(tableName(c.Name), mapper.MaxNameBytes-len("_pkey"))+"_pkey")
	}
	return distinctNames(originals, tableName, keys)
}

var (
	plainWord = regexp.MustCompile(`^[\pL_][\pL\pN_.-]*$`)
	// YAML, in one version or another, reads these as something other than text.
	yamlWords = []string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
)

// key quotes a name for YAML if it needs that. YAML's escapes include all of Go's.
func key(name string) string {
	if plainWord.MatchString(name) && !slices.Contains(yamlWords, strings.ToLower(name)) {
		return name
	}
	return strconv.Quote(name)
}

// value is like key, but also escapes ${, because variables are replaced in values.
func value(text string) string { return key(strings.ReplaceAll(text, "${", "$${")) }
