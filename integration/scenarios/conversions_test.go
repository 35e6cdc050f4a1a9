package scenarios

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestConversionsApplyInCopyChangesAndVerify(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.mapOrdersAs(`id: uuid, legacy_uuid: java, columns: {placed: {type: timestamptz, unit: ms}, shipped: {type: timestamptz, zone: UTC},
          seen: {type: timestamptz, round: true}, day: {type: date, zone: Europe/Berlin}, customer: uuid,
          tags: {type: "text[]", wrap: true}, status: {type: text, default: new}, score: {type: smallint, on_invalid: null}}`)
	javaUUID := func(last byte) bson.Binary {
		data := append([]byte("\x77\x66\x55\x44\x33\x22\x11\x00"), last)
		return bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: append(data, "\xee\xdd\xcc\xbb\xaa\x99\x88"...)}
	}
	order := func(id bson.Binary) bson.M {
		return bson.M{
			"_id": id, "placed": 1538414224000, "shipped": "2018-10-01 17:17:04", "seen": "2018-10-01T17:17:04.1234567Z",
			"day": time.Date(2018, 9, 30, 22, 0, 0, 0, time.UTC), "customer": javaUUID(0xff), "tags": "a", "score": "a private value",
		}
	}
	const (
		query = `select id, placed at time zone 'UTC', shipped = placed, seen - placed, day, customer, tags, status, score from orders`
		uuid  = "00112233-4455-6677-8899-aabbccddee"
		rest  = `,"2018-10-01 17:17:04",t,00:00:00.123457,2018-10-01,` + uuid + `ff,{a},new,)`
	)

	e.insertInto("orders", order(javaUUID(0xff)))
	p := e.start()
	e.awaitStatus("the copy's NULL to be counted", func(s status) bool { return s.Counters["nulled_values"] > 0 })
	e.awaitTrue(`select count(*) = 1 from orders`)
	e.wantRows(query, "("+uuid+"ff"+rest)

	e.insertInto("orders", order(javaUUID(1)))
	_, err := e.orders.DeleteOne(t.Context(), bson.M{"_id": javaUUID(0xff)})
	e.must(err)
	e.awaitTrue(`select coalesce(bool_and(id = '` + uuid + `01'), false) from orders`)
	e.wantRows(query, "("+uuid+"01"+rest)
	e.tidemark(0, "verify")

	log := e.stop(p)
	e.wantText(log, "an invalid value was written as NULL", "score", "it is not a number")
	if strings.Contains(log, "private") {
		t.Errorf("the log shows the value:\n%s", log)
	}
}
