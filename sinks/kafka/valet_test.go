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

// valet drives a sink as the pipeline does, with events of its own making.
type valet struct {
	*rig
	config     kafka.Config
	projectors []kafka.Projector
	lease      pipeline.Lease
	step       int
}

func (r *rig) valet(config kafka.Config, projectors ...kafka.Projector) *valet {
	config.Partitions = 1
	v := &valet{rig: r, config: config, projectors: projectors, step: 1}
	v.restart(true)
	return v
}

// restart hands the lease to a new process.
func (v *valet) restart(park bool) {
	v.Helper()
	ctx, first := v.Context(), v.lease == nil
	if !first {
		v.must(v.lease.Release(ctx, nil))
	}
	bid := v.bid("a", time.Minute)
	bid.Park = park
	var err error
	v.lease, err = v.sink(v.config, v.projectors...).Acquire(ctx, bid)
	v.must(err)
	v.must(v.lease.Fence(ctx))
	if first {
		v.must(v.lease.Rewrite(ctx, nil, checkpoint.Ledger{laneAt(1)}, nil))
	}
}

// change returns a change to a document that has the fields, unless they are nil.
func (v *valet) change(op pipeline.Op, key string, fields bson.M) pipeline.Event {
	v.step++
	id, err := bson.Marshal(bson.M{"_id": key})
	v.must(err)
	e := pipeline.Event{
		Position: laneAt(v.step).Checkpoint.Position, Op: op, Match: "orders", Namespace: pipeline.Namespace{Database: v.name, Collection: "orders"},
		Key: key, ID: bson.Raw(id).Lookup("_id"), ClusterTime: checkpoint.NewTime(1767323045, uint32(v.step)), Time: time.UnixMilli(1767323045678).UTC(),
	}
	if fields != nil {
		e.Document, err = bson.Marshal(fields)
		v.must(err)
	}
	return e
}

func (v *valet) attempt(work func(pipeline.Attempt) error) error {
	attempt, _, err := v.lease.Begin(v.Context(), 0)
	v.must(err)
	defer attempt.Rollback(v.Context())
	if err := work(attempt); err != nil {
		return err
	}
	v.step++
	return attempt.Commit(v.Context(), laneAt(v.step))
}

func (v *valet) span(events ...pipeline.Event) error {
	return v.attempt(func(a pipeline.Attempt) error { return a.Project(v.Context(), events) })
}

func (v *valet) retry(entries ...pipeline.Parked) {
	v.Helper()
	v.must(v.attempt(func(a pipeline.Attempt) error { return a.(pipeline.Unparker).Retry(v.Context(), entries) }))
}

func (v *valet) drop(numbers ...int64) {
	v.Helper()
	v.must(v.attempt(func(a pipeline.Attempt) error { return a.(pipeline.Unparker).Drop(v.Context(), numbers) }))
}

// wantParked asks a fresh process for the entries, which it wants as NUMBER:KEY.
func (v *valet) wantParked(want string) (entries []pipeline.Parked) {
	v.Helper()
	var got []string
	s := v.sink(kafka.Config{})
	for after := int64(0); ; after = entries[len(entries)-1].Number {
		page, err := s.Parked(v.Context(), v.name, after)
		v.must(err)
		if len(page) == 0 {
			break
		}
		for _, entry := range page {
			entries, got = append(entries, entry), append(got, fmt.Sprintf("%d:%s", entry.Number, entry.Event.Key))
		}
	}
	if count := v.read(s).Parked; strings.Join(got, " ") != want || count != int64(len(got)) {
		v.Fatalf("%q are parked and counted as %d, want %q", got, count, want)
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

// limit sets max.message.bytes. A broker shows a setting before it heeds it, but not after it shows the next.
func (r *rig) limit(topic, bytes string) {
	r.Helper()
	for _, setting := range []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}, {Name: "index.interval.bytes", Value: &bytes}} {
		_, err := r.admin.AlterTopicConfigs(r.Context(), []kadm.AlterConfig{setting}, topic)
		r.must(err)
		integration.Eventually(r, setting.Name, func() error {
			configs, err := r.admin.DescribeTopicConfigs(r.Context(), topic)
			r.must(err)
			for _, config := range configs[0].Configs {
				if config.Key == setting.Name && config.MaybeValue() != bytes {
					return errors.New("it is " + config.MaybeValue())
				}
			}
			return nil
		})
	}
}

// note is a document that says what a picky projector is to do with it.
type note struct {
	Text    string
	Padding []byte
	Bad     bool
}

// picky publishes each note's text. It refuses bad ones for good, unless it is mended.
func picky(topic string, mended *bool) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[note]) ([]kafka.Record, error) {
		switch n := c.Document; {
		case n.Text == "outage":
			return nil, errors.New("a service is down")
		case n.Bad && !*mended:
			return nil, pipeline.Permanent(errors.New("no price for " + n.Text))
		default:
			return []kafka.Record{{Topic: topic, Key: []byte(c.Key), Value: append([]byte(n.Text), n.Padding...)}}, nil
		}
	})
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data) // never fails
	return data
}
