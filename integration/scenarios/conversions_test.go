package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	convertingMapping = `id: uuid, legacy_uuid: java, columns: {placed: {type: timestamptz, unit: ms}, shipped: {type: timestamptz, zone: UTC},
          seen: {type: timestamptz, round: true}, paid: {type: timestamptz, unit: s}, day: {type: date, zone: Europe/Berlin},
          due: {type: date, format: "%d/%m/%Y"}, customer: uuid, tags: {type: "text[]", wrap: true}, status: {type: text, default: new},
          score: {type: smallint, on_invalid: null}}`
	convertedUUIDPrefix = "00112233-4455-6677-8899-aabbccddee"
)

// javaUUID returns convertedUUIDPrefix followed by one more byte, as the old Java driver stored it.
func javaUUID(last byte) bson.Binary {
	data := append([]byte("\x77\x66\x55\x44\x33\x22\x11\x00"), last)
	return bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: append(data, "\xee\xdd\xcc\xbb\xaa\x99\x88"...)}
}

// orderToConvert returns a document that needs each conversion of convertingMapping.
func orderToConvert(id bson.Binary) bson.M {
	return bson.M{
		"_id": id, "placed": 1538414224000, "shipped": "2018-10-01 17:17:04", "seen": "2018-10-01T17:17:04.1234567Z", "paid": 1538414224.1,
		"day": time.Date(2018, 9, 30, 22, 0, 0, 0, time.UTC), "due": "15/10/2018", "customer": javaUUID(0xff), "tags": "a", "score": "a private value",
	}
}

// wantConvertedOrder checks that a table's only row is that of orderToConvert(javaUUID(last)).
func (e *env) wantConvertedOrder(table string, last byte) {
	e.t.Helper()
	e.wantRows(`select id, placed at time zone 'UTC', shipped = placed, seen - placed, paid - placed, day, due, customer, tags, status, score from `+table,
		fmt.Sprintf(`(%s%02x,"2018-10-01 17:17:04",t,00:00:00.123457,00:00:00.1,2018-10-01,2018-10-15,%[1]sff,{a},new,)`, convertedUUIDPrefix, last))
}

func (e *env) removeOrderWithUUID(id bson.Binary) {
	e.t.Helper()
	_, err := e.orders.DeleteOne(e.t.Context(), bson.M{"_id": id})
	e.must(err)
}

func TestConversionsApplyWhereverRowsAreWritten(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnBadEvent = "", "park"
	e.mapOrdersAs(convertingMapping)

	e.insertInto("orders", orderToConvert(javaUUID(0xff)))
	p := e.start()
	e.awaitStatus("the copy's NULL to be counted", func(s status) bool { return s.Counters["nulled_values"] > 0 })
	e.awaitTrue(`select count(*) = 1 from orders`)
	e.wantConvertedOrder("orders", 0xff)

	e.insertInto("orders", orderToConvert(javaUUID(1)))
	e.removeOrderWithUUID(javaUUID(0xff))
	e.tidemark(0, "wait")
	e.wantConvertedOrder("orders", 1)
	e.tidemark(0, "verify")

	for _, command := range []string{"verify --repair", "rebuild"} {
		e.sql(`update orders set status = null, score = 1; insert into orders (id) values (gen_random_uuid())`)
		e.tidemark(0, strings.Fields(command)...)
		e.wantConvertedOrder("orders", 1)
	}

	e.sql(`alter table orders add constraint refused check (tags is null) not valid`)
	e.insertInto("orders", orderToConvert(javaUUID(2)))
	e.removeOrderWithUUID(javaUUID(1))
	e.tidemark(0, "wait")
	e.wantParkedCount(1)
	e.sql(`alter table orders drop constraint refused`)
	e.tidemark(0, "dlq", "retry")
	e.wantConvertedOrder("orders", 2)

	// A document whose _id is the same UUID in subtype 4 can neither change the row nor remove it.
	twin := bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte("\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\x02")}
	e.insertInto("orders", bson.M{"_id": twin})
	e.tidemark(0, "wait")
	e.wantText(e.tidemark(0, "dlq", "list"), "id: any")
	e.removeOrderWithUUID(twin)
	e.tidemark(0, "wait")
	e.wantConvertedOrder("orders", 2)

	log := e.stop(p)
	e.wantText(log, "an invalid value was written as NULL", "score", "it is not a number")
	if strings.Contains(log, "private") {
		t.Errorf("the log shows the value:\n%s", log)
	}
}

func convertsTheValuesOfEachFormat(e *env) {
	publisher := e.newPublisher()
	publisher.config.Start, publisher.config.Extra = "copy", ""
	formats := []string{"json: relaxed", "format: debezium", "format: mongo-kafka, unwrap: {deletes: tombstone}"}
	for i, keys := range formats {
		publisher.config.Extra += fmt.Sprintf("  c%d:\n    kafka: {brokers: %q, partitions: 1, collections: [orders], topic_prefix: c%[1]d, %[3]s}\n", i, e.brokers(), keys)
	}
	e.insertInto("orders", orderToConvert(javaUUID(1)))
	publisher.runOnce()
	e.insertInto("orders", orderToConvert(javaUUID(2)))
	e.removeOrderWithUUID(javaUUID(1))
	publisher.runOnce()

	for i := range formats {
		table := fmt.Sprint("orders", i)
		e.config.Name, e.config.Tables = fmt.Sprint(e.db.Name(), i), map[string]string{table: "orders"}
		e.config.Mappings = map[string]string{table: convertingMapping}
		e.useKafkaSource(fmt.Sprint("topic_prefix: c", i))
		e.runOnce()
		e.wantConvertedOrder(table, 2)
	}
}
