package config

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

// KafkaSource is a cluster and the topics to read from it.
type KafkaSource struct {
	Brokers []string
	TLS     *TLS  // nil for plain text
	SASL    *SASL // nil for no login

	TopicPrefix string
	Database    string // empty for every database
	Format      string // empty to recognise each record's
	GroupID     string // empty for the default
	// Earliest accepts a log whose first records are gone.
	Earliest bool
}

func decodeKafkaSource(f field) (*KafkaSource, scope) {
	k := new(KafkaSource)
	var start string
	cluster := false
	f.decode(
		required("brokers", wantBrokers, func(f field) { k.Brokers = decodeBrokers(f) }),
		optional("tls", func(f field) { k.TLS = decodeTLS(f) }),
		optional("sasl", func(f field) { k.SASL = decodeSASL(f) }),
		optional("database", func(f field) { k.Database = f.checked(checkDatabase) }).ifAbsent(func(field) { cluster = true }),
		optional("format", oneOf("auto", format.Tidemark, format.Debezium, format.MongoKafka).into(&k.Format)),
		optional("topic_prefix", func(f field) {
			k.TopicPrefix = f.name()
			if format.CheckPrefix(k.TopicPrefix) != nil {
				f.fail("cannot start a topic's name", "at most 160 of the characters A-Z a-z 0-9 . _ -")
			}
		}).ifAbsent(func(field) { k.TopicPrefix = defaultPrefix(k.Format) }),
		optional("group_id", func(f field) { k.GroupID = f.name() }),
		optional("start", oneOf("beginning", "earliest").into(&start)),
	)
	k.Earliest = start == "earliest"
	if k.Format == "auto" {
		k.Format = ""
	}
	return k, scope{database: k.Database, cluster: cluster}
}

// checkKafkaSource refuses the settings of sinks that cannot go with it.
func (file *File) checkKafkaSource(f field) {
	source := file.Source.Kafka
	if source.GroupID != "" && len(file.Sinks) > 1 {
		f.fail("has one group_id for several sinks, each of which needs a group of its own", "no group_id, or a file for each sink")
	}
	for _, sink := range file.Sinks {
		switch k := sink.Kafka; {
		case k == nil:
		case k.Format.TopicPrefix == source.TopicPrefix && slices.ContainsFunc(k.Brokers, func(b string) bool { return slices.Contains(source.Brokers, b) }):
			f.fail("reads the topics that a sink writes", "another topic_prefix in that sink")
		case k.TransactionalID != "" || k.CheckpointTopic != "":
			f.fail("has a stream for each partition, and these cannot share a sink's transactional_id or checkpoint_topic", "both to be left out")
		}
	}
}
