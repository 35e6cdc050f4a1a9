package fromconnector

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	outboxOnly = debezium + "collection.include.list=shop.outbox\ntransforms=o\ntransforms.o.type=OUTBOX\n"
	topicRoute = "transforms.r.type=ROUTER\ntransforms.r.topic.regex=.*\ntransforms.r.topic.replacement=all\n"
	lookups    = mongoKafkaShop + "change.stream.full.document=updateLookup\n"
	producer   = debezium + "producer.override."
	bothAvro   = debezium + "key.converter=AVRO\nkey.converter.schema.registry.url=http://a:8081,http://b:8081\n" +
		"value.converter=AVRO\nvalue.converter.schema.registry.url=http://b:8081, http://a:8081\n"
)

// Each case lists pieces of the file, separated by |. The file must not have one that begins with !.
var carriedOver = []struct{ settings, want string }{
	{debezium + "name=my shop/cdc\ntasks.max=1\nheartbeat.interval.ms=1000\nmongodb.user=u\ntransforms.unused.type=X\nunknown=",
		"my-shop-cdc-|url: ${MONGODB_URL} |brokers: ${KAFKA_BROKERS} |start: copy documents: lookup |!routes|!schemas|!converter"},
	{debezium + "snapshot.mode=NEVER\ncapture.mode=change_streams\ntombstones.on.delete=False", "start: now documents: none |tombstones: false"},
	{debezium + "snapshot.mode=no_data\ncapture.start.op.time=7590594679742136320", "start: \"2026-01-02T03:04:05Z\""},
	{debezium + "snapshot.mode=when_needed\nerrors.tolerance=all\nextended.headers.enabled=false", "on_history_lost: rebuild|on_bad_event: park|context_headers: false"},
	{debezium + "capture.mode=change_streams_update_full_with_pre_image", "documents: images"},
	{debezium + "skipped.operations=t", "!routes"},
	{twoCollections + "skipped.operations=u, d", "routes: - from: [orders, customers] operations: [copy, insert] "},
	{twoCollections + "snapshot.include.collection.list=shop.orders", "routes: - from: customers copy: false "},
	{twoCollections + "field.exclude.list=*.*.ssn,shop.Cust*.cards.number,crm.a.b", "exclude_fields: '*': [ssn] customers: [cards.number] "},
	{debezium + "field.exclude.list=shop.customers.ssn", `/(?<namespace>(?i)^shop\.customers$)/: [ssn]`},
	{twoCollections + `cursor.pipeline=[{"$match": {"operationType": "insert"}}]`, "operations: [copy, insert] "},
	{debezium + "topic.creation.default.partitions=3\ntopic.creation.default.replication.factor=-1\ntopic.creation.default.cleanup.policy=compact",
		"partitions: 3 topic_config: cleanup.policy: compact |!replication"},

	{debezium + "key.converter.schemas.enable=\nvalue.converter.schemas.enable=", "schemas: true"},
	{debezium + "key.converter=\nvalue.converter=", "!schemas"},
	{"connector.class=MongoDbConnector\ntopic.prefix=cdc", "schemas: true"},
	{debezium + "key.converter=STRING\nvalue.converter.schemas.enable=true", "key_converter: string value_converter: json-schemas"},
	{mongoKafka + "value.converter=JSON\nvalue.converter.schemas.enable=false", "value_converter: json |!key_converter"},
	{bothAvro + "key.converter.auto.register.schemas=false\nvalue.converter.auto.register.schemas=false\nkey.converter.basic.auth.user.info=u:p",
		"url: http://a:8081,http://b:8081 username: ${REGISTRY_USERNAME} password: ${REGISTRY_PASSWORD} register: false"},
	{bothAvro + "key.converter.schema.registry.url=https://a/\nvalue.converter.schema.registry.url=https://a\n" +
		"key.converter.schema.registry.ssl.truststore.location=a.jks\nkey.converter.schema.registry.ssl.truststore.password=p",
		"encoding: avro schema_registry: url: https://a tls: ca_file: ${REGISTRY_CA_FILE} "},
	{debezium + "database.hostname=h\ndatabase.server.name=s\nsnapshot.locking.mode=none", "topic_prefix: cdc"},
	{debezium + "key.converter=AVRO\nvalue.converter=AVRO\nkey.converter.schema.registry.url=http://r:8081\nvalue.converter.schema.registry.url=http://r:8081\n" +
		"schema.name.adjustment.mode=avro", "encoding: avro schema_registry: url: http://r:8081 "},
	{debezium + "value.converter=AVRO\nvalue.converter.basic.auth.user.info=u:p\nvalue.converter.auto.register.schemas=false",
		"value_converter: avro |url: ${REGISTRY_URL} username: ${REGISTRY_USERNAME} password: ${REGISTRY_PASSWORD} register: false"},

	{unwrapped + "tombstones.on.delete=false", "unwrap: deletes: tombstone |!tombstones:"},
	{unwrapped + "transforms.u.delete.tombstone.handling.mode=rewrite-with-tombstone\ntransforms.u.drop.tombstones=true", "deletes: rewrite tombstones: true"},
	{unwrapped + "transforms.u.delete.tombstone.handling.mode=rewrite-with-tombstone\ntombstones.on.delete=false", "deletes: rewrite |!tombstones:"},
	{unwrapped + "transforms.u.drop.tombstones=true", "deletes: drop"},
	{unwrapped + "transforms.u.drop.tombstones=false", "deletes: tombstone"},
	{unwrapped + "transforms.u.delete.handling.mode=none", "deletes: tombstone"},
	{unwrapped + "transforms.u.delete.handling.mode=rewrite\ntransforms.u.drop.tombstones=false", "deletes: rewrite tombstones: true"},
	{unwrapped + "transforms.u.add.fields=op, source.ts_ms:at\ntransforms.u.add.fields.prefix=\ntransforms.u.add.headers=db\ntransforms.u.flatten.struct=true",
		`add_fields: [op, 'source.ts_ms:at'] add_fields_prefix: "" add_headers: [db] flatten: true`},
	{unwrapped + "transforms=u,r\n" + topicRoute, "from: [orders, customers] topic: all collection_in_key: true"},
	{unwrapped + "transforms=u,r\ntransforms.r.key.field.name=origin\n" + topicRoute, "collection_in_key: origin"},
	{unwrapped + "transforms=r,u\n" + topicRoute, "collection_in_key: false"},
	{unwrapped + "transforms=u,k\ntransforms.k.type=KAFKA.ExtractField$Key\ntransforms.k.field=id", "key_name: false"},
	{unwrapped + "transforms=u,k\ntransforms.k.type=KAFKA.ReplaceField$Key\ntransforms.k.renames=id:_id", "key_name: _id"},
	{unwrapped + "transforms=u,k\ntransforms.u.drop.tombstones=true\ntransforms.k.type=KAFKA.ValueToKey\ntransforms.k.fields=customer",
		"key_name: customer |key: customer operations: [copy, insert, update, replace] implied_deletes: false|documents: lookup"},
	{unwrapped + "transforms=u,v\ntransforms.v.type=KAFKA.ReplaceField$Value\ntransforms.v.blacklist=ssn", "exclude_fields: [ssn]"},
	{unwrapped + "transforms=u,f\ntransforms.f.type=KAFKA.Filter\ntransforms.f.predicate=p\npredicates.p.type=RecordIsTombstone", "deletes: drop"},
	{debezium + "transforms=h\ntransforms.h.type=KAFKA.InsertHeader\ntransforms.h.header=env\ntransforms.h.value.literal=prod", "from: /.*/ headers: env: prod"},

	{outboxOnly + "skipped.operations=d,u\ntransforms.o.table.expand.json.payload=true", "from: outbox outbox: topic: outbox.event.{value} |!expand|!operations"},
	{outboxOnly + "transforms.o.route.by.field=type\ntransforms.o.route.topic.replacement=${routedByValue}.events\ntransforms.o.table.op.invalid.behavior=fatal\n" +
		"transforms.o.collection.fields.additional.placement=type:header:kind,at:envelope\ntransforms.o.collection.field.additional.missing=ignore",
		"route_by: type topic: '{value}.events' headers: kind: type? envelope: at: at? on_update: bad-event"},
	{outboxOnly + "transforms.o.route.topic.regex=(?<kind>[a-z]+)-.*\ntransforms.o.route.topic.replacement=e.${kind}", "route_pattern: /^([a-z]+)-.*$/ topic: e.{1}"},
	{outboxOnly + "transforms=o,r" + regexRouter("r", `outbox\.event\.(.*)`, "events.$1"), "outbox: topic: events.{value}"},
	{outboxOnly + "collection.include.list=shop.outbox,shop.orders\ntransforms=o,u\ntransforms.u.type=UNWRAP\ntransforms.o.predicate=p\n" +
		"predicates.p.type=TopicNameMatches\npredicates.p.pattern=.*outbox", "unwrap:|routes: - from: outbox outbox:|!from: orders"},

	{mongoKafka, "start: now documents: none |format: mongo-kafka"},
	{mongoKafka + "copy.existing=true\npublish.full.document.only=true\noutput.json.formatter=com.mongodb.kafka.connect.source.json.formatter.SimplifiedJson",
		"start: copy documents: lookup|json: simplified|deletes: drop"},
	{mongoKafka + "startup.mode=timestamp\nstartup.mode.timestamp.start.at.operation.time=1767323045", "start: \"2026-01-02T03:04:05Z\""},
	{mongoKafka + "change.stream.full.document=whenAvailable\nchange.stream.full.document.before.change=required", "documents: images"},
	{mongoKafka + "output.format.value=schema\noutput.schema.infer.value=true\nvalue.converter=JSON", "infer_schema: true"},
	{mongoKafkaShop + "startup.mode=copy_existing\n" + `startup.mode.copy.existing.namespace.regex=^shop\.ord`, "- from: /^ord.*$/ - from: /.*/ copy: false"},
	{mongoKafkaShop + "pipeline=[]", "!routes"},
	{mongoKafkaShop + `pipeline=[{"$match": {"operationType": {"$in": ["insert", "update", "replace", "delete"]}}}]`, "operations: [copy, insert, update, replace, delete]"},
	{lookups + `pipeline=[{"$match": {"fullDocument.status": "paid"}}, {"$match": {"fullDocument.n": {"$gt": 1.5}}}]`,
		"operations: [copy, insert, update, replace] where: {status: paid, n: {$gt: 1.5}} implied_deletes: false"},
	{mongoKafkaShop + `pipeline=[{"$match": {"fullDocument.id": ObjectId("65a1b2c3d4e5f60718293a4b"), "fullDocument.s": "7"}}]`,
		`operations: [copy, insert, replace] where: {id: {$oid: 65a1b2c3d4e5f60718293a4b}, s: "7"}`},
	{lookups + `pipeline=[{"$match": {"$or": [{"operationType": "delete"}, {"fullDocument.a": 1}]}}]`, "operations: [copy, insert, update, replace, delete] where: {a: 1}"},
	{lookups + `pipeline=[{"$match": {"$or": [{"ns.coll": "a", "operationType": "insert"}, {"ns.coll": "b"}]}}]`, "collections: [a, b] routes: - from: a operations: [copy, insert] "},
	{mongoKafkaShop + "publish.full.document.only=true\n" + `pipeline=[{"$project": {"fullDocument.ssn": 0}}]`, "'*': [ssn]"},
	{mongoKafkaShop + "publish.full.document.only=true\n" + `pipeline=[{"$project": {"ns": 1, "documentKey": 1, "fullDocument._id": 1, "fullDocument.a": true}}]`,
		"include_fields: [_id, a]"},

	{producer + "security.protocol=SASL_SSL\nproducer.override.sasl.mechanism=SCRAM-SHA-512\nproducer.override.acks=all\nproducer.override.compression.type=zstd",
		"tls: true sasl: mechanism: scram-sha-512 username: ${KAFKA_USERNAME} password: ${KAFKA_PASSWORD}|compression: zstd"},
	{producer + "security.protocol=SSL\nproducer.override.ssl.truststore.location=/t.jks\nproducer.override.client.id=cdc", "client_id: cdc tls: ca_file: ${KAFKA_CA_FILE}"},
	{producer + "security.protocol=SASL_SSL\nproducer.override.sasl.mechanism=AWS_MSK_IAM", "mechanism: aws-msk-iam region: ${AWS_REGION}"},
	{producer + "security.protocol=SASL_SSL\nproducer.override.sasl.mechanism=OAUTHBEARER\n" +
		`producer.override.sasl.jaas.config=M required clientId="a" scope="a b" extension_logicalCluster='lkc-1';`, "scopes: [a, b] extensions: logicalCluster: lkc-1"},
}

func TestSettingsAreCarriedOver(t *testing.T) {
	for _, tc := range carriedOver {
		c := convert(t, settingsOf(tc.settings), Options{})
		if len(c.Left) > 0 {
			t.Errorf("%s\nleft %v", tc.settings, c.Left)
			continue
		}
		for piece := range strings.SplitSeq(tc.want, "|") {
			if piece, absent := strings.CutPrefix(piece, "!"); strings.Contains(c.body(), piece) == absent {
				t.Errorf("%s\n%q is wrongly absent or present in\n%s", tc.settings, piece, c.body())
			}
		}
	}
}

// Each case's last line changes the records in a way that the file cannot, so that setting must be named.
var notCarriedOver = []string{
	debezium + "some.new.setting=1",
	bothAvro + "key.converter.auto.register.schemas=false",
	bothAvro + "value.converter.schema.registry.url=http://c:8081\nvalue.converter=AVRO",
	mongoKafkaShop + "value.converter=AVRO\noutput.format.value=schema\noutput.schema.infer.value=true",
	debezium + "provide.transaction.metadata=true",
	debezium + "field.renames=shop.a.b:c",
	debezium + "snapshot.mode=initial_only",
	debezium + "snapshot.mode=sometimes",
	debezium + "snapshot.collection.filter.overrides.shop.a={}",
	debezium + "capture.mode=change_streams_with_pre_image",
	debezium + "capture.mode.full.update.type=post_image",
	debezium + "collection.include.list=${file:/secrets:list}",
	debezium + "collection.exclude.list=shop.(?!a).*",
	debezium + "collection.include.list=orders",
	debezium + "collection.include.list=.*a\ndatabase.include.list=t.*",
	debezium + "field.exclude.list=shop.a._id",
	debezium + "topic.prefix=${env:PREFIX}",
	debezium + "tombstones.on.delete={{ .Values.tombstones }}",
	debezium + "value.converter=io.confluent.connect.protobuf.ProtobufConverter",
	debezium + "value.converter=AVRO\nvalue.converter.value.subject.name.strategy=io.confluent.kafka.serializers.subject.RecordNameStrategy",
	debezium + "value.converter.replace.null.with.default=false",
	debezium + "topic.prefix=a-b\nvalue.converter.schemas.enable=true\nschema.name.adjustment.mode=avro",
	debezium + `cursor.pipeline=[{"$match": {"fullDocument.a": 1}}]`,
	debezium + "topic.creation.groups=big",
	debezium + "transforms=x\ntransforms.x.type=com.example.RegexRouter",
	debezium + "transforms=x\ntransforms.x.type=io.debezium.transforms.Filter",
	debezium + "transforms=x\ntransforms.x.type=UNWRAP\ntransforms.x.predicate=p\npredicates.p.type=TopicNameMatches\npredicates.p.pattern=.*a\ntransforms.x.negate=false",
	debezium + "transforms=r" + strings.TrimRight(regexRouter("r", `cdc\.(.*?)`, "x"), "\n"),
	debezium + "transforms=r" + strings.TrimRight(regexRouter("r", `.*`, "${env:TOPIC}"), "\n"),
	unwrapped + "capture.mode=change_streams",
	unwrapped + "transforms.u.add.fields=op,nothing",
	unwrapped + "transforms.u.route.by.field=kind",
	unwrapped + "transforms.u.field.name.adjustment.mode=avro",
	unwrapped + "transforms.u.delete.handling.mode=none\ntransforms.u.drop.tombstones=false",
	unwrapped + "transforms=u,r\n" + topicRoute + "transforms.r.key.field.regex=(.*)",
	unwrapped + "transforms=k,u\ntransforms.k.type=KAFKA.ExtractField$Key\ntransforms.k.field=id\ntransforms.u.array.encoding=array",
	unwrapped + "transforms=u,v\ntransforms.v.type=KAFKA.ReplaceField$Value\ntransforms.v.include=total",
	mongoKafka + "output.format.key=schema",
	mongoKafka + "output.format.value=schema",
	mongoKafka + "change.stream.document.key.as.key=false",
	mongoKafka + "change.stream.full.document=required",
	mongoKafka + "change.stream.full.document.before.change=whenAvailable",
	mongoKafka + "database=${DATABASE}",
	mongoKafka + "copy.existing=true\n" + `copy.existing.pipeline=[{"$match": {"a": 1}}]`,
	mongoKafkaShop + `topic.namespace.map={"*": "a b"}`,
	lookups + `pipeline=[{"$match": `,
	lookups + "publish.full.document.only=true\n" + `pipeline=[{"$project": {"_id": 1, "fullDocument": 1, "ns": 1}}]`,
	lookups + `pipeline=[{"$addFields": {"a": 1}}]`,
	lookups + `pipeline=[{"$project": {"fullDocument.ssn": 0}}]`,
	lookups + `pipeline=[{"$match": {"operationType": {"$ne": "delete"}}}]`,
	lookups + `pipeline=[{"$match": {"fullDocument.a": {"$regex": "x"}}}]`,
	lookups + `pipeline=[{"$match": {"updateDescription.updatedFields.a": {"$exists": true}}}]`,
	lookups + `pipeline=[{"$match": {"$or": [{"operationType": "insert"}, {"fullDocument.a": 1}]}}]`,
	lookups + `pipeline=[{"$match": {"ns.coll": {"$gt": "m"}}}]`,
	producer + "partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner",
	producer + "security.protocol=SASL_SSL\nproducer.override.sasl.mechanism=GSSAPI",
}

func TestSettingsThatWouldChangeTheRecordsAreNamed(t *testing.T) {
	for _, lines := range notCarriedOver {
		key, _, _ := strings.Cut(strings.TrimSpace(lines[strings.LastIndex(lines, "\n")+1:]), "=")
		c := convert(t, settingsOf(lines), Options{})
		if !slices.Contains(c.leftKeys(), key) || !strings.Contains(string(c.File), "# NOT CARRIED OVER: ") {
			t.Errorf("%s\n%s is not among %v", lines, key, c.Left)
		}
	}
}

func TestATransformThatIsLeftDoesNotCostTheOthers(t *testing.T) {
	c := convert(t, settingsOf(unwrapped+"transforms=u,x,r\ntransforms.x.type=KAFKA.MaskField$Value"+regexRouter("r", ".*", "all")), Options{})
	if got := fmt.Sprint(c.leftKeys()); got != "[transforms.x transforms.x.type]" || c.topicOf(t, "shop.orders") != "all" || !strings.Contains(c.body(), "unwrap:") {
		t.Errorf("left %s of\n%s", got, c.File)
	}
}

func TestAnExclusionThatIsLeftDoesNotExposeTheOthersFields(t *testing.T) {
	c := convert(t, settingsOf(twoCollections+"field.exclude.list=shop.orders._id,shop.orders.card"), Options{})
	if len(c.Left) != 1 || !strings.Contains(c.body(), "exclude_fields: orders: [card]") {
		t.Errorf("the file is\n%s", c.File)
	}
}

func TestAConnectorWithoutConvertersHasItsWorkers(t *testing.T) {
	const connector = "name=a\nconnector.class=MongoDbConnector\ntopic.prefix=cdc\nkey.converter=STRING\nvalue.converter.schemas.enable=false"
	if notes := fmt.Sprint(convert(t, settingsOf(connector), Options{}).Notes); !strings.Contains(notes, "no value.converter") || strings.Contains(notes, "no key.converter") {
		t.Errorf("the notes do not say what is assumed: %s", notes)
	}
	worker := settingsOf("group.id=g\nkey.converter=JSON\nvalue.converter=JSON\nproducer.security.protocol=SSL")
	c := convert(t, settingsOf(connector), Options{Worker: worker, Brokers: []string{"a:1", "b:2"}})
	if !strings.Contains(c.body(), "brokers: a:1,b:2 tls: true format: debezium key_converter: string value_converter: json-schemas") || len(c.Left)+len(c.Notes) > 0 {
		t.Errorf("the file is\n%s", c.File)
	}
}

func TestNoSecretIsShown(t *testing.T) {
	for _, connector := range []string{debezium, mongoKafka} {
		c := convert(t, settingsOf(connector+`
			mongodb.connection.string=mongodb://u:SECRET@host
			connection.uri=${file:/SECRET:uri}
			mongodb.password=SECRET
			unknown.password=SECRET
			SECRET=of a line that was broken
			value.converter=AVRO
			value.converter.schema.registry.url=https://u:SECRET@host
			value.converter.basic.auth.user.info=u:SECRET
			value.converter.bearer.auth.token=SECRET
			producer.override.security.protocol=SASL_SSL
			producer.override.sasl.mechanism=OAUTHBEARER
			producer.override.sasl.jaas.config=M required clientId="SECRET" clientSecret="scope=SECRET";
			producer.override.sasl.oauthbearer.token.endpoint.url=https://host/?key=SECRET
			producer.override.ssl.keystore.key=SECRET
			transforms=x
			transforms.x.type=com.example.Encrypt
			transforms.x.key=SECRET`), Options{})
		if all := fmt.Sprint(string(c.File), c.Notes, c.Left, c.Variables); strings.Contains(strings.ReplaceAll(all, clientSecretVariable, ""), "SECRET") {
			t.Error(all)
		}
	}
}

// A scenario follows the rest of the page.
func TestTheManualShowsWhatIsPrinted(t *testing.T) {
	page, err := os.ReadFile("../../docs/migration.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```json\n(.*?)```.*?```yaml\n(.*?)```").FindSubmatch(page)
	settings, err := Parse(blocks[1])
	if err != nil {
		t.Fatal(err)
	}
	if c := convert(t, settings, Options{}); !bytes.HasSuffix(c.File, blocks[2]) || len(c.Left) > 0 {
		t.Errorf("init prints\n%s", c.File)
	}
}
