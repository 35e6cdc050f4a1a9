package main

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// clients holds the clients that streams with equal settings share. The zero value is ready for use.
type clients struct {
	mongoDB  clientCache[config.Digest, *mongo.Client]
	postgres clientCache[poolKey, *pgxpool.Pool]
	kafka    clientCache[config.Digest, *kafka.Client]
}

// poolKey identifies a Postgres pool. A pool's size is fixed, and depends on the lanes of its sinks.
type poolKey struct {
	settings config.Digest
	lanes    int
}

// mongoDBClient returns the client for a file's source, and the function that releases it.
func (c *clients) mongoDBClient(file *config.File) (*mongo.Client, func(context.Context), error) {
	return c.mongoDB.get(file.Sinks[0].Digests.SourceClient,
		func() (*mongo.Client, error) { return connect.MongoDB(file.Source.MongoDB.URL.Reveal()) },
		func(ctx context.Context, client *mongo.Client) { _ = client.Disconnect(ctx) }) // nothing uses it any more
}

// postgresPool returns the pool for a sink, and the function that releases it. The sinks of a single file have a pool each.
func (c *clients) postgresPool(ctx context.Context, s *stream) (*pgxpool.Pool, func(context.Context), error) {
	url, lanes := s.config.Postgres.URL.Reveal(), s.config.Lanes
	closePool := func(_ context.Context, pool *pgxpool.Pool) { pool.Close() }
	if !s.file.inDirectory {
		pool, err := connect.Postgres(ctx, url, lanes)
		return pool, func(ctx context.Context) { closePool(ctx, pool) }, err
	}
	lanes = connect.SharedLanes(url, lanes)
	return c.postgres.get(poolKey{s.config.Digests.SinkClient, lanes},
		func() (*pgxpool.Pool, error) { return connect.SharedPostgres(ctx, url, lanes) }, closePool)
}

// kafkaClient returns the client for a sink, and the function that releases it.
func (c *clients) kafkaClient(s *stream, cluster kafka.Config) (*kafka.Client, func(context.Context)) {
	client, release, _ := c.kafka.get(s.config.Digests.SinkClient, // creating it cannot fail
		func() (*kafka.Client, error) { return kafka.NewClient(cluster), nil },
		func(_ context.Context, client *kafka.Client) { client.Close() })
	return client, release
}

// clientCache keeps one client for each key, for as long as it has a user. It is safe for concurrent use.
type clientCache[Key comparable, Client any] struct {
	mu      sync.Mutex
	entries map[Key]*cachedClient[Client]
}

type cachedClient[Client any] struct {
	create func() (Client, error) // it runs once
	users  int
}

// get returns the key's client, and the function to call once when the caller is done with it. A slow create, such as one
// that waits for DNS, holds up only the callers with the same key.
func (c *clientCache[Key, Client]) get(key Key, create func() (Client, error), closeClient func(context.Context, Client)) (Client, func(context.Context), error) {
	entry := c.join(key, create)
	client, err := entry.create()
	if err != nil {
		c.leave(key, entry)
		return client, nil, err
	}
	return client, func(ctx context.Context) {
		if wasLast := c.leave(key, entry); wasLast {
			closeClient(ctx, client)
		}
	}, nil
}

func (c *clientCache[Key, Client]) join(key Key, create func() (Client, error)) *cachedClient[Client] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[Key]*cachedClient[Client]{}
	}
	if c.entries[key] == nil {
		c.entries[key] = &cachedClient[Client]{create: sync.OnceValues(create)}
	}
	c.entries[key].users++
	return c.entries[key]
}

func (c *clientCache[Key, Client]) leave(key Key, entry *cachedClient[Client]) (wasLast bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry.users--
	if entry.users == 0 {
		delete(c.entries, key)
	}
	return entry.users == 0
}
