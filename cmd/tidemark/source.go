package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const optionalLookupTimeout = 2 * time.Second

// pipelineFile is one configuration file, with the client of its source.
type pipelineFile struct {
	config      *config.File
	path        string
	inDirectory bool
	clients     *clients // those of the whole process
	// At most one of these is set. Both are nil if the command does not need the source.
	mongoClient *mongo.Client
	kafkaSource *kafka.Source
}

func (a *app) newPipelineFile(set *config.Set, file *config.File) *pipelineFile {
	return &pipelineFile{config: file, path: file.Path, inDirectory: set.Directory, clients: &a.clients}
}

// hasSource reports whether the source has a client. It is false if f is nil.
func (f *pipelineFile) hasSource() bool {
	return f != nil && (f.mongoClient != nil || f.kafkaSource != nil)
}

func (env *setup) connectSource(f *pipelineFile) error {
	if k := f.config.Source.Kafka; k != nil {
		return env.connectKafkaSource(f, k)
	}
	client, release, err := f.clients.mongoDBClient(f.config)
	if err != nil {
		return fmt.Errorf("mongodb.url: %w", err)
	}
	f.mongoClient, env.closers = client, append(env.closers, release)
	return nil
}

func (env *setup) closeMongoDB(client *mongo.Client) {
	env.closers = append(env.closers, func(ctx context.Context) { _ = client.Disconnect(ctx) }) // the process is ending
}

// connectMongoDBIfQuick is for a command that also works without the source. Creating a client looks up the name in a
// mongodb+srv:// URL, which takes a long time while DNS is down.
func (env *setup) connectMongoDBIfQuick() {
	type created struct {
		file    *pipelineFile
		client  *mongo.Client
		release func(context.Context)
	}
	files := slices.DeleteFunc(slices.Clone(env.files), (*pipelineFile).hasSource)
	results := make(chan created, len(files))
	for _, f := range files {
		go func() {
			client, release, _ := f.clients.mongoDBClient(f.config) // the commands that need it report the error
			results <- created{f, client, release}
		}()
	}
	timeout := time.After(optionalLookupTimeout)
	for range files {
		select {
		case result := <-results:
			if result.client != nil {
				result.file.mongoClient = result.client
				env.closers = append(env.closers, result.release)
			}
		case <-timeout:
			return
		}
	}
}

func (env *setup) connectKafkaSource(f *pipelineFile, k *config.KafkaSource) (err error) {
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
	f.kafkaSource = kafka.Read(cluster, options...)
	env.closers = append(env.closers, func(context.Context) { f.kafkaSource.Close() })
	return nil
}

// source returns the configured source. For MongoDB, the given options override the configuration.
func (f *pipelineFile) source(overrides ...mongodb.Option) pipeline.Source {
	if f.kafkaSource != nil {
		return f.kafkaSource
	}
	c := f.config.Source.MongoDB
	options := []mongodb.Option{mongodb.WithDocuments(c.Documents), mongodb.WithReader(c.Reader), mongodb.WithNudge(c.Nudge), mongodb.WithCursors(c.Cursors)}
	if c.CopyFromSecondary {
		options = append(options, mongodb.CopyFromSecondary(connect.SecondaryFilter(c.URL.Reveal())...))
	}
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
		return mongodb.WatchCluster(f.mongoClient, options...)
	}
	return mongodb.Watch(f.mongoClient.Database(c.Database), options...)
}
