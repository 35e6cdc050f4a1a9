package config

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/glob"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const (
	minNudge    = 100 * time.Millisecond
	maxCopyRate = 1_000_000_000

	wantMongoDBURL = "a URL that starts with mongodb:// or mongodb+srv://"
	wantStart      = "copy, now or an RFC 3339 time such as 2026-01-02T15:04:05Z"
)

var mongoDBURL = regexp.MustCompile(`^mongodb(\+srv)?://`)

// sourceScope is what the source watches: one database or the whole cluster. It decides how a collection's name is
// read. It is zero if the source's settings are too broken to tell.
type sourceScope struct {
	database string
	cluster  bool
	// lacksImages says that the source is a change stream without documents: images.
	lacksImages bool
}

// resolve validates the collection name in f, and returns it with its database.
func (s sourceScope) resolve(f field, name string) (database, collection string) {
	ns := s.namespace(name)
	err := s.checkName(name)
	// A valid name with a wildcard may exist, so only the source can reject that.
	if _, meantAsPattern := glob.PatternFor(name); err != nil && meantAsPattern && !connectionString.MatchString(name) {
		err = mistake("is not a valid name, and a pattern needs slashes", `a name, or a regular expression such as /^tenant_(\w+)\.orders$/`)
	}
	f.report(err)
	return ns.Database, ns.Collection
}

func (s sourceScope) checkName(name string) error {
	ns := s.namespace(name)
	switch {
	case !s.cluster:
		return CheckCollection(ns.Database, ns.Collection)
	case !strings.Contains(name, "."):
		return mistake("does not name a database", wantQualified)
	}
	return cmp.Or(CheckDatabase(ns.Database), CheckCollection(ns.Database, ns.Collection))
}

// namespace returns the collection that a name in the file stands for.
func (s sourceScope) namespace(name string) pipeline.Namespace {
	if !s.cluster {
		return pipeline.Namespace{Database: s.database, Collection: name}
	}
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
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
	cluster, copyFrom := false, "primary"
	f.decode(
		required("url", wantMongoDBURL, func(f field) { m.URL = f.url(wantMongoDBURL, mongoDBURL) }),
		optional("database", func(f field) { m.Database = f.checkedName(CheckDatabase) }).ifAbsent(func(field) { cluster = true }),
		optional("start", func(f field) { m.Start = decodeStart(f) }),
		optional("documents", oneOf(&m.Documents, mongodb.Lookup, mongodb.Images, mongodb.None)),
		optional("reader", oneOf(&m.Reader, mongodb.ReaderAuto, mongodb.ReaderV1, mongodb.ReaderV2)),
		optional("nudge", func(f field) { m.Nudge = f.duration(minNudge, true) }),
		optional("cursors", func(f field) { m.Cursors = decodeCursors(f) }),
		optional("copy_rate", func(f field) { m.CopyRate = f.integer(0, maxCopyRate) }),
		optional("copy_from", oneOf(&copyFrom, "primary", "secondary")),
	)
	m.CopyFromSecondary = copyFrom == "secondary"
	return m, sourceScope{database: m.Database, cluster: cluster, lacksImages: m.Documents != mongodb.Images}
}

func decodeCursors(f field) int {
	expected := fmt.Sprintf("auto or a whole number from 1 to %d", limits.MaxCursors)
	text, ok := f.text(expected)
	if !ok || strings.EqualFold(text, "auto") {
		return mongodb.AutoCursors
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > limits.MaxCursors {
		f.fail("unknown value", expected)
	}
	return n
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
	_, errWithZone := time.Parse(time.RFC3339, text+"Z")
	switch {
	case err != nil && errWithZone == nil:
		f.fail("the time has no zone", "Z or an offset such as +01:00 at its end")
	case err != nil:
		f.fail("unknown value", wantStart)
	case t.Unix() < 0 || t.Unix() > math.MaxUint32:
		f.fail("a MongoDB timestamp cannot hold this time", "one from 1970-01-01T00:00:00Z to 2106-02-07T06:28:15Z")
	}
	return Start{Kind: StartTime, Time: t.UTC()}
}

// KafkaSource is a Kafka source: a cluster and the topics to read from it.
type KafkaSource struct {
	// Config lacks TLS and SASL, which package connect makes from the two fields below.
	Config kafka.Config
	TLS    *TLS  // nil for plain text
	SASL   *SASL // nil for no login
	// SchemaRegistry is nil for none. Package connect makes that of Config from it.
	SchemaRegistry *SchemaRegistry
	// Earliest allows a new stream to start on a topic whose first records have been deleted.
	Earliest bool
}

func decodeKafkaSource(f field) (*KafkaSource, sourceScope) {
	k := new(KafkaSource)
	var start, formatName string
	cluster := false
	f.decode(
		required("brokers", wantBrokers, func(f field) { k.Config.Brokers = decodeBrokers(f) }),
		optional("tls", func(f field) { k.TLS = decodeTLS(f) }),
		optional("sasl", func(f field) { k.SASL = decodeSASL(f) }),
		optional("client_id", func(f field) { k.Config.ClientID = f.checkedName(kafkawire.CheckClientID) }),
		optional("database", func(f field) { k.Config.Database = f.checkedName(CheckDatabase) }).ifAbsent(func(field) { cluster = true }),
		optional("topics", func(f field) {
			k.Config.Topics = decodeTopics(f, sourceScope{database: k.Config.Database, cluster: cluster})
		}),
		optional("format", oneOf(&formatName, append([]string{"auto"}, format.Names...)...)),
		optional("topic_prefix", func(f field) {
			k.Config.TopicPrefix = f.name()
			if format.CheckPrefix(k.Config.TopicPrefix) != nil {
				f.fail("cannot start a topic's name", "at most 160 of the characters A-Z a-z 0-9 . _ -")
			}
		}).ifAbsent(func(field) { k.Config.TopicPrefix = format.DefaultTopicPrefix(formatName) }),
		optional("schema_registry", func(f field) { k.SchemaRegistry = decodeSchemaRegistry(f, false) }),
		optional("group_id", func(f field) { k.Config.GroupID = f.name() }),
		optional("start", oneOf(&start, "beginning", "earliest")),
	)
	k.Earliest = start == "earliest"
	if formatName != "auto" {
		k.Config.Format = kafka.Format(formatName)
	}
	return k, sourceScope{database: k.Config.Database, cluster: cluster}
}

// checkKafkaSource rejects the sink settings that cannot be combined with a Kafka source.
func (file *File) checkKafkaSource(f field) {
	source := file.Source.Kafka.Config
	isSourceBroker := func(broker string) bool { return slices.Contains(source.Brokers, broker) }
	if source.GroupID != "" && len(file.Sinks) > 1 {
		f.fail("has one group_id for several sinks, each of which needs a group of its own", "no group_id, or a file for each sink")
	}
	for _, sink := range file.Sinks {
		switch k := sink.Kafka; {
		case k == nil:
		case k.Format.TopicPrefix == source.TopicPrefix && slices.ContainsFunc(k.Config.Brokers, isSourceBroker):
			f.fail("reads the topics that a sink writes", "another topic_prefix in that sink")
		case k.writesAnyOf(source) && slices.ContainsFunc(k.Config.Brokers, isSourceBroker):
			f.fail("has a topic under topics that a sink writes", "another topic in that sink")
		case k.Config.TransactionalID != "" || k.Config.CheckpointTopic != "":
			f.fail("has a stream for each partition, and these cannot share a sink's transactional_id or checkpoint_topic", "neither key in that sink")
		}
	}
}
