package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	mongo  = "source.mongodb."
	tables = "sinks.read.postgres.tables."

	leaseHint  = "; expected a duration of at least 1s, such as 10s or 2m"
	httpHint   = "; expected HOST:PORT, such as 127.0.0.1:9464, or :9464 for every interface"
	lanesError = "8: sinks.read.lanes: is not a number in range; expected a whole number from 1 to 64"
	yamlHint   = "; expected keys that line up, closed quotes and brackets, and quotes around values with special characters"
	badDollar  = "1: name: the text after ${ is not a valid variable; expected ${NAME}, ${NAME:-default} without nesting, or $${ for a literal ${"
	timeRange  = "6: " + mongo + "start: a MongoDB timestamp cannot hold this time; expected one from 1970-01-01T00:00:00Z to 2106-02-07T06:28:15Z"
	badName    = "the name contains a / or a control character; expected neither, because a stream is called NAME/SINK"
	qualified  = "; expected DATABASE.COLLECTION, because the source does not name a database"
)

func withTable(entry string) string { return edit("orders:", entry) }
func onCluster(entry string) string { return edit("database: shop", "#", "orders:", entry) }

var long = strings.Repeat("é", 32) // 64 bytes

// Each file has one mistake, and so must give one error.
var mistakes = []struct{ text, want string }{
	// Keys.
	{minimal + "leese: 5s", "12: leese: unknown key; did you mean lease?"},
	{edit("url: m", "URI: m"), "4: " + mongo + "URI: unknown key; did you mean url?"},
	{edit("database", "databse"), "5: " + mongo + "databse: unknown key; did you mean database?"},
	{minimal + "zzz: 1", "12: zzz: unknown key; expected name, source, recovery, lease, http or sinks"},
	{minimal + "sync: 1", "12: sync: unknown key; expected name, source, recovery, lease, http or sinks"},
	{minimal + "name: again", "12: name: repeats the key on line 1; expected each key once"},
	{minimal + "[a]: 1", "12: [hidden]: the key is a list; expected a word"},
	{minimal + "<<: 1", "12: <<: is a single value; expected a mapping to merge, or a list of them"},
	{edit("name: shop", "#"), "2: name: is missing; expected a name for this pipeline"},
	{edit("url: mongodb://m", "#"), "3: " + mongo + "url: is missing; expected a URL that starts with mongodb:// or mongodb+srv://"},
	{withTable("- orders"), "10: sinks.read.postgres.tables: is a list; expected a mapping with a key for each table"},
	{withTable("orders: all"), "11: " + tables + "orders: is a single value; expected a mapping with from, id, id_column, origin, json, legacy_uuid, deletes, history, where, columns, indexes or children"},
	{withTable(""), "10: sinks.read.postgres.tables: is empty; expected at least one table"},
	{strings.Split(minimal, "  read:")[0], "6: sinks: is empty; expected at least one sink"},

	// Values.
	{minimal + "http: 9464", "12: http: is not an address" + httpHint},
	{minimal + "http: http://localhost:9464", "12: http: is not an address" + httpHint},
	{minimal + "http: localhost:65536", "12: http: is not an address" + httpHint},
	{minimal + "lease: 10", "12: lease: the number needs a unit" + leaseHint},
	{minimal + "lease: 999ms", "12: lease: is too short" + leaseHint},
	{minimal + "lease: soon", "12: lease: is not a duration" + leaseHint},
	{minimal + "lease:", "12: lease: has no value" + leaseHint},
	{minimal + "lease: {a: 1}", "12: lease: is a mapping" + leaseHint},
	{inSource("copy_from: nearest"), "6: " + mongo + "copy_from: unknown value; expected primary or secondary"},
	{inSource("nudge: 99ms"), "6: " + mongo + "nudge: is too short; expected 0 or a duration of at least 100ms, such as 10s or 2m"},
	{inSink("lanes: 0"), lanesError},
	{inSink("lanes: 65"), lanesError},
	{inSink("lanes: 1.5"), lanesError},
	{inSource("documents: all"), "6: " + mongo + "documents: unknown value; expected lookup, images or none"},
	{minimal + "recovery: {on_history_lost: continue}", "12: recovery.on_history_lost: unknown value; expected halt or rebuild"},
	{inSink("on_bad_event: continue"), "8: sinks.read.on_bad_event: unknown value; expected halt or park"},
	{inSource("copy_rate: -1"), "6: " + mongo + "copy_rate: is not a number in range; expected a whole number from 0 to 1000000000"},
	{inSource("start: 2026-01-02"), "6: " + mongo + "start: unknown value; expected copy, now or an RFC 3339 time such as 2026-01-02T15:04:05Z"},
	{inSource("start: 2026-01-02T03:04:05"), "6: " + mongo + "start: the time has no zone; expected Z or an offset such as +01:00 at its end"},
	{inSource("start: 1969-12-31T23:59:59.9Z"), timeRange},
	{inSource("start: 2106-02-07T06:28:16Z"), timeRange},
	{edit("mongodb://m", "${URL}"), "4: " + mongo + "url: has an unknown form; expected a URL that starts with mongodb:// or mongodb+srv://"},
	{edit("postgres://p", "mysql://p?a=b"), "9: sinks.read.postgres.url: has an unknown form; expected a URL that starts with postgres:// or postgresql://, or keyword=value pairs"},

	// Variables.
	{edit("shop", "${NO}"), "1: name: the variable NO is not set; expected it in the environment, or a default as in ${NO:-default}"},
	{edit("shop", "${NO"), badDollar},
	{edit("shop", "${NO:-${LANES}}"), badDollar},
	{edit("database: shop", "database: ${EMPTY}"), "5: " + mongo + "database: is empty; expected a name"},
	{withTable("a:\n        ${LANES}:"), "12: " + tables + "${LANES}: variables are not replaced in keys; expected the name itself"},

	// Names.
	{edit("shop", "a/b"), "1: name: " + badName},
	{edit("read:", `"a\nb":`), `7: sinks."a\nb": ` + badName},
	{edit("read:", `"":`), `7: sinks."": the name is empty; expected at least one character`},
	{withTable(long + ":"), "11: " + tables + long + ": the table name is too long for Postgres; expected at most 63 bytes"},
	{withTable(long + ".a:"), "11: " + tables + long + ".a: the schema name is too long for Postgres; expected at most 63 bytes"},
	{withTable(`"a\0":`), "11: " + tables + `"a\x00": the table name contains a NUL or invalid UTF-8; expected plain text`},
	{withTable(".a:"), "11: " + tables + ".a: a name is missing before or after the dot; expected TABLE or SCHEMA.TABLE"},
	{withTable("tidemark.a:"), "11: " + tables + "tidemark.a: the schema tidemark is reserved for tidemark's own tables; expected another schema"},
	{withTable("pg_temp.a:"), "11: " + tables + "pg_temp.a: Postgres reserves the schemas that start with pg_; expected another schema"},
	{minimal + "        public.orders:", "12: " + tables + "public.orders: names the same table as line 11; expected one entry for each table, or a schema on both"},
	{edit("database: shop", "database: a.b"), "5: " + mongo + `database: MongoDB does not allow this database name; expected one without spaces or any of / \ . " $`},
	{edit("database: shop", "database: "+long), "5: " + mongo + "database: the database name is too long for MongoDB; expected at most 63 bytes"},
	{withTable("a$:"), "11: " + tables + "a$: MongoDB does not allow this collection name; expected one without a $ or a leading dot"},
	{withTable("a: {from: system.js}"), "11: " + tables + "a.from: a system collection cannot be mirrored; expected a name that does not start with system."},
	{withTable("a: {from: " + strings.Repeat("c", 251) + "}"), "11: " + tables + "a.from: the collection name is too long for MongoDB; expected at most 255 bytes in DATABASE.COLLECTION"},
	{withTable("a: {from: '${URL}'}"), "11: " + tables + "a.from: the collection name looks like a connection string; expected a connection string only under the key url"},
	{withTable("a: {from: /^t_/}"), "11: " + tables + "a.from: is a pattern or a list, and the table has no origin; expected a column that keeps the collections' rows apart, as in origin: tenant"},
	{withTable("a: {from: [b]}"), "11: " + tables + "a.from: is a pattern or a list, and the table has no origin; expected a column that keeps the collections' rows apart, as in origin: tenant"},
	{withTable("a: {from: [b, b], origin: t}"), "11: " + tables + "a.from: names a collection twice; expected each collection once"},
	{withTable("a: {from: /(/, origin: t}"), "11: " + tables + "a.from: is not a regular expression; expected one in RE2's syntax between the slashes"},
	{withTable("a: {from: [], origin: t}"), "11: " + tables + "a.from: is empty; expected " + wantFrom},
	{onCluster("a:"), "11: " + tables + "a.from: is missing" + qualified},
	{onCluster("a: {from: b}"), "11: " + tables + "a.from: does not name a database" + qualified},
	{onCluster(`a: {from: ^t_.*\.b$}`), "11: " + tables + `a.from: is not a valid name, and a pattern needs slashes; expected a name, or a regular expression such as /^tenant_(\w+)\.orders$/`},
	{onCluster("a: {from: b.}"), "11: " + tables + "a.from: the collection name is empty; expected at least one character"},
	{onCluster("a: {from: local.oplog.rs}"), "11: " + tables + "a.from: MongoDB has no change stream for admin, config or local; expected another database"},

	// The file as a whole.
	{"# nothing\n", "1: the file is empty; expected the keys name, source and sinks"},
	{"- a", "1: the file is a list; expected the keys name, source and sinks"},
	{minimal + "---\nname: b", "12: a second YAML document starts here; expected only one"},
	{edit("    database", "\tdatabase"), "5: the line is indented with a tab; expected spaces"},
	{edit("  read", "\tread"), "7: the line is indented with a tab; expected spaces"},
	{"```yaml\n" + minimal + "```", "1: the line is a Markdown fence; expected only the YAML between the fences"},
	{edit("url: m", "url:\u00a0m"), "4: the line has a no-break space, which can come from copying a web page; expected ordinary spaces"},
	{edit("      tables", "     tables"), "10: invalid YAML: did not find expected key" + yamlHint},
	{edit("url: p", `url: "p`), "9: invalid YAML: found unexpected end of stream" + yamlHint},
	{withTable("a: {from: ${X}}"), "11: invalid YAML: did not find expected ',' or '}'; expected quotes around a ${VAR} inside { } or [ ]"},
	{edit("postgres://p", "*p"), "9: the alias refers to an unknown anchor; expected an earlier &anchor, or quotes around a value that starts with *"},
	{edit("postgres://p", "!env P"), "9: YAML tags are not supported; expected quotes around a value that starts with !"},
	{edit("read", "r\xe9ad"), "7: the line contains a control character or invalid UTF-8; expected text in UTF-8, or UTF-16 with a byte order mark"},
	{minimal + "recovery: &a {<<: *a}", "12: the nesting is too deep, or an alias contains itself; expected at most 32 levels"},
	{"a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "1: the nesting is too deep, or an alias contains itself; expected at most 32 levels"},
}

func TestEachMistakeGivesOneErrorAtItsLine(t *testing.T) {
	for _, tt := range slices.Concat(mistakes, tableMistakes) {
		if file, err := parse(tt.text); file != nil || fmt.Sprint(err) != "t.yaml:"+tt.want {
			t.Errorf("%s\n got %v\nwant t.yaml:%s", tt.text, err, tt.want)
		}
	}
}

func TestErrorsComeTogetherInLineOrderUpToALimit(t *testing.T) {
	text := inSink("lanes: 0") + "lease: 1\n"
	for i := range 30 {
		text += fmt.Sprintf("z%d: 1\n", i)
	}
	_, err := parse(text)
	got := strings.Split(fmt.Sprint(err), "\n")
	if len(got) != 21 || got[0] != "t.yaml:"+lanesError ||
		got[1] != "t.yaml:13: lease: the number needs a unit"+leaseHint ||
		got[20] != "t.yaml:32: 12 more problems follow; fix those above to see them" {
		t.Errorf("got %v", err)
	}
}

func TestFilesThatWouldTakeTooLongToDecodeAreRejected(t *testing.T) {
	bomb := "a0: &a0 {k: v}\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 20))
	}
	listBomb := "a0: &a0 [1]"
	for i := range 12 {
		listBomb += fmt.Sprintf(", a%d: &a%[1]d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 20))
	}
	for name, tt := range map[string]struct{ text, want string }{
		"alias bomb":     {bomb, "once its aliases are expanded"},
		"aliased text":   {"a: &a " + strings.Repeat("x", 1<<19) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "once its aliases are expanded"},
		"deep brackets":  {strings.Repeat("[", 1<<19), "exceeded max depth"},
		"deep where":     {withWhere(strings.Repeat("{$and: [", 1000) + strings.Repeat("]}", 1000)), "the nesting is too deep"},
		"endless where":  {withWhere("&w {$or: [*w]}"), "an alias contains itself"},
		"bomb in where":  {withWhere("{" + listBomb + "}"), "once its aliases are expanded"},
		"one byte large": {minimal + strings.Repeat("#", 1<<20+1-len(minimal)), "too large"},
	} {
		if _, err := parse(tt.text); !strings.Contains(fmt.Sprint(err), tt.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestNoErrorRepeatsAPassword(t *testing.T) {
	urls := []string{
		"${URL}", "${POSTGRES_URL}", "postgres://u:hunter2@h/db", "mongodb://u:a,hunter2,b@h1,h2/db",
		"host=h password=hunter2", "postgres://u:${hunter2@h", `"postgres://u:hunter2\q@h"`, "*hunter2", "!hunter2 a",
	}
	forms := []string{"%s: %s", "%s:%s", "%s:%s: a", "%s: [%s]", "%s: {url: %s}", "%s: '%s", "%[2]s: %[1]s", "%[2]s:", "%[2]s"}
	for _, base := range []string{minimal, full, mappedFile} {
		for line := range strings.Lines(base) {
			if base == mappedFile && strings.Contains(minimal, line) {
				continue
			}
			indent := line[:len(line)-len(strings.TrimLeft(line, " "))]
			key, _, _ := strings.Cut(line[len(indent):], ":")
			before, after, _ := strings.Cut(base, line)
			for _, url := range urls {
				for _, form := range forms {
					changed := before + indent + fmt.Sprintf(form, key, url) + "\n"
					for _, text := range []string{changed, changed + after} {
						file, err := parse(text)
						if base == mappedFile { // a filter may compare a field with any text
							file = nil
						}
						if strings.Contains(fmt.Sprint(file, err), "hunter2") {
							t.Fatalf("%s\ngave %v, %v", text, file, err)
						}
					}
				}
			}
		}
	}
}
