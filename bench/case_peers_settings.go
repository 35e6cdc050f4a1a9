package main

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/testing/peers"
)

// properties are a worker's or a connector's.
type properties map[string]string

// peer is one way to run a connector.
type peer struct {
	title       string
	connector   peers.Connector
	exactlyOnce bool
	// goal is for tidemark's speed over this peer's.
	goal goal
	// source gives the settings that are the connector's own.
	source func(peerBacklog) properties
	// document finds the document in a record's value, as Extended JSON.
	document func(value []byte) ([]byte, error)
}

// Both modes of Debezium carry the goal, so it is met only if it holds against the faster. MongoDB's
// connector does not declare that it supports Connect's exactly-once mode.
var tunedPeers = []peer{
	{title: "Debezium, at least once", connector: peers.Debezium, goal: atLeast(4), source: debeziumSource, document: debeziumDocument},
	{title: "Debezium, exactly once", connector: peers.Debezium, exactlyOnce: true, goal: atLeast(4), source: debeziumSource, document: debeziumDocument},
	{title: "MongoDB's connector, at least once", connector: peers.MongoKafka, source: mongoKafkaSource, document: mongoKafkaDocument},
}

// The heap is that of Connect's start script. The collector is the one that the JVM offers for throughput.
var peerJVM = []string{"-Xms256m", "-Xmx2g", "-XX:+UseParallelGC"}

func (p peer) workerSettings() properties {
	if p.exactlyOnce {
		return properties{"exactly.once.source.support": "enabled"}
	}
	return nil
}

// settings are those of a connector that writes the backlog to the topic prefix.database.collection.
func (p peer) settings(prefix string, backlog peerBacklog) properties {
	s := properties{
		"connector.class":                    p.connector.Class,
		"topic.prefix":                       prefix,
		"producer.override.batch.size":       "524288",
		"producer.override.linger.ms":        "50",
		"producer.override.compression.type": "lz4",
	}
	if p.exactlyOnce {
		s["exactly.once.support"] = "required"
	}
	maps.Copy(s, p.source(backlog))
	return s
}

func debeziumSource(b peerBacklog) properties {
	return properties{
		"mongodb.connection.string": b.mongoURL,
		"snapshot.mode":             "no_data",
		"capture.start.op.time":     strconv.FormatUint(uint64(b.from.T)<<32|uint64(b.from.I), 10),
		// The server does least for a stream of one collection, with no regular expression to match.
		"capture.scope": "collection", "capture.target": b.database + "." + b.collection, "filters.match.mode": "literal",
		"capture.mode":   "change_streams",
		"max.batch.size": "8192", "max.queue.size": "32768", "poll.interval.ms": "50",
		"extended.headers.enabled": "false", "statistics.metrics.enabled": "false",
		// A converter's settings count only where the connector names the converter too.
		"key.converter": jsonConverter, "key.converter.schemas.enable": "false",
		"value.converter": jsonConverter, "value.converter.schemas.enable": "false",
	}
}

func mongoKafkaSource(b peerBacklog) properties {
	return properties{
		"connection.uri": b.mongoURL, "database": b.database, "collection": b.collection,
		"startup.mode": "timestamp",
		"startup.mode.timestamp.start.at.operation.time": fmt.Sprintf(`{"$timestamp":{"t":%d,"i":%d}}`, b.from.T, b.from.I),
		"poll.max.batch.size":                            "8192", "poll.await.time.ms": "500",
		// The connector's keys and values are JSON text already.
		"key.converter": stringConverter, "value.converter": stringConverter,
	}
}

const (
	jsonConverter   = "org.apache.kafka.connect.json.JsonConverter"
	stringConverter = "org.apache.kafka.connect.storage.StringConverter"
)
