package scenarios

import (
	"encoding/hex"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func haltsOnARecordTooLarge(e *env) {
	e.runOnce()
	e.insertOrder(1)
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": "big", "noise": randomBytes(2 << 20)})
	e.insertOrder(2)
	e.wantText(e.wantHalt("bad-event"), "_id big", "max.message.bytes")
	e.skipHalt()
	e.runOnce()
	e.wantOps("orders", map[string]int{"insert": 2})
}

// The runbook for a record that is too large suggests excluding a field. Doing so changes the mapping, and so needs a
// rebuild.
func getsPastALargeRecordByExcludingItsField(e *env) {
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": 1, "noise": randomBytes(2 << 20)})
	e.wantText(e.wantHalt("bad-event"), "exclude_fields")
	e.useKafkaSink("collections: [orders], exclude_fields: {orders: [noise]}")
	e.runAdvised(e.wantHalt("mapping-changed"), "rebuild")
	e.runOnce()
	e.wantOps("orders", map[string]int{"insert": 1, "copy": 1})
}

func parksRecordsThatAreTooLarge(e *env) {
	e.useKafkaSink("collections: [orders], topic_config: {max.message.bytes: 20000}")
	e.config.Extra += "    on_bad_event: park\n"
	insertLarge := func(id int) {
		e.insertInto("orders", bson.M{"_id": id, "n": 0, "noise": randomBytes(30_000)})
	}
	e.config.Start = ""
	insertLarge(1)
	e.insertRange(e.orders, 10, 15)
	e.runOnce()
	for id := 2; id <= 5; id++ {
		insertLarge(id)
		e.insertRange(e.orders, 20+id, 21+id)
	}
	e.update(e.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
	e.runOnce()
	numbers := e.wantParkedAsTooLarge("1", "2", "3", "4", "5")
	e.wantOps("orders", map[string]int{"copy": 5, "insert": 4})
	e.wantCounts("orders", 4, 5, 5)
	e.wantText(e.tidemark(0, "status"), "5 events parked for orders: its record is too large for its topic")

	e.update(e.orders, 2, bson.M{"$unset": bson.M{"noise": 1}})
	e.wantText(e.tidemark(0, "dlq", "retry"), "5 parked before the retry, 4 now")
	e.wantText(e.tidemark(0, "dlq", "drop", "--number", numbers[2]), "3 now")
	e.wantParkedAsTooLarge("1", "4", "5")

	// A broker lists a setting before it applies it. When a later setting is listed too, the first is in effect.
	e.configureTopic("max.message.bytes", "1000000")
	e.configureTopic("index.interval.bytes", "1000000")
	p := e.start()
	e.wantText(e.tidemark(0, "dlq", "drop", "--number", numbers[4]), "2 now")
	e.wantText(e.tidemark(0, "dlq", "retry"), "0 now")
	e.stop(p)
	e.wantParkedAsTooLarge()
	e.wantOps("orders", map[string]int{"copy": 5, "insert": 4, "update": 1, "replace": 2})
	e.wantCounts("orders", 7, 5, 0)
	for _, r := range e.records("orders") {
		if r.key == "1" && r.Document.N != 1 {
			e.t.Fatalf("the retry published an old state: %+v", r)
		}
	}
	if gaps := e.status().Gaps; len(gaps) != 2 {
		e.t.Fatalf("two drops left the gaps %+v", gaps)
	}
}

// A position, a cursor and a halt's report all hold the _id, so the checkpoint topic needs room for it too.
func getsPastAnIDLargerThanARecord(e *env) {
	e.runOnce()
	insertLong := func(prefix string) {
		e.insertInto("orders", bson.M{"_id": prefix + hex.EncodeToString(randomBytes(200_000))})
	}
	insertLong("a")
	e.insertOrder(1)
	e.wantText(e.wantHalt("bad-event"), "max.message.bytes")
	e.skipHalt()
	e.config.Extra += "    on_bad_event: park\n"
	insertLong("b")
	e.insertOrder(2)
	e.runOnce()
	e.wantParkedCount(1)
	e.wantOps("orders", map[string]int{"insert": 2})
}
