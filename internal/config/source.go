package config

import (
	"math"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const (
	minNudge    = 100 * time.Millisecond
	maxCopyRate = 1_000_000_000

	wantMongoDBURL = "a URL that starts with mongodb:// or mongodb+srv://"
	wantStart      = "copy, now or an RFC 3339 time such as 2026-01-02T15:04:05Z"
)

// sourceScope is what the source watches: one database or the whole cluster. It decides how a collection's name is
// read. It is zero if the source's settings are too broken to tell.
type sourceScope struct {
	database string
	cluster  bool
}

func decodeSource(f field) (source Source, watched sourceScope) {
	f.decode(
		required("mongodb", "the key url under it", func(f field) { source.MongoDB, watched = decodeMongoDB(f) }).unless("kafka"),
		optional("kafka", func(f field) { source.Kafka, watched = decodeKafkaSource(f) }),
	)
	if source.Kafka != nil && source.MongoDB.Start.Kind != "" {
		f.fail("has two sources", "mongodb or kafka")
	}
	return source, watched
}

func decodeMongoDB(f field) (MongoDB, sourceScope) {
	m := MongoDB{Start: Start{Kind: StartCopy}, Documents: mongodb.Lookup, Reader: mongodb.ReaderAuto}
	cluster := false
	f.decode(
		required("url", wantMongoDBURL, func(f field) { m.URL = f.url(wantMongoDBURL, isMongoDBURL) }),
		optional("database", func(f field) { m.Database = f.checkedName(CheckDatabase) }).ifAbsent(func(field) { cluster = true }),
		optional("start", func(f field) { m.Start = decodeStart(f) }),
		optional("documents", oneOf(mongodb.Lookup, mongodb.Images, mongodb.None).into(&m.Documents)),
		optional("reader", oneOf(mongodb.ReaderAuto, mongodb.ReaderV1, mongodb.ReaderV2).into(&m.Reader)),
		optional("nudge", func(f field) { m.Nudge = f.durationOrOff(minNudge) }),
		optional("copy_rate", func(f field) { m.CopyRate = f.integer(0, maxCopyRate) }),
	)
	return m, sourceScope{database: m.Database, cluster: cluster}
}

func isMongoDBURL(s string) bool {
	return strings.HasPrefix(s, "mongodb://") || strings.HasPrefix(s, "mongodb+srv://")
}

func decodeStart(f field) Start {
	text, ok := f.text(wantStart)
	if !ok {
		return Start{}
	}
	if kind := StartKind(strings.ToLower(text)); kind == StartCopy || kind == StartNow {
		return Start{Kind: kind}
	}

	// RFC 3339 allows lower case and a space for the T, which package time does not.
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	t, err := time.Parse(time.RFC3339, text)
	switch {
	case err != nil && lacksOnlyZone(text):
		f.fail("the time has no zone", "Z or an offset such as +01:00 at its end")
	case err != nil:
		f.fail("unknown value", wantStart)
	case t.Unix() < 0 || t.Unix() > math.MaxUint32:
		f.fail("a MongoDB timestamp cannot hold this time", "one from 1970-01-01T00:00:00Z to 2106-02-07T06:28:15Z")
	}
	return Start{Kind: StartTime, Time: t.UTC()}
}

func lacksOnlyZone(text string) bool {
	_, err := time.Parse(time.RFC3339, text+"Z")
	return err == nil
}
