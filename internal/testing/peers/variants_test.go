//go:build peers

package peers

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// settings are a worker's or a connector's.
type settings map[string]string

// variant is one configuration of a connector, and ours that should match it. Its name is the
// connector's and the topic prefix.
type variant struct {
	name      string
	documents mongodb.Documents
	ours      kafka.BridgeConfig
}

func variants() []variant {
	const dbz, mk = kafka.FormatDebezium, kafka.FormatMongoKafka
	type bridge = kafka.BridgeConfig
	return []variant{
		{"dbz-default", mongodb.Lookup, bridge{Format: dbz}},
		{"dbz-schemas", mongodb.Lookup, bridge{Format: dbz, Schemas: true}},
		{"dbz-deltas", mongodb.None, bridge{Format: dbz, Tombstones: new(false)}},
		{"dbz-images", mongodb.Images, bridge{Format: dbz}},
		{"dbz-unwrap", mongodb.Lookup, bridge{Format: dbz, Unwrap: kafka.UnwrapTombstone}},
		{"dbz-unwrap-schemas", mongodb.Lookup, bridge{Format: dbz, Unwrap: kafka.UnwrapTombstone, Schemas: true}},
		{"dbz-drop", mongodb.Lookup, bridge{Format: dbz, Unwrap: kafka.UnwrapDrop}},
		{"dbz-rewrite", mongodb.Lookup, bridge{Format: dbz, Unwrap: kafka.UnwrapRewrite}},
		{"dbz-rewrite-images", mongodb.Images, bridge{Format: dbz, Unwrap: kafka.UnwrapRewrite, Tombstones: new(true), Schemas: true}},
		{"mk-default", mongodb.None, bridge{Format: mk}},
		{"mk-lookup", mongodb.Lookup, bridge{Format: mk}},
		{"mk-schemas", mongodb.None, bridge{Format: mk, Schemas: true}},
		{"mk-images", mongodb.Images, bridge{Format: mk}},
		{"mk-drop", mongodb.Lookup, bridge{Format: mk, Unwrap: kafka.UnwrapDrop}},
		{"mk-tombstone", mongodb.Lookup, bridge{Format: mk, Unwrap: kafka.UnwrapTombstone}},
		{"mk-tombstone-schemas", mongodb.Lookup, bridge{Format: mk, Unwrap: kafka.UnwrapTombstone, Schemas: true}},
	}
}

// collections leaves out those on which the real connector would stop.
func (v variant) collections() []string {
	names := []string{warmUp, orders, scratch, renamed, finish}
	if v.ours.Format == kafka.FormatDebezium {
		names = append(names, oddName)
	}
	if v.ours.Format == kafka.FormatMongoKafka || v.ours.Unwrap == "" {
		names = append(names, rare)
	}
	return names
}

func (v variant) settings(mongoURL string) settings {
	converter, s := "org.apache.kafka.connect.json.JsonConverter", v.debeziumSettings(mongoURL)
	if v.ours.Format == kafka.FormatMongoKafka {
		s = v.mongoKafkaSettings(mongoURL)
		if !v.ours.Schemas {
			converter = "org.apache.kafka.connect.storage.StringConverter"
		}
	}
	maps.Copy(s, settings{
		"topic.prefix":  v.name,
		"key.converter": converter, "key.converter.schemas.enable": strconv.FormatBool(v.ours.Schemas),
		"value.converter": converter, "value.converter.schemas.enable": strconv.FormatBool(v.ours.Schemas),
		"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "1",
	})
	return s
}

func (v variant) debeziumSettings(mongoURL string) settings {
	s := settings{
		"connector.class":           Debezium.Class,
		"mongodb.connection.string": mongoURL,
		"collection.include.list":   database + "." + strings.Join(v.collections(), ","+database+"."),
		"snapshot.mode":             "no_data",
	}
	switch v.documents {
	case mongodb.None:
		s["capture.mode"] = "change_streams"
	case mongodb.Images:
		s["capture.mode"], s["capture.mode.full.update.type"] = "change_streams_update_full_with_pre_image", "post_image"
	}
	mode := string(v.ours.Unwrap)
	if tombstones := v.ours.Tombstones; tombstones != nil {
		s["tombstones.on.delete"] = strconv.FormatBool(*tombstones)
		if v.ours.Unwrap == kafka.UnwrapRewrite && *tombstones {
			mode = "rewrite-with-tombstone"
		}
	}
	if mode != "" {
		s["transforms"], s["transforms.unwrap.type"] = "unwrap", "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"
		if v.ours.Unwrap != kafka.UnwrapTombstone { // which must be the default
			s["transforms.unwrap.delete.tombstone.handling.mode"] = mode
		}
	}
	return s
}

func (v variant) mongoKafkaSettings(mongoURL string) settings {
	names, _ := json.Marshal(v.collections()) // strings always marshal
	s := settings{
		"connector.class":    MongoKafka.Class,
		"connection.uri":     mongoURL,
		"database":           database,
		"pipeline":           `[{"$match": {"ns.coll": {"$in": ` + string(names) + `}}}]`,
		"poll.await.time.ms": "500",
	}
	switch {
	case v.ours.Unwrap != "":
		s["publish.full.document.only"] = "true"
		s["publish.full.document.only.tombstone.on.delete"] = strconv.FormatBool(v.ours.Unwrap == kafka.UnwrapTombstone)
	case v.documents == mongodb.Lookup:
		s["change.stream.full.document"] = "updateLookup"
	case v.documents == mongodb.Images:
		s["change.stream.full.document"], s["change.stream.full.document.before.change"] = "whenAvailable", "whenAvailable"
	}
	return s
}
