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

// quotingProjector rejects every change until fixed is set, with an error that quotes the document.
func quotingProjector[T any](topic string, fixed *bool) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[T]) ([]kafka.Record, error) {
		if !*fixed {
			return nil, pipeline.Permanent(fmt.Errorf("cannot bill %v", *c.Document))
		}
		return []kafka.Record{{Topic: topic, Value: []byte(c.Op)}}, nil
	})
}

// privateUpdate has the excluded value in every place where an event can hold one.
func (d *sinkDriver) privateUpdate() pipeline.Event {
	const key = "a"
	marshal := func(doc bson.M) bson.Raw {
		data, err := bson.Marshal(doc)
		d.must(err)
		return data
	}
	doc := bson.M{"_id": key, "text": "shown", "ssn": excludedSSN, "cards": bson.A{bson.M{"number": excludedSSN}}}
	e := d.change(update, key, doc)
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
		var part struct{ Event []byte }
		_ = json.Unmarshal(record.Value, &part) // A tombstone has no value.
		key := string(record.Key)
		holds[key] = bytes.Contains(append(part.Event, record.Value...), []byte(excludedSSN)) || (holds[key] && !compacted)
	}
	for key, held := range holds {
		if held {
			keys = append(keys, key)
		}
	}
	return keys
}

func excludedFieldIsNotParked(r *rig) {
	fixed := false
	d := r.newDriver(kafka.Config{}, bridgeWithout("ssn", "cards.number"), quotingProjector[bson.M](r.name, &fixed))
	e := d.privateUpdate()
	r.must(d.span(e, d.privateUpdate()))
	entries := d.wantParked("1:a 2:a")
	if reason := entries[0].Reason; !strings.Contains(reason, "shown") || !strings.Contains(reason, "without the sink's excluded fields") {
		r.Fatalf("the reason is %q", reason)
	}
	d.retry(entries...)
	if keys := r.keysWithSSN(false); len(keys) > 0 {
		r.Fatalf("the excluded value is stored under %q", keys)
	}

	// The bridge makes the same record of the parked event as of the event itself.
	fixed = true
	d.retry(d.wantParked("1:a 2:a")...)
	r.must(d.span(e))
	r.wantValues("update update update")
	records := r.cluster.Records(r.name + ".orders")
	if len(records) != 3 || !bytes.Equal(records[0].Value, records[2].Value) {
		r.Fatalf("the bridge's records are %+v", records)
	}
}

type withSSN struct{ Text, SSN string }

func neededExcludedFieldHalts(r *rig) {
	fixed := false
	d := r.newDriver(kafka.Config{}, bridgeWithout("ssn", "cards"), quotingProjector[withSSN](r.name, &fixed))
	err := d.span(d.privateUpdate())
	r.must(isFault(err, recovery.BadEvent, "cannot bill {shown [excluded]}", "cannot be parked"))
	d.restart(false)
	r.must(isFault(d.span(d.privateUpdate()), recovery.BadEvent, "cannot bill {shown [excluded]}"))

	otherBridge := kafka.Bridge(kafka.BridgeConfig{TopicPrefix: "clear"})
	d.projectors = []kafka.Projector{bridgeWithout("ssn", "cards"), otherBridge, quotingProjector[note](r.name, &fixed)}
	d.restart(true)
	r.must(isFault(d.span(d.privateUpdate()), recovery.BadEvent, "cannot be parked"))

	d.projectors = []kafka.Projector{bridgeWithout("ssn", "cards"), quotingProjector[note](r.name, &fixed)}
	d.restart(true)
	r.must(d.span(d.privateUpdate()))
	d.wantParked("1:a")
}

func newExclusionReachesParkedEvents(r *rig) {
	fixed := false
	project := quotingProjector[withSSN](r.name, &fixed)
	d := r.newDriver(kafka.Config{}, bridgeWithout("other"), project)
	long := d.change(insert, "b", bson.M{"text": "shown", "cards": bson.M{"number": excludedSSN, "scan": randomBytes(200_000), "again": excludedSSN}})
	r.must(d.span(d.privateUpdate(), long, d.change(insert, "c", bson.M{"text": "shown"})))
	if len(r.keysWithSSN(true)) < 2 {
		r.Fatal("the value is not stored, though it is not excluded yet")
	}

	d.projectors = []kafka.Projector{bridgeWithout("ssn", "cards"), project}
	d.restart(true)
	r.must(d.span())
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
	d.restart(true)
	r.must(d.span())
	if after := parkedRecords(); after != before {
		r.Fatalf("the next holder wrote %d more records of the same events", after-before)
	}

	// The first event has lost a field that the projector reads, so no record is made of what is left.
	fixed = true
	d.retry(d.wantParked("1:a 2:b 3:c")...)
	r.wantValues("insert insert")
	if reason := d.wantParked("1:a")[0].Reason; !strings.Contains(reason, "cannot be retried") {
		r.Fatalf("the reason is %q", reason)
	}
}
