package publisher

import (
	"cmp"
	"context"
	"fmt"

	"github.com/segmentio/kafka-go/compress"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// dryRun encodes events and checks their records as an attempt does, and publishes nothing.
type dryRun struct {
	// checker has only what validateRecord needs.
	checker *Publisher
	cluster *ledger.Cluster
	topics  map[string]*kafkawire.Topic
	missing []string
}

// PlanRecords counts the records that the bridges would publish for the events, and names the topics that would be created.
func PlanRecords(ctx context.Context, cluster *ledger.Cluster, projectors []Projector, codec compress.Compression, events []pipeline.Event) (plan pipeline.WalkPlan, err error) {
	encoders := make([]*format.Encoder, len(projectors))
	for i, p := range projectors {
		if p.Bridge {
			encoders[i], err = format.New(p.Format)
			if err != nil {
				return plan, err
			}
		}
	}
	d := &dryRun{checker: &Publisher{buffer: kafkawire.NewBuffer(codec)}, cluster: cluster, topics: map[string]*kafkawire.Topic{}}
	effect := &plan.Effect
	effect.Output = map[string]int64{}
	for i := range events {
		topics, err := d.encode(ctx, projectors, encoders, &events[i])
		switch {
		case decoding.AsBadEvent(err) != nil:
			effect.Rejected++
			plan.Rejection = cmp.Or(plan.Rejection, err)
		case err != nil:
			return plan, err
		case len(topics) == 0:
			effect.Omitted++
		default:
			effect.Added++
			for _, topic := range topics {
				effect.Output[topic]++
			}
		}
	}
	if len(d.missing) > 0 {
		plan.Notes = []string{fmt.Sprintf("These topics are created: %s.", namelist.Join(d.missing))}
	}
	return plan, nil
}

// encode returns the topic of each of the event's records. encoders has an entry for each projector that is a bridge.
func (d *dryRun) encode(ctx context.Context, projectors []Projector, encoders []*format.Encoder, e *pipeline.Event) (topics []string, err error) {
	for i, p := range projectors {
		if !p.Bridge || !p.Selects(e.Namespace, e.Match) {
			continue
		}
		err := encoders[i].Encode(e, func(r format.Record) error {
			topics = append(topics, r.Topic)
			return d.check(ctx, e, r)
		})
		if err != nil {
			return nil, err
		}
	}
	return topics, nil
}

func (d *dryRun) check(ctx context.Context, e *pipeline.Event, r format.Record) error {
	topic, err := d.topic(ctx, r.Topic)
	if err != nil || r.KeyShape != 0 || r.ValueShape != 0 { // the size of Avro depends on the registry's schema
		return err
	}
	return d.checker.validateRecord(e, topic, &kafkawire.Record{Key: r.Key, Value: r.Value, Headers: r.Headers})
}

// topic returns the settings that a topic has, or would be created with.
func (d *dryRun) topic(ctx context.Context, name string) (*kafkawire.Topic, error) {
	if topic := d.topics[name]; topic != nil {
		return topic, nil
	}
	exists, err := d.cluster.Client.Exists(ctx, name)
	if err != nil {
		return nil, err
	}
	if exists {
		d.topics[name], err = d.cluster.Client.Describe(ctx, name)
	} else {
		d.missing = append(d.missing, name)
		d.topics[name], err = d.cluster.Client.Expect(d.cluster.TopicSpec(name))
	}
	return d.topics[name], err
}
