package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// topicPartitions is as many as tidemark gives a topic.
const topicPartitions = 6

// sink is what a case needs of Postgres or of Kafka, to do the same work with both.
type sink struct {
	name string
	// configure makes later commands work on a stream of the collections into this sink.
	configure func(r *round, collections []string) error
	// observe reports each order that becomes visible.
	observe func(*round, context.Context) (observer, error)
	// check compares the table or the topic with the orders.
	check func(*round, context.Context) error
	// connect opens a bare client.
	connect func(*round, context.Context) (committer, error)
}

var (
	toPostgres = sink{
		name: "postgres", configure: (*round).configureMirrors,
		observe: (*round).observeMirror, check: (*round).checkMirror, connect: (*round).connectToPostgres,
	}
	toKafka = sink{
		name: "kafka", configure: (*round).configureTopics,
		observe: (*round).observeRecords, check: (*round).checkTopic, connect: (*round).connectToKafka,
	}
	sinks = [...]sink{toPostgres, toKafka}

	onlyOrders = []string{mirrorTable}
)

func (r *round) configureMirrors(collections []string) error {
	tables := strings.Join(collections, ": {}\n        ")
	return r.configure("now", strings.Replace(mirrorSink, mirrorTable, tables, 1))
}

func (r *round) configureTopics(collections []string) error {
	return r.Configure(fmt.Sprintf(strings.Replace(bridgeConfiguration, mirrorTable, strings.Join(collections, ", "), 1), r.name))
}

func (r *round) checkMirror(ctx context.Context) error { return r.check(ctx, r.orders.Name()) }

func (r *round) startKafka(ctx context.Context) error {
	return r.StartKafka(ctx, servers.KafkaOptions{FullSpeed: true})
}

func (r *round) topic() string { return "cdc." + r.name + "." + r.orders.Name() }

// begin stores the start of a new stream. Its tables or topics are made now, which a stream does once in its life.
func (r *round) begin(ctx context.Context, s sink, collections []string, partitions int32) error {
	if s.name == toKafka.name {
		topics := make([]string, len(collections))
		for i, name := range collections {
			topics[i] = r.of(name).topic()
		}
		if err := r.CreateTopics(ctx, partitions, topics...); err != nil {
			return err
		}
	}
	if err := s.configure(r, collections); err != nil {
		return err
	}
	_, err := r.Tidemark(ctx, "run", "--once")
	return err
}
