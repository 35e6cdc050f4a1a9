package configgen

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxNameBytes = 63 // Postgres's limit

// Every table has id, and Postgres gives it the others.
var reservedColumns = []string{"id", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}

// mayHoldSecret matches a name that is a piece of a connection string, which no file may show.
var mayHoldSecret = regexp.MustCompile(`(?i)://|password\s*=`).MatchString

// columnName changes only what cannot be a key of the file, or a name in Postgres.
func columnName(name string) string {
	name = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == utf8.RuneError {
			return '_'
		}
		return r
	}, name)
	return cut(strings.ReplaceAll(name, "${", "_{"), maxNameBytes)
}

// tableName has no dot, which would name a schema, and cannot be taken for a table of the catalogue.
func tableName(collection string) string {
	if strings.HasPrefix(collection, "pg_") || strings.HasPrefix(collection, "pg.") {
		collection = "_" + collection
	}
	return columnName(strings.ReplaceAll(collection, ".", "_"))
}

func cut(name string, size int) string {
	if len(name) <= size {
		return name
	}
	return strings.ToValidUTF8(name[:size], "")
}

// distinctNames gives each original a name of its own. One that needs no change keeps its name, even
// if another would have come to it first.
func distinctNames(originals []string, legal func(string) string, reserved []string) []string {
	names, taken := make([]string, len(originals)), map[string]bool{}
	for _, name := range reserved {
		taken[name] = true
	}
	for i, original := range originals {
		if legal(original) == original && !taken[original] {
			names[i], taken[original] = original, true
		}
	}
	for i, original := range originals {
		for n := 1; names[i] == ""; n++ {
			name := legal(original)
			if n > 1 {
				suffix := "_" + strconv.Itoa(n)
				name = cut(name, maxNameBytes-len(suffix)) + suffix
			}
			if !taken[name] {
				names[i], taken[name] = name, true
			}
		}
	}
	return names
}

// tableNames avoids the names that Postgres gives to the tables' keys, since indexes and tables share them.
func tableNames(collections []string) []string {
	keys := make([]string, len(collections))
	for i, collection := range collections {
		keys[i] = cut(tableName(collection), maxNameBytes-len("_pkey")) + "_pkey"
	}
	return distinctNames(collections, tableName, keys)
}

var (
	plainWord = regexp.MustCompile(`^[\pL_][\pL\pN_.-]*$`)
	// YAML, in one version or another, reads these as something other than text.
	yamlWords = []string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
)

// key spells a name for YAML, whose escapes include all of Go's.
func key(name string) string {
	if plainWord.MatchString(name) && !slices.Contains(yamlWords, strings.ToLower(name)) {
		return name
	}
	return strconv.Quote(name)
}

// value is key for a place where variables are replaced.
func value(text string) string { return key(strings.ReplaceAll(text, "${", "$${")) }
