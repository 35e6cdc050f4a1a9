package kafka_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// sinkDriver drives a sink as the pipeline does, with events that the test makes up.
type sinkDriver struct {
	*rig
	config     kafka.Config
	projectors []kafka.Projector
	lease      pipeline.Lease
	step       int
}

func (r *rig) newDriver(config kafka.Config, projectors ...kafka.Projector) *sinkDriver {
	config.Partitions = 1
	d := &sinkDriver{rig: r, config: config, projectors: projectors, step: 1}
	d.restart(true)
	return d
}

// restart hands the lease to a new process.
func (d *sinkDriver) restart(park bool) {
	d.Helper()
	ctx, first := d.Context(), d.lease == nil
	if !first {
		d.must(d.lease.Release(ctx, nil))
	}
	bid := d.bid("a", time.Minute)
	bid.Park = park
	var err error
	d.lease, err = d.sink(d.config, d.projectors...).Acquire(ctx, bid)
	d.must(err)
	d.must(d.lease.Fence(ctx))
	if first {
		d.must(d.lease.Rewrite(ctx, nil, checkpoint.Ledger{laneAt(1)}, nil))
	}
}

// change returns a change whose document has the fields. With nil it has no document.
func (d *sinkDriver) change(op pipeline.Op, key string, fields bson.M) pipeline.Event {
	d.step++
	id, err := bson.Marshal(bson.M{"_id": key})
	d.must(err)
	e := pipeline.Event{
		Position: laneAt(d.step).Checkpoint.Position, Op: op, Match: "orders", Namespace: pipeline.Namespace{Database: d.name, Collection: "orders"},
		Key: key, ID: bson.Raw(id).Lookup("_id"), ClusterTime: checkpoint.NewTime(1767323045, uint32(d.step)), Time: time.UnixMilli(1767323045678).UTC(),
	}
	if fields != nil {
		e.Document, err = bson.Marshal(fields)
		d.must(err)
	}
	return e
}

func (d *sinkDriver) attempt(work func(pipeline.Attempt) error) error {
	attempt, _, err := d.lease.Begin(d.Context(), 0)
	d.must(err)
	defer attempt.Rollback(d.Context())
	if err := work(attempt); err != nil {
		return err
	}
	d.step++
	return attempt.Commit(d.Context(), laneAt(d.step))
}

func (d *sinkDriver) span(events ...pipeline.Event) error {
	return d.attempt(func(a pipeline.Attempt) error { return a.Project(d.Context(), events) })
}

func (d *sinkDriver) retry(entries ...pipeline.Parked) {
	d.Helper()
	d.must(d.attempt(func(a pipeline.Attempt) error { return a.(pipeline.Unparker).Retry(d.Context(), entries) }))
}

func (d *sinkDriver) drop(numbers ...int64) {
	d.Helper()
	d.must(d.attempt(func(a pipeline.Attempt) error { return a.(pipeline.Unparker).Drop(d.Context(), numbers) }))
}

// wantParked lists the parked events through a new sink, and compares them with a list of NUMBER:KEY.
func (d *sinkDriver) wantParked(want string) (entries []pipeline.Parked) {
	d.Helper()
	var got []string
	s := d.sink(kafka.Config{})
	for after := int64(0); ; after = entries[len(entries)-1].Number {
		page, err := s.Parked(d.Context(), d.name, after)
		d.must(err)
		if len(page) == 0 {
			break
		}
		for _, entry := range page {
			entries, got = append(entries, entry), append(got, fmt.Sprintf("%d:%s", entry.Number, entry.Event.Key))
		}
	}
	if count := d.read(s).Parked; strings.Join(got, " ") != want || count != int64(len(got)) {
		d.Fatalf("%q are parked and counted as %d, want %q", got, count, want)
	}
	return entries
}

func (r *rig) wantValues(want string) {
	r.Helper()
	var values []string
	for _, record := range r.cluster.Records(r.name) {
		values = append(values, fmt.Sprintf("%.10s", record.Value))
	}
	if got := strings.Join(values, " "); got != want {
		r.Fatalf("the topic holds %q, want %q", got, want)
	}
}

func (r *rig) setLimit(topic, bytes string) {
	r.Helper()
	r.configure(topic, "max.message.bytes", bytes)
}

// configure changes a topic's setting. A broker reports a new setting before it enforces it. So configure changes a
// second setting too: once the broker reports that one, it enforces the first.
func (r *rig) configure(topic, name, value string) {
	r.Helper()
	unique := fmt.Sprint(time.Now().UnixMilli())
	for _, setting := range []kadm.AlterConfig{{Name: name, Value: &value}, {Name: "flush.messages", Value: &unique}} {
		_, err := r.admin.AlterTopicConfigs(r.Context(), []kadm.AlterConfig{setting}, topic)
		r.must(err)
		integration.Eventually(r, setting.Name, func() error {
			configs, err := r.admin.DescribeTopicConfigs(r.Context(), topic)
			r.must(err)
			for _, config := range configs[0].Configs {
				if config.Key == setting.Name && config.MaybeValue() != *setting.Value {
					return errors.New("it is " + config.MaybeValue())
				}
			}
			return nil
		})
	}
}

// note is a document that tells noteProjector what to do with it.
type note struct {
	Text    string
	Padding []byte
	Bad     bool
}

// noteProjector publishes each note's text. It returns a permanent error for a bad note, until fixed is set.
func noteProjector(topic string, fixed *bool) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[note]) ([]kafka.Record, error) {
		switch n := c.Document; {
		case n.Text == "outage":
			return nil, errors.New("a service is down")
		case n.Bad && !*fixed:
			return nil, pipeline.Permanent(errors.New("no price for " + n.Text))
		default:
			return []kafka.Record{{Topic: topic, Key: []byte(c.Key), Value: append([]byte(n.Text), n.Padding...)}}, nil
		}
	})
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data) // It never fails.
	return data
}
