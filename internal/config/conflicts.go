package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// sinkTables lists the tables and views that one Postgres sink declares.
type sinkTables struct {
	url   Secret
	lines tableLines
}

// conflicts finds the settings of a directory's files that cannot be combined in one process. Files are added in turn,
// and each conflict is reported in the later one.
type conflicts struct {
	names  map[string]string     // where each pipeline's name is given, as FILE:LINE
	tables map[tableInURL]string // where each table is declared
	// http is the first address that a file has given, and httpPlace is where.
	http, httpPlace string
	err             error
}

// tableInURL identifies a table as far as the files can tell. If two URLs lead to one database, its ledger decides.
type tableInURL struct {
	url  Secret
	name [2]string
}

func (c *conflicts) add(file *File, root field) {
	place := func(line int) string { return fmt.Sprintf("%s:%d", file.Path, line) }
	report := func(place, wrong, expected string) {
		c.err = errors.Join(c.err, fmt.Errorf("%s: %w", place, mistake(wrong, expected)))
	}
	here := place(root.find("name").line)
	if earlier, taken := c.names[file.Name]; taken {
		report(here, "name: is the same as at "+earlier, "a different name in each file, since a stream is called NAME/SINK")
		return // it is probably a copy, whose tables would all be reported too
	}
	c.names[file.Name] = here

	switch here := place(root.find("http").line); {
	case file.HTTP == "":
	case c.http == "":
		c.http, c.httpPlace = file.HTTP, here
	case file.HTTP != c.http:
		report(here, "http: differs from the address at "+c.httpPlace, "the same address, or http in only one file, since a process serves one page")
	}

	declared := map[tableInURL]string{}
	for _, sink := range root.d.tables {
		byLine := func(a, b [2]string) int { return cmp.Compare(sink.lines[a], sink.lines[b]) }
		for _, name := range slices.SortedFunc(maps.Keys(sink.lines), byLine) {
			table := tableInURL{sink.url, name}
			declared[table] = place(sink.lines[name])
			if earlier, taken := c.tables[table]; taken {
				report(declared[table], "names the same table in the same database as "+earlier, "one pipeline for each table")
			}
		}
	}
	maps.Copy(c.tables, declared)
}
