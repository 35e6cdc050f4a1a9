//go:build peers

package peers

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const (
	unwrapClass      = "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"
	outboxClass      = "io.debezium.connector.mongodb.transforms.outbox.MongoEventRouter"
	topicRouterClass = "io.debezium.transforms.ByLogicalTableRouter"
	kafkaTransforms  = "org.apache.kafka.connect.transforms."
	formatters       = "com.mongodb.kafka.connect.source.json.formatter."

	// lastText is in the last record of every connector.
	lastText = "the-end"
)

// converters takes string, json or schemas for the key and for the value.
func converters(key, value string) settings {
	s := settings{}
	for side, kind := range map[string]string{"key": key, "value": value} {
		s[side+".converter"] = "org.apache.kafka.connect.json.JsonConverter"
		if kind == "string" {
			s[side+".converter"] = "org.apache.kafka.connect.storage.StringConverter"
		}
		s[side+".converter.schemas.enable"] = strconv.FormatBool(kind == "schemas")
	}
	return s
}

// chain gives each transform, whose class is under type, an alias.
func chain(transforms ...settings) settings {
	s := settings{}
	var aliases []string
	for i, options := range transforms {
		alias := "t" + strconv.Itoa(i)
		aliases = append(aliases, alias)
		for option, value := range options {
			s["transforms."+alias+"."+option] = value
		}
	}
	s["transforms"] = strings.Join(aliases, ",")
	return s
}

func merged(all ...settings) settings {
	s := settings{}
	for _, more := range all {
		maps.Copy(s, more)
	}
	return s
}

// migrations returns connectors by name. Each one's topics begin with its name and a dot, for which NAME stands.
func migrations(mongoURL string, start time.Time) map[string]settings {
	all := map[string]settings{}
	add := func(base settings, cases map[string][]settings) {
		for name, parts := range cases {
			all[name] = merged(base, merged(parts...),
				settings{"topic.prefix": name, "topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "1"})
			maps.DeleteFunc(all[name], func(_, value string) bool { return value == "" })
			for key, value := range all[name] {
				all[name][key] = strings.ReplaceAll(value, "NAME", name)
			}
		}
	}
	debezium := settings{
		"connector.class": Debezium.Class, "mongodb.connection.string": mongoURL,
		"snapshot.mode": "no_data", "capture.start.op.time": strconv.FormatInt(start.Unix()<<32, 10),
	}
	add(merged(debezium, settings{"collection.include.list": "shop.outbox"}), outboxCases())
	add(merged(debezium, settings{"collection.include.list": `shop\.orders.*`}), debeziumCases())
	add(settings{
		"connector.class": MongoKafka.Class, "connection.uri": mongoURL, "database": database, "poll.await.time.ms": "500",
		"startup.mode": "timestamp", "startup.mode.timestamp.start.at.operation.time": strconv.FormatInt(start.Unix(), 10),
	}, mongoKafkaCases())
	return all
}

func outboxCases() map[string][]settings {
	router := settings{"type": outboxClass, "route.topic.replacement": "NAME.${routedByValue}"}
	expanding := merged(router, settings{"collection.expand.json.payload": "true"})
	placing := merged(expanding, settings{
		"collection.fields.additional.placement": "type:header:eventType,n:header,at:header,meta:header,type:envelope:kind",
		"collection.field.additional.missing":    "ignore", "route.tombstone.on.empty.payload": "true",
	})
	toName := settings{"type": kafkaTransforms + "RegexRouter", "regex": `outbox\.event\.(.*)`, "replacement": "NAME.$1"}
	return map[string][]settings{
		"outbox-defaults": {converters("string", "string"), chain(settings{"type": outboxClass}, toName)},
		"outbox-json":     {converters("json", "json"), chain(router), {"skipped.operations": "u,d"}},
		"outbox-expanded": {converters("schemas", "schemas"), chain(expanding)},
		"outbox-fields":   {converters("string", "json"), chain(placing)},
		"outbox-snapshot": {converters("json", "json"), chain(expanding), {"snapshot.mode": "initial", "capture.start.op.time": ""}},
		"outbox-pattern": {converters("json", "json"), chain(merged(router, settings{
			"route.by.field": "type", "route.topic.regex": "(?<verb>.*)ed", "route.topic.replacement": "NAME.${verb}", "collection.field.event.key": "type",
		}))},
		"outbox-beside-orders": {converters("json", "json"), chain(merged(router, settings{"predicate": "p"}), settings{"type": unwrapClass}), {
			"collection.include.list": "shop.outbox,shop.orders",
			"predicates":              "p", "predicates.p.type": kafkaTransforms + "predicates.TopicNameMatches", "predicates.p.pattern": ".*outbox",
		}},
	}
}

func debeziumCases() map[string][]settings {
	const members = "op,ts_ms,source.ts_ms,db,collection,source.snapshot,ord,name:server,updateDescription.updatedFields"
	unwrap := settings{"type": unwrapClass}
	adding := merged(unwrap, settings{"add.fields": members, "add.headers": members})
	// On MongoDB's envelope the topic router fails, so it comes after unwrap.
	router := settings{"type": topicRouterClass, "topic.regex": `NAME\.shop\.(orders).*`, "topic.replacement": "NAME.all-$1"}
	extract := func(field string) settings {
		return settings{"type": kafkaTransforms + "ExtractField$Key", "field": field}
	}
	return map[string][]settings{
		"lists": {converters("json", "json"), {
			"collection.include.list": "", "database.include.list": database, "collection.exclude.list": "shop.out.*",
			"field.exclude.list": "*.orders*.ssn", "skipped.operations": "d", "extended.headers.enabled": "false",
		}},
		"strings":              {converters("string", "string")},
		"regex-router":         {converters("schemas", "schemas"), chain(settings{"type": kafkaTransforms + "RegexRouter", "regex": `([^.]+)\.\w+\.([^_]+).*`, "replacement": "$1.$2"})},
		"topic-router":         {converters("json", "json"), chain(unwrap, router)},
		"topic-router-schemas": {converters("schemas", "schemas"), chain(unwrap, merged(router, settings{"key.field.name": "origin"}))},
		"unwrap-added":         {converters("json", "json"), chain(adding)},
		"unwrap-rewritten": {converters("schemas", "schemas"), chain(merged(adding, settings{
			"delete.tombstone.handling.mode": "rewrite-with-tombstone", "delete.tombstone.handling.mode.rewrite-with-id": "true", "add.fields.prefix": "cdc_",
		}))},
		"unwrap-flat": {converters("string", "json"), chain(merged(unwrap, settings{"flatten.struct": "true", "array.encoding": "document"}), extract("id"))},
		"unwrap-chain": {converters("json", "json"), chain(unwrap,
			settings{"type": kafkaTransforms + "ReplaceField$Key", "renames": "id:_id"},
			settings{"type": kafkaTransforms + "ReplaceField$Value", "exclude": "ssn"},
			settings{"type": kafkaTransforms + "InsertHeader", "header": "env", "value.literal": "prod"})},
		"unwrap-keyed": {converters("string", "json"), chain(merged(unwrap, settings{"delete.tombstone.handling.mode": "drop"}),
			settings{"type": kafkaTransforms + "ValueToKey", "fields": "customer"}, extract("customer"))},
	}
}

func mongoKafkaCases() map[string][]settings {
	const onlyOrders = `[{$match: {"ns.coll": /^orders/}}]`
	return map[string][]settings{
		"simplified": {converters("string", "string"), {
			"output.json.formatter": formatters + "SimplifiedJson", "change.stream.full.document": "updateLookup", "topic.suffix": "v1",
			"topic.namespace.map": `{"shop.orders": "main", "/shop\\.orders_.*": "{db}-{coll}", "*": "rest"}`,
		}},
		"extended": {converters("string", "json"), {"output.json.formatter": formatters + "ExtendedJson", "pipeline": onlyOrders, "topic.namespace.map": `{"*": "all"}`}},
		"inferred": {converters("json", "json"), {
			"output.format.value": "schema", "output.schema.infer.value": "true", "publish.full.document.only": "true", "pipeline": onlyOrders,
		}},
		"projected": {converters("string", "string"), {"publish.full.document.only": "true", "collection": orders,
			"pipeline": `[{"$project": {"ns": 1, "documentKey": 1, "fullDocument._id": 1, "fullDocument.text": 1, "fullDocument.lines.n": 1}}]`}},
		"matched": {converters("string", "string"), {"pipeline": `[{"$match": {"ns.coll": {"$in": ["orders", "orders_eu"]},
			"$or": [{"operationType": "delete"}, {"fullDocument.customer": {"$in": ["b", "z"]}}]}}]`}},
	}
}

// writeForMigrations changes no document again after an update, so that it does not matter when each side looks it up.
func writeForMigrations(t *testing.T, db *mongo.Database) {
	insert := func(collection, text string, more ...bson.E) {
		_, err := db.Collection(collection).InsertOne(t.Context(), append(extJSON(t, text), more...))
		must(t, err)
	}
	change := func(collection string, updated, deleted int) {
		_, err := db.Collection(collection).UpdateByID(t.Context(), updated, extJSON(t, `{"$set": {"s": "paid", "ssn": 2}, "$unset": {"gone": 1}}`))
		must(t, err)
		_, err = db.Collection(collection).DeleteOne(t.Context(), bson.M{"_id": deleted})
		must(t, err)
	}
	const values = `"text": "é 😀 \"q\"", "long": {"$numberLong": "7"}, "double": 1.5e10, "decimal": {"$numberDecimal": "9.90"},
		"at": {"$date": "2026-01-02T03:04:05.600Z"}, "bytes": {"$binary": {"base64": "AQI=", "subType": "00"}}, "nothing": null,
		"stamp": {"$timestamp": {"t": 1767323045, "i": 3}}, "empty": {}, "lines": [{"n": 1}, {"sku": "a"}], "nested": {"a": [1, 2]}`
	const objectID = `{"$oid": "65a1b2c3d4e5f60718293a4b"}`

	for _, collection := range []string{orders, "orders_eu"} {
		insert(collection, `{"_id": `+objectID+`, "customer": "a", `+values+`}`)
		insert(collection, `{"_id": 1, "customer": "b", "ssn": 1, "gone": 1}`)
		insert(collection, `{"_id": 2, "customer": "b"}`)
		insert(collection, `{"_id": "three", "customer": "c"}`)
		_, err := db.Collection(collection).ReplaceOne(t.Context(), bson.M{"_id": "three"}, bson.M{"customer": "z"})
		must(t, err)
		change(collection, 1, 2)
	}

	const event = `{"_id": %s, "aggregatetype": %q, "aggregateid": %s, "type": %q, "payload": %s}`
	insert("outbox", fmt.Sprintf(event, objectID, "Order", objectID, "Created", "{"+values+"}"),
		extJSON(t, `{"n": 5, "at": {"$date": "2026-01-02T03:04:05.600Z"}, "meta": {"a": "b"}}`)...)
	for i, payload := range []string{`"{\"a\": 1}"`, `{"a": 1}`, `null`, `""`, `{}`, `[1, 2]`} {
		insert("outbox", fmt.Sprintf(event, strconv.Itoa(i), "Customer", strconv.Itoa(i), "Changed", payload))
	}
	change("outbox", 0, 1)

	insert("outbox", fmt.Sprintf(event, `"last"`, "Order", `"k"`, "Ended", strconv.Quote(lastText)))
	insert(orders, `{"_id": 9, "customer": "z", "text": "`+lastText+`"}`)
}
