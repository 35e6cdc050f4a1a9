// Package migrations holds the numbered SQL files that create and upgrade the schema tidemark, in which the Postgres sink
// keeps its ledger. The sink applies them by itself. If you manage the schema yourself, run [Script].
package migrations

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// A file never changes once it has been released. The files are numbered from 1, without gaps.
//
//go:embed *.sql
var files embed.FS

// names is sorted. Embedded files cannot fail to be listed or read.
var names, _ = fs.Glob(files, "*.sql")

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
func Latest() int { return len(names) }

// Script returns SQL that brings the schema tidemark from any earlier version, or from nothing, to
// Latest. Run it as one transaction. It can be run again, and by several processes at once.
func Script() string {
	var script strings.Builder
	script.WriteString(preamble)
	for i, name := range names {
		sql, _ := files.ReadFile(name)
		fmt.Fprintf(&script, step, i+1, sql)
	}
	return script.String()
}
