package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// inspector drives a sink and keeps its targets' descriptions, as the pipeline does.
type inspector struct {
	*sinkDriver
	holder *kafka.Sink
	stored map[string]string
}

func (r *rig) newInspector(projectors ...kafka.Projector) *inspector {
	s := &inspector{sinkDriver: &sinkDriver{rig: r, step: 1}, stored: map[string]string{}}
	s.takeOver(projectors...)
	return s
}

func (s *inspector) takeOver(projectors ...kafka.Projector) {
	if s.lease != nil {
		s.must(s.lease.Release(s.Context(), nil))
		s.holder.Close()
	}
	s.holder = s.sink(kafka.Config{Partitions: 1}, projectors...)
	s.lease = s.hold(s.holder, "a", time.Minute)
}

func (d *sinkDriver) changeIn(collection string, op pipeline.Op) pipeline.Event {
	e := d.change(op, "k", bson.M{"n": 1})
	e.Match, e.Namespace.Collection = collection, collection
	return e
}

func (s *inspector) publishTo(collections ...string) {
	s.Helper()
	for _, collection := range collections {
		s.must(s.span(s.changeIn(collection, insert)))
	}
}

// wantDamage expects "TARGET: DAMAGE" for each damaged target, and stores the new descriptions.
func (s *inspector) wantDamage(want ...string) {
	s.Helper()
	s.must(s.lease.Fence(s.Context())) // Fence waits for the last commit's marker.
	found, err := s.holder.Inspect(s.Context(), s.name, s.stored)
	s.must(err)
	var got []string
	for _, target := range slices.Sorted(maps.Keys(found)) {
		d := found[target]
		if d.Damage != "" {
			got = append(got, target+": "+strings.ReplaceAll(d.Damage, s.name, "shop"))
		} else if was, known := s.stored[target]; known && was != d.Description {
			s.Fatalf("with no damage, the description of %s went from %q to %q", target, was, d.Description)
		}
		if len(d.Description) > 16 {
			s.Fatalf("the description of %s is long: %q", target, d.Description)
		}
		s.stored[target] = d.Description
	}
	if !slices.Equal(got, want) {
		s.Fatalf("the damage is %q, want %q", got, want)
	}
}

func (r *rig) deleteTopicsAndWait(topics ...string) {
	r.Helper()
	deleted, err := r.admin.DeleteTopics(r.Context(), topics...)
	r.must(errors.Join(err, deleted.Error()))
	integration.Eventually(r, "the topics to be gone", func() error {
		r.client.PurgeTopicsFromClient(topics...)
		configs, err := r.admin.DescribeTopicConfigs(r.Context(), topics...)
		for _, config := range configs {
			if config.Err == nil {
				return fmt.Errorf("%s exists", config.Name)
			}
		}
		return err
	})
}

func lostTopicsAreReportedOnce(r *rig) {
	bridge := kafka.Bridge(kafka.BridgeConfig{Collections: []string{"orders"}, Patterns: []*regexp.Regexp{regexp.MustCompile("^log")}})
	s := r.newInspector(bridge)
	s.wantDamage()
	s.publishTo("orders", "log0", "log1", "log2", "log3", "log4", "log5", "log6")
	s.wantDamage()

	var all kadm.Offsets
	all.AddOffset(r.name+".orders", 0, -1, -1)
	trimmed, err := r.admin.DeleteRecords(r.Context(), all) // as retention does
	r.must(errors.Join(err, trimmed.Error()))
	s.wantDamage()

	// The stream creates the topic again before Inspect runs.
	r.deleteTopicsAndWait(r.name + ".orders")
	r.must(s.lease.Fence(r.Context()))
	s.publishTo("orders")
	s.wantDamage("orders: the topic shop.orders was deleted")
	s.takeOver(bridge)
	s.wantDamage()
	s.publishTo("orders")
	s.wantDamage()

	// An operator creates the topic again.
	r.deleteTopicsAndWait(r.name+".orders", r.name+".log0")
	r.createTopic(r.name+".orders", 1)
	s.takeOver(bridge)
	s.wantDamage("*: the topic shop.log0 was deleted", "orders: the topic shop.orders was deleted")
	s.wantDamage()
	s.publishTo("orders")

	r.deleteTopicsAndWait(r.name+".log1", r.name+".log2", r.name+".log3", r.name+".log4", r.name+".log5", r.name+".log6")
	s.wantDamage("*: the topics shop.log1, shop.log2, shop.log3, shop.log4, shop.log5, shop.log6 were deleted")

	// A loss is still found under another spelling of the collection, which is another target.
	r.deleteTopicsAndWait(r.name + ".orders")
	s.takeOver(kafka.Bridge(kafka.BridgeConfig{Collections: []string{r.name + ".orders"}}))
	s.wantDamage(r.name + ".orders: the topic shop.orders was deleted")
}

func onlyUsedTopicsAreWatched(r *rig) {
	ctx, config := r.Context(), kafka.BridgeConfig{}
	own := kafka.Project("outbox", func(context.Context, pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
		return []kafka.Record{{Topic: r.name + "-sent"}}, nil
	}, kafka.NoCopy())
	s := r.newInspector(kafka.Bridge(config), own)
	s.publishTo("dropped", "back", "excluded", "moved", "outbox")
	r.must(s.span(s.changeIn("dropped", pipeline.OpDrop)))
	r.must(s.span(s.changeIn("back", pipeline.OpDrop)))
	s.publishTo("back")

	attempt, _, err := s.lease.Begin(ctx, 0)
	r.must(err)
	r.must(attempt.Project(ctx, []pipeline.Event{s.changeIn("aborted", insert), s.changeIn("retried", insert)}))
	attempt.Rollback(ctx)
	s.publishTo("retried")

	config.ExcludeCollections = []string{"excluded"}
	s.takeOver(kafka.Bridge(config), own)
	r.deleteTopicsAndWait(r.name+".dropped", r.name+".back", r.name+".excluded", r.name+".aborted", r.name+".retried", r.name+"-sent")
	s.wantDamage("*: the topics shop.back, shop.retried were deleted", "changes(outbox): the topic shop-sent was deleted")

	config.TopicPrefix = "elsewhere"
	s.takeOver(kafka.Bridge(config))
	r.deleteTopicsAndWait(r.name + ".moved")
	s.wantDamage()
}

// No copy can make a NoCopy projector's records again, so their loss is a gap.
func lostTopicOfChangesIsAGap(r *rig) {
	s := r.shop()
	outbox := kafka.Project("orders", func(context.Context, pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
		return []kafka.Record{{Topic: r.name}}, nil
	}, kafka.NoCopy())
	sink := r.sink(kafka.Config{Partitions: 1}, outbox)
	once := func() error {
		return pipeline.Run(r.Context(), r.name, mongodb.Watch(s.db), sink, pipeline.Once(), pipeline.WithLogger(slog.New(slog.DiscardHandler)))
	}
	r.must(once())
	r.must(s.place(r.Context(), 2))
	r.must(once())
	r.deleteTopicsAndWait(r.name)
	r.must(errors.Join(once(), once()))
	if gaps := r.read(sink).Gaps; len(gaps) != 1 || !strings.Contains(gaps[0].Effect, "the topic "+r.name+" was deleted") {
		r.Fatalf("the gaps are %+v, want one that names the topic", gaps)
	}
}

// An earlier release stored each topic's owner, and not its id.
func topicWithOnlyAnOwnerIsWatched(r *rig) {
	s := r.newInspector(kafka.Bridge(kafka.BridgeConfig{}))
	for _, collection := range []string{"orders", "gone"} {
		value := fmt.Sprintf(`{"format":1,"stream":%q,"epoch":1,"topic":"%[1]s.%s","prefix":"","database":%[1]q,"collection":%[2]q}`, r.name, collection)
		owner := &kgo.Record{Topic: r.checkpointTopic(), Key: []byte("topic/" + r.name + "_" + collection), Value: []byte(value)}
		r.must(r.client.ProduceSync(r.Context(), owner).FirstErr())
	}
	r.createTopic(r.name+".orders", 1)
	r.must(r.client.ProduceSync(r.Context(), &kgo.Record{Topic: r.name + ".orders"}).FirstErr())
	s.wantDamage()
	r.must(s.span())
	r.deleteTopicsAndWait(r.name + ".orders")
	s.wantDamage("*: the topic shop.orders was deleted")
}
