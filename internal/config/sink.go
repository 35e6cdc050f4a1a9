package config

import (
	"regexp"

	"golang.org/x/text/unicode/norm"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	wantPostgresURL = "a URL that starts with postgres:// or postgresql://, or keyword=value pairs"
	wantQualified   = "DATABASE.COLLECTION, because the source does not name a database"
)

var postgresURL = regexp.MustCompile(`^(postgres(ql)?://|[a-z_]+\s*=)`)

func decodeSink(f field, watched sourceScope) Sink {
	f.report(checkStreamName(f.key))
	sink := Sink{Name: norm.NFC.String(f.key), Lanes: 1, OnBadEvent: recovery.Halt}
	f.decode(
		optional("lanes", func(f field) { sink.Lanes = f.integer(1, limits.MaxLanes) }),
		optional("on_bad_event", oneOf(&sink.OnBadEvent, recovery.Halt, recovery.Park)),
		required("postgres", "the keys url and tables under it", func(f field) { sink.Postgres = decodePostgres(f, watched) }).unless("kafka"),
		optional("kafka", func(f field) {
			sink.Kafka = decodeKafka(f, watched)
			switch {
			case sink.Postgres.URL != "":
				f.fail("cannot be in the same sink as postgres", "a separate sink for each")
			case sink.Lanes > 1:
				f.fail("cannot have several lanes, because its checkpoint commits in one producer's transaction", "lanes: 1")
			}
		}),
	)
	return sink
}

func decodePostgres(f field, watched sourceScope) (p Postgres) {
	hasMaskKey, lines := false, tableLines{}
	f.decode(
		required("url", wantPostgresURL, func(f field) { p.URL = f.url(wantPostgresURL, postgresURL) }),
		optional("mask_key", func(f field) {
			hasMaskKey = true
			p.MaskKey, p.MaskKeyAsText = f.maskKey()
		}),
		required("tables", "at least one table", func(f field) {
			for _, e := range f.namedEntries("table") {
				p.Tables = append(p.Tables, decodeTable(e, watched, lines, hasMaskKey))
			}
		}),
		optional("views", func(f field) {
			entries, _ := f.entries("an entry for each view")
			for _, e := range entries {
				p.Views = append(p.Views, decodeView(e, lines))
			}
		}),
	)
	f.d.tables = append(f.d.tables, sinkTables{p.URL, lines})
	return p
}
