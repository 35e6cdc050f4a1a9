package kafka_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

const insert, update, replace = pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpReplace

func bridgeParksOnlyTheKey(r *rig) {
	topic := r.name + ".orders"
	r.createTopic(topic, 1, "max.message.bytes=20000")
	d := r.newDriver(kafka.Config{}, kafka.Bridge(kafka.BridgeConfig{Collections: []string{"orders"}, ExcludeFields: map[string][]string{"orders": {"ssn"}}}))
	small, big := bson.M{"n": 1}, bson.M{"ssn": "078-05-1120", "padding": randomBytes(30_000)}
	r.must(d.span(d.change(insert, "a", big), d.change(insert, "good", small), d.change(insert, "b", big), d.change(insert, "c", big),
		d.change(insert, "d", big), d.change(insert, "e", big), d.change(update, "a", big)))
	for _, entry := range d.wantParked("1:a 2:b 3:c 4:d 5:e") {
		if entry.Whole || entry.Event.Document != nil || entry.Target != "orders" || !strings.Contains(entry.Reason, "max.message.bytes") {
			r.Fatalf("the entry is %+v", entry)
		}
	}
	for _, record := range r.cluster.Records(r.checkpointTopic()) {
		var part struct{ Event []byte }
		_ = json.Unmarshal(record.Value, &part) // A tombstone has no value.
		if bytes.Contains(append(part.Event, record.Value...), []byte("078-05")) {
			r.Fatalf("an excluded value is stored under %s", record.Key)
		}
	}

	stale := d.wantParked("1:a 2:b 3:c 4:d 5:e")
	d.restart(false)
	r.must(d.span(d.change(update, "a", nil), d.change(replace, "b", small), d.change(pipeline.OpDelete, "c", nil)))
	d.wantParked("1:a 4:d 5:e")
	r.must(isFault(d.span(d.change(insert, "f", big)), recovery.BadEvent, "_id f", "on_bad_event"))

	for i := range stale {
		stale[i].Event = d.change(replace, stale[i].Event.Key, big)
	}
	stale[3].Event = d.change(pipeline.OpDelete, "d", nil)
	d.retry(stale...)
	d.wantParked("1:a 5:e")
	d.drop(5, 99)
	r.setLimit(topic, "100000")
	d.retry(stale...)
	d.wantParked("")

	var got []string
	for _, record := range r.cluster.Records(topic) {
		var value struct{ Op string }
		r.must(json.Unmarshal(record.Value, &value))
		got = append(got, value.Op+":"+strings.Trim(string(record.Key), `"`))
	}
	if want := "insert:good update:a replace:b delete:c delete:d replace:a"; strings.Join(got, " ") != want {
		r.Fatalf("the topic holds %q, want %q", got, want)
	}
}

func projectorParksWhole(r *rig, atLeastOnce bool) {
	fixed := false
	d := r.newDriver(kafka.Config{AtLeastOnce: atLeastOnce}, noteProjector(r.name, &fixed))
	r.must(d.span(d.change(insert, "a", bson.M{"text": "a1", "bad": true}), d.change(insert, "b", bson.M{"text": "b1"}),
		d.change(update, "a", bson.M{"text": "a2"}), d.change(insert, "c", bson.M{"text": 7})))
	if err := d.span(d.change(insert, "d", bson.M{"text": "outage"})); err == nil || isFault(err, recovery.BadEvent) == nil {
		r.Fatalf("an outage gave %v", err)
	}
	d.restart(false)
	r.must(d.span(d.change(update, "a", bson.M{"text": "a3"}), d.change(update, "c", bson.M{"text": "c2"}), d.change(update, "b", bson.M{"text": "b2"})))
	err := d.span(d.change(insert, "e", bson.M{"text": "e1", "bad": true}))
	if fault, _ := errors.AsType[*recovery.Fault](err); isFault(err, recovery.BadEvent, "_id e", "no price") != nil || fault.Event.IsZero() {
		r.Fatalf("without parking, a bad event gave %v", err)
	}
	entries := d.wantParked("1:a 2:a 3:c 4:a 5:c")
	for i, reason := range []string{"no price for a1", "waits behind", "cannot be decoded as"} {
		if !entries[i].Whole || !strings.Contains(entries[i].Reason, reason) {
			r.Fatalf("the entry is %+v, want %q", entries[i], reason)
		}
	}

	d.retry(entries...)
	fixed = true
	d.retry(entries[1:]...)
	r.wantValues("b1 b2")

	projectors := d.projectors
	d.projectors = []kafka.Projector{kafka.Bridge(kafka.BridgeConfig{})}
	d.restart(true)
	d.retry(entries...)
	if reason := d.wantParked("1:a 2:a 3:c 4:a 5:c")[0].Reason; !strings.Contains(reason, "no projector") {
		r.Fatalf("after a retry without the projector, the reason is %q", reason)
	}

	d.projectors = projectors
	d.restart(true)
	d.retry(entries...)
	d.drop(3)
	r.must(d.span(d.change(update, "a", bson.M{"text": "a4"}), d.change(update, "c", bson.M{"text": "c3"})))
	d.retry(d.wantParked("5:c 6:c")...)
	d.wantParked("")
	r.wantValues("b1 b2 a1 a2 a3 a4 c2 c3")
}

func badEventPublishesNothing(r *rig) {
	compacted, plain := r.name+".compacted", r.name+".plain"
	r.createTopic(compacted, 1, "cleanup.policy=compact")
	r.createTopic(plain, 1, "max.message.bytes=20000", "compression.type=uncompressed")
	last := map[string]kafka.Record{
		"keyless": {Topic: compacted}, "misnamed": {Topic: "no such name"}, "inflated": {Topic: plain, Value: make([]byte, 30_000)},
		"good": {Topic: compacted, Key: []byte{}, Value: []byte{}},
	}
	d := r.newDriver(kafka.Config{}, echo(r.name), kafka.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
		return []kafka.Record{{Topic: r.name, Key: []byte("and")}, last[c.Key]}, nil
	}))
	r.must(d.span(d.change(insert, "keyless", nil), d.change(insert, "good", nil), d.change(insert, "misnamed", nil), d.change(insert, "inflated", nil)))
	d.wantParked("1:keyless 2:misnamed 3:inflated")
	r.wantKeys("good and")

	kafka.SetMaxParked(d.lease, 3)
	r.must(isFault(d.span(d.change(update, "keyless", nil)), recovery.BadEvent, "3 events are parked", "dlq drop"))
}

func rejectedRecordIsParked(r *rig) {
	fixed := false
	d := r.newDriver(kafka.Config{}, noteProjector(r.name, &fixed))
	huge := func(text string) bson.M { return bson.M{"text": text, "padding": randomBytes(1_000_000)} }
	r.must(d.span(d.change(insert, "a", bson.M{"text": "a1"}), d.change(insert, "b", bson.M{"text": "b1", "bad": true}), d.change(update, "b", huge("b2"))))
	r.setLimit(r.name, "20000") // The publisher still has the old limit, so only the broker notices.
	fixed = true
	entries := d.wantParked("1:b 2:b")
	r.must(d.attempt(func(a pipeline.Attempt) error {
		events := []pipeline.Event{d.change(insert, "c", bson.M{"text": "c1"}), d.change(insert, "d", huge("d1")), d.change(update, "d", bson.M{"text": "d2"})}
		return errors.Join(a.(pipeline.Unparker).Retry(r.Context(), entries), a.Project(r.Context(), events))
	}))
	if reason := d.wantParked("2:b 3:d 4:d")[0].Reason; !strings.Contains(reason, "Kafka rejected Write on the topic") {
		r.Fatalf("the reason is %q", reason)
	}
	r.wantValues("a1 b1 c1")
}

func parkingCommitsWithItsSpan(r *rig) {
	d := r.newDriver(kafka.Config{}, noteProjector(r.name, new(bool)))
	abandon := func(work func(pipeline.Attempt) error) {
		abandoned := errors.New("abandoned")
		err := d.attempt(func(a pipeline.Attempt) error {
			r.must(errors.Join(work(a), kafka.Flush(r.Context(), d.lease)))
			return abandoned
		})
		if !errors.Is(err, abandoned) {
			r.Fatal(err)
		}
	}
	abandon(func(a pipeline.Attempt) error {
		return a.Project(r.Context(), []pipeline.Event{d.change(insert, "a", bson.M{"bad": true}), d.change(insert, "z", bson.M{"bad": true})})
	})
	r.must(d.span(d.change(insert, "a", bson.M{"text": "a1"}), d.change(insert, "b", bson.M{"bad": true})))
	abandon(func(a pipeline.Attempt) error { return a.(pipeline.Unparker).Drop(r.Context(), []int64{1}) })
	r.must(d.span(d.change(update, "b", bson.M{"text": "b2"})))
	d.wantParked("1:b 2:b")
	r.wantValues("a1")
}

func hugeEventsComeBackInPages(r *rig) {
	d := r.newDriver(kafka.Config{}, noteProjector(r.name, new(bool)))
	events := []pipeline.Event{
		d.change(insert, "a", bson.M{"padding": randomBytes(5 << 20)}), d.change(insert, "b", bson.M{"padding": randomBytes(2 << 20)}), d.change(insert, "c", bson.M{"bad": true}),
	}
	r.must(d.span(events...))
	for i, entry := range d.wantParked("1:a 2:b 3:c") {
		if !bytes.Equal(entry.Event.Document, events[i].Document) {
			r.Errorf("the document of %s has changed", &entry.Event)
		}
	}
	if page, err := r.sink(kafka.Config{}).Parked(r.Context(), r.name, 0); err != nil || len(page) != 1 {
		r.Fatalf("the first page has %d entries (%v)", len(page), err)
	}
	r.must(d.lease.Renew(r.Context(), nil))
	if n, err := kafka.TailLength(r.Context(), r.sink(kafka.Config{}), r.name); err != nil || n > 32 {
		r.Fatalf("a read went through %d offsets (%v)", n, err)
	}
}

func parkSurvivesCompaction(r *rig) {
	topic := r.checkpointTopic()
	r.createTopic(topic, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "delete.retention.ms=100")
	d := r.newDriver(kafka.Config{}, noteProjector(r.name, new(bool)))
	r.must(r.sink(kafka.Config{}).Post(r.Context(), r.name, json.RawMessage(`"rebuild"`)))
	twoParts := bson.M{"bad": true, "padding": randomBytes(100_000)}
	r.must(d.span(d.change(insert, "a", twoParts), d.change(insert, "b", twoParts), d.change(insert, "c", twoParts)))
	d.drop(1, 3)
	d.restart(true)
	integration.Eventually(r, "compaction", func() error {
		r.must(r.client.ProduceSync(r.Context(), &kgo.Record{Topic: topic, Key: []byte("foreign"), Value: []byte("?")}).FirstErr())
		var keys []string
		for _, record := range r.cluster.Records(topic) {
			if key := string(record.Key); strings.HasPrefix(key, "parked/") {
				keys = append(keys, key)
			}
		}
		if !slices.Equal(keys, []string{"parked/2", "parked/2/1"}) {
			return fmt.Errorf("the topic holds %q", keys)
		}
		return nil
	})
	r.must(d.span(d.change(update, "a", bson.M{"text": "a2"}), d.change(update, "b", bson.M{"text": "b2"})))
	d.wantParked("2:b 4:b")
	r.wantValues("a2")
	r.wantPosted(r.sink(kafka.Config{}), `"rebuild"`)
}
