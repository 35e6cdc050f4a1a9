package main

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const optionalLookupTimeout = 2 * time.Second

func (env *setup) hasSource() bool { return env.mongoClient != nil || env.kafkaSource != nil }

func (env *setup) connectSource() error {
	if k := env.file.Source.Kafka; k != nil {
		return env.connectKafkaSource(k)
	}
	client, err := connect.MongoDB(env.file.Source.MongoDB.URL.Reveal())
	if err != nil {
		return fmt.Errorf("mongodb.url: %w", err)
	}
	env.useMongoDB(client)
	return nil
}

func (env *setup) useMongoDB(client *mongo.Client) {
	env.mongoClient = client
	env.closers = append(env.closers, func(ctx context.Context) { _ = client.Disconnect(ctx) }) // the process is ending
}

// connectMongoDBIfQuick is for a command that also works without the source. Creating a client looks up the name in a
// mongodb+srv:// URL, which takes a long time while DNS is down.
func (env *setup) connectMongoDBIfQuick() {
	created := make(chan *mongo.Client, 1)
	go func() {
		client, _ := connect.MongoDB(env.file.Source.MongoDB.URL.Reveal()) // the commands that need it report the error
		created <- client
	}()
	select {
	case client := <-created:
		if client != nil {
			env.useMongoDB(client)
		}
	case <-time.After(optionalLookupTimeout):
	}
}

func (env *setup) connectKafkaSource(k *config.KafkaSource) (err error) {
	cluster := k.Config // a copy, so that the printable configuration never holds the plain password
	cluster.TLS, cluster.SASL, err = connect.Kafka(k.TLS, k.SASL)
	if err != nil {
		return err
	}
	cluster.SchemaRegistry, err = connect.SchemaRegistry(k.SchemaRegistry)
	if err != nil {
		return err
	}
	var options []kafka.Option
	if k.Earliest {
		options = append(options, kafka.StartEarliest())
	}
	env.kafkaSource = kafka.Read(cluster, options...)
	env.closers = append(env.closers, func(context.Context) { env.kafkaSource.Close() })
	return nil
}

// source returns the configured source. For MongoDB, the given options override the configuration.
func (env *setup) source(overrides ...mongodb.Option) pipeline.Source {
	if env.kafkaSource != nil {
		return env.kafkaSource
	}
	c := env.file.Source.MongoDB
	options := []mongodb.Option{mongodb.WithDocuments(c.Documents), mongodb.WithReader(c.Reader), mongodb.WithNudge(c.Nudge)}
	switch c.Start.Kind {
	case config.StartNow:
		options = append(options, mongodb.StartNow())
	case config.StartTime:
		options = append(options, mongodb.StartAt(c.Start.Time))
	case config.StartCopy:
		options = append(options, mongodb.StartCopy())
	}
	options = append(options, overrides...)
	if c.Database == "" {
		return mongodb.WatchCluster(env.mongoClient, options...)
	}
	return mongodb.Watch(env.mongoClient.Database(c.Database), options...)
}
