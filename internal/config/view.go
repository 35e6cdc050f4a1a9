package config

import (
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// View is a table that is kept equal to a query.
type View struct {
	Schema string // empty if the file gives none
	Name   string
	SQL    string
	// Key is empty if the file gives none.
	Key     []string
	Indexes []mapping.Index
	// Full says that refresh is full. Every is zero if the file does not give it.
	Full  bool
	Every time.Duration
}

func decodeView(f field, lines tableLines) (v View) {
	const wantSQL = "a select over this sink's tables and views"
	v.Schema, v.Name, _ = lines.register(f)
	refresh, problems := "incremental", len(f.d.problems)
	f.decode(
		required("sql", wantSQL, func(f field) {
			sql, ok := f.text(wantSQL)
			v.SQL = strings.TrimSpace(sql)
			if ok && v.SQL == "" {
				f.fail("is empty", wantSQL)
			}
		}),
		optional("key", func(f field) { v.Key = decodeViewKey(f) }),
		optional("indexes", func(f field) { v.Indexes = decodeIndexes(f) }),
		optional("refresh", oneOf(&refresh, "incremental", "full")),
		optional("every", func(f field) { v.Every = f.duration(time.Millisecond, false) }),
	)
	v.Full = refresh == "full"
	if v.Every > 0 && !v.Full && len(f.d.problems) == problems {
		f.lookup("every").fail("does not apply to an incremental view, which changes together with its tables", "refresh: full, or no every")
	}
	return v
}

func decodeViewKey(f field) (key []string) {
	for _, item := range f.list("the name of a column, or a list of names", 1) {
		column := item.keyColumn()
		if column != "" && slices.Contains(key, column) {
			item.fail("names a column twice", "each column once")
		}
		key = append(key, column)
	}
	return key
}
