package kafka_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

const excludedSSN = "078-05-1120"

func bridgeWithout(paths ...string) kafka.Projector {
	return kafka.Bridge(kafka.BridgeConfig{Collections: []string{"orders"}, ExcludeFields: map[string][]string{"*": paths}})
}

// quoting refuses every change until it is mended, with an error that quotes the document.
func quoting[T any](topic string, mended *bool) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[T]) ([]kafka.Record, error) {
		if !*mended {
			return nil, pipeline.Permanent(fmt.Errorf("cannot bill %v", *c.Document))
		}
		return []kafka.Record{{Topic: topic, Value: []byte(c.Op)}}, nil
	})
}

// privateUpdate has the excluded value in every place where an event can hold one.
func (v *valet) privateUpdate() pipeline.Event {
	const key = "a"
	marshal := func(doc bson.M) bson.Raw {
		data, err := bson.Marshal(doc)
		v.must(err)
		return data
	}
	doc := bson.M{"_id": key, "text": "shown", "ssn": excludedSSN, "cards": bson.A{bson.M{"number": excludedSSN}}}
	e := v.change(update, key, doc)
	e.Before, e.Delta = e.Document, &pipeline.Delta{Updated: marshal(bson.M{"text": "shown", "cards.0.number": excludedSSN})}
	e.Raw = marshal(bson.M{
		"_id": bson.M{"_data": "82" + excludedSSN}, "operationType": "update", "documentKey": bson.M{"_id": key, "ssn": excludedSSN},
		"updateDescription": bson.M{"updatedFields": e.Delta.Updated}, "fullDocument": doc, "fullDocumentBeforeChange": doc,
	})
	return e
}

// keysWithSSN lists the keys of the checkpoint topic that hold the excluded value: in any record, or once Kafka has
// compacted it.
func (r *rig) keysWithSSN(compacted bool) (keys []string) {
	holds := map[string]bool{}
	for _, record := range r.cluster.Records(r.checkpointTopic()) {
		var piece struct{ Event []byte }
		_ = json.Unmarshal(record.Value, &piece) // a tombstone has none
		key := string(record.Key)
		holds[key] = bytes.Contains(append(piece.Event, record.Value...), []byte(excludedSSN)) || (holds[key] && !compacted)
	}
	for key, held := range holds {
		if held {
			keys = append(keys, key)
		}
	}
	return keys
}

func excludedFieldIsNotParked(r *rig) {
	mended := false
	v := r.valet(kafka.Config{}, bridgeWithout("ssn", "cards.number"), quoting[bson.M](r.name, &mended))
	e := v.privateUpdate()
	r.must(v.span(e, v.privateUpdate()))
	entries := v.wantParked("1:a 2:a")
	if reason := entries[0].Reason; !strings.Contains(reason, "shown") || !strings.Contains(reason, "without the sink's excluded fields") {
		r.Fatalf("the reason is %q", reason)
	}
	v.retry(entries...)
	if keys := r.keysWithSSN(false); len(keys) > 0 {
		r.Fatalf("the excluded value is stored under %q", keys)
	}

	// The bridge makes the same record of the parked event as of the event itself.
	mended = true
	v.retry(v.wantParked("1:a 2:a")...)
	r.must(v.span(e))
	r.wantValues("update update update")
	records := r.cluster.Records(r.name + ".orders")
	if len(records) != 3 || !bytes.Equal(records[0].Value, records[2].Value) {
		r.Fatalf("the bridge's records are %+v", records)
	}
}

type withSSN struct{ Text, SSN string }

func neededFieldIsNotLeftOut(r *rig) {
	mended := false
	v := r.valet(kafka.Config{}, bridgeWithout("ssn", "cards"), quoting[withSSN](r.name, &mended))
	err := v.span(v.privateUpdate())
	r.must(isFault(err, recovery.BadEvent, "cannot bill {shown [excluded]}", "cannot be parked"))
	v.restart(false)
	r.must(isFault(v.span(v.privateUpdate()), recovery.BadEvent, "cannot bill {shown [excluded]}"))

	otherBridge := kafka.Bridge(kafka.BridgeConfig{TopicPrefix: "clear"})
	v.projectors = []kafka.Projector{bridgeWithout("ssn", "cards"), otherBridge, quoting[note](r.name, &mended)}
	v.restart(true)
	r.must(isFault(v.span(v.privateUpdate()), recovery.BadEvent, "cannot be parked"))

	v.projectors = []kafka.Projector{bridgeWithout("ssn", "cards"), quoting[note](r.name, &mended)}
	v.restart(true)
	r.must(v.span(v.privateUpdate()))
	v.wantParked("1:a")
}

func newExclusionReachesParkedEvents(r *rig) {
	mended := false
	project := quoting[withSSN](r.name, &mended)
	v := r.valet(kafka.Config{}, bridgeWithout("other"), project)
	long := v.change(insert, "b", bson.M{"text": "shown", "cards": bson.M{"number": excludedSSN, "scan": noise(200_000), "again": excludedSSN}})
	r.must(v.span(v.privateUpdate(), long, v.change(insert, "c", bson.M{"text": "shown"})))
	if len(r.keysWithSSN(true)) < 2 {
		r.Fatal("the value is not stored, though it is not excluded yet")
	}

	v.projectors = []kafka.Projector{bridgeWithout("ssn", "cards"), project}
	v.restart(true)
	r.must(v.span())
	if keys := r.keysWithSSN(true); len(keys) > 0 {
		r.Fatalf("the excluded value is left under %q", keys)
	}
	parkedRecords := func() (n int) {
		for _, record := range r.cluster.Records(r.checkpointTopic()) {
			n += bytes.Count(record.Key, []byte("parked/"))
		}
		return n
	}
	before := parkedRecords()
	v.restart(true)
	r.must(v.span())
	if after := parkedRecords(); after != before {
		r.Fatalf("the next holder wrote %d more records of the same events", after-before)
	}

	// The first event has lost a field that the projector reads, so no record is made of what is left.
	mended = true
	v.retry(v.wantParked("1:a 2:b 3:c")...)
	r.wantValues("insert insert")
	if reason := v.wantParked("1:a")[0].Reason; !strings.Contains(reason, "cannot be retried") {
		r.Fatalf("the reason is %q", reason)
	}
}
