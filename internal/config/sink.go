package config

import (
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	wantPostgresURL = "a URL that starts with postgres:// or postgresql://, or keyword=value pairs"
	wantQualified   = "DATABASE.COLLECTION, because the source does not name a database"
)

var postgresURL = regexp.MustCompile(`^(postgres(ql)?://|[a-z_]+\s*=)`)

func decodeSinks(f field, watched sourceScope) []Sink {
	var sinks []Sink
	for _, e := range f.namedEntries("sink") {
		e.report(checkStreamName(e.key))
		sinks = append(sinks, decodeSink(e, watched))
	}
	return sinks
}

func decodeSink(f field, watched sourceScope) Sink {
	sink := Sink{Name: norm.NFC.String(f.key), Lanes: 1, OnBadEvent: recovery.Halt}
	f.decode(
		optional("lanes", func(f field) { sink.Lanes = f.integer(1, limits.MaxLanes) }),
		optional("on_bad_event", oneOf(recovery.Halt, recovery.Park).into(&sink.OnBadEvent)),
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

func decodePostgres(f field, watched sourceScope) Postgres {
	var p Postgres
	hasMaskKey := false
	f.decode(
		required("url", wantPostgresURL, func(f field) { p.URL = f.url(wantPostgresURL, postgresURL.MatchString) }),
		optional("mask_key", func(f field) {
			hasMaskKey = true
			p.MaskKey, p.MaskKeyAsText = f.maskKey()
		}),
		required("tables", "at least one table", func(f field) { p.Tables = decodeTables(f, watched, hasMaskKey) }),
	)
	return p
}

// resolve validates the collection name in f, and returns it with its database.
func (s sourceScope) resolve(f field, name string) (database, collection string) {
	database, collection = s.database, name
	if s.cluster {
		var ok bool
		database, collection, ok = strings.Cut(name, ".")
		if !ok {
			f.fail("does not name a database", wantQualified)
			return "", ""
		}
		if !f.report(CheckDatabase(database)) {
			return "", ""
		}
	}
	f.report(CheckCollection(database, collection))
	return database, collection
}
