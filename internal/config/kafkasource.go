package config

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// KafkaSource is a Kafka source: a cluster and the topics to read from it.
type KafkaSource struct {
	// Config lacks TLS and SASL, which package connect makes from the two fields below.
	Config kafka.Config
	TLS    *TLS  // nil for plain text
	SASL   *SASL // nil for no login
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
		optional("database", func(f field) { k.Config.Database = f.checkedName(CheckDatabase) }).ifAbsent(func(field) { cluster = true }),
		optional("format", oneOf(append([]string{"auto"}, format.Names...)...).into(&formatName)),
		optional("topic_prefix", func(f field) {
			k.Config.TopicPrefix = f.name()
			if format.CheckPrefix(k.Config.TopicPrefix) != nil {
				f.fail("cannot start a topic's name", "at most 160 of the characters A-Z a-z 0-9 . _ -")
			}
		}).ifAbsent(func(field) { k.Config.TopicPrefix = format.DefaultTopicPrefix(formatName) }),
		optional("group_id", func(f field) { k.Config.GroupID = f.name() }),
		optional("start", oneOf("beginning", "earliest").into(&start)),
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
		case k.Config.TransactionalID != "" || k.Config.CheckpointTopic != "":
			f.fail("has a stream for each partition, and these cannot share a sink's transactional_id or checkpoint_topic", "neither key in that sink")
		}
	}
}
