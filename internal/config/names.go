package config

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

const (
	maxDatabaseSize  = 63  // MongoDB's limit
	maxNamespaceSize = 255 // MongoDB's limit on DATABASE.COLLECTION
)

// connectionString matches a URL that was pasted in place of a name. Names appear in logs and in the status output,
// where its password must not.
var connectionString = regexp.MustCompile(`(?i)(postgres(ql)?|mongodb(\+srv)?)://|\bpassword\s*=`)

// checkName applies the rules that all names share.
func checkName(what, name string) error {
	switch {
	case name == "":
		return mistake("the "+what+" is empty", "at least one character")
	case connectionString.MatchString(name):
		return mistake("the "+what+" looks like a connection string", "a connection string only under the key url")
	case strings.ContainsRune(name, 0) || !utf8.ValidString(name):
		return mistake("the "+what+" contains a NUL or invalid UTF-8", "plain text")
	}
	return nil
}

func checkStreamName(name string) error {
	if err := checkName("name", name); err != nil {
		return err
	}
	if strings.ContainsRune(name, '/') || strings.ContainsFunc(name, unicode.IsControl) {
		return mistake("the name contains a / or a control character", "neither, because a stream is called NAME/SINK")
	}
	return nil
}

// checkTable checks a key under `tables`, and the schema and name read from it.
func checkTable(key, schema, name string) error {
	if err := checkName("table name", key); err != nil {
		return err
	}
	switch {
	case name == "" || key[0] == '.':
		return mistake("a name is missing before or after the dot", "TABLE or SCHEMA.TABLE")
	case len(name) > mapper.MaxNameBytes:
		return mistake("the table name is too long for Postgres", "at most 63 bytes")
	case len(schema) > mapper.MaxNameBytes:
		return mistake("the schema name is too long for Postgres", "at most 63 bytes")
	case schema == "tidemark":
		return mistake("the schema tidemark is reserved for tidemark's own tables", "another schema")
	case strings.HasPrefix(schema, "pg_"):
		return mistake("Postgres reserves the schemas that start with pg_", "another schema")
	}
	return nil
}

func checkColumn(name string) error {
	if len(name) > mapper.MaxNameBytes {
		return mistake("the column name is too long for Postgres", "at most 63 bytes, with the field's own name under path")
	}
	return checkName("column name", name)
}

// CheckDatabase returns an error if the configuration cannot use this database name.
func CheckDatabase(name string) error {
	if err := checkName("database name", name); err != nil {
		return err
	}
	switch {
	case strings.ContainsAny(name, `/\. "$`):
		return mistake("MongoDB does not allow this database name", `one without spaces or any of / \ . " $`)
	case len(name) > maxDatabaseSize:
		return mistake("the database name is too long for MongoDB", "at most 63 bytes")
	case name == "admin" || name == "config" || name == "local":
		return mistake("MongoDB has no change stream for admin, config or local", "another database")
	}
	return nil
}

// CheckCollection returns an error if the configuration cannot use this collection name.
func CheckCollection(database, name string) error {
	if err := checkName("collection name", name); err != nil {
		return err
	}
	switch {
	case strings.ContainsRune(name, '$') || name[0] == '.':
		return mistake("MongoDB does not allow this collection name", "one without a $ or a leading dot")
	case strings.HasPrefix(name, "system."):
		return mistake("a system collection cannot be mirrored", "a name that does not start with system.")
	case len(database)+len(".")+len(name) > maxNamespaceSize:
		return mistake("the collection name is too long for MongoDB", "at most 255 bytes in DATABASE.COLLECTION")
	}
	return nil
}
