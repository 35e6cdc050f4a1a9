// Package migrations holds the numbered SQL files that create and upgrade the schema tidemark, in which the Postgres sink
// keeps its ledger. The sink applies them by itself. If you manage the schema yourself, run [Script].
package migrations

import (
	"embed"
	"fmt"
	"strings"
)

// A file never changes once it has been released. The files are numbered from 1, without gaps.
//
//go:embed *.sql
var files embed.FS

// The number of the advisory lock is "tidemark" in ASCII.
const preamble = `select pg_advisory_xact_lock(8388346167743836779);

do $tidemark$ begin
if to_regnamespace('tidemark') is null then
    create schema tidemark;
end if;
if to_regclass('tidemark.migrations') is null then
    create table tidemark.migrations (
        version    integer primary key,
        applied_at timestamptz not null default now()
    );
end if;
end $tidemark$;
`

const step = `
do $tidemark$ begin
if not exists (select from tidemark.migrations where version = %[1]d) then

%[2]s
insert into tidemark.migrations (version) values (%[1]d);
end if;
end $tidemark$;
`

// Latest returns the version that the schema has after Script has run.
func Latest() int { return len(steps()) }

// Script returns SQL that brings the schema tidemark from any earlier version, or from nothing, to
// Latest. Run it as one transaction. It can be run again, and by several processes at once.
func Script() string {
	var script strings.Builder
	script.WriteString(preamble)
	for i, sql := range steps() {
		fmt.Fprintf(&script, step, i+1, sql)
	}
	return script.String()
}

func steps() []string {
	entries, _ := files.ReadDir(".") // embedded files cannot fail to read
	all := make([]string, len(entries))
	for i, entry := range entries {
		sql, _ := files.ReadFile(entry.Name())
		all[i] = string(sql)
	}
	return all
}
