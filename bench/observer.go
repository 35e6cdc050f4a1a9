package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// observer hears from a server what has become visible there. No observer polls, which would take
// the cores from the work that is being timed.
type observer struct {
	// next waits for more, and returns its keys.
	next  func(context.Context) ([]string, error)
	close func()
}

// arrivals returns when each of count orders, from first on, became visible. Each must do so once.
func (o observer) arrivals(ctx context.Context, first, count int) ([]time.Time, error) {
	awaited := make(map[string]int, count)
	for i := range count {
		awaited[rig.OrderID(first+i).Hex()] = i
	}
	times := make([]time.Time, count)
	for len(awaited) > 0 {
		ids, err := o.next(ctx)
		if err != nil {
			return nil, fmt.Errorf("%d of %d orders did not arrive: %w", len(awaited), count, err)
		}
		now := time.Now()
		for _, id := range ids {
			i, ok := awaited[id]
			if !ok {
				return nil, fmt.Errorf("the order %s arrived twice, or was never written", id)
			}
			times[i] = now
			delete(awaited, id)
		}
	}
	return times, nil
}

// during gives visit each key that arrives within d.
func (o observer) during(ctx context.Context, d time.Duration, visit func(key string)) error {
	window, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for {
		keys, err := o.next(window)
		for _, key := range keys {
			visit(key)
		}
		if window.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// observeOrders is a bare change stream.
func (r *round) observeOrders(ctx context.Context) (observer, error) {
	stream, err := r.orders.Watch(ctx, mongo.Pipeline{})
	if err != nil {
		return observer{}, fmt.Errorf("watch the orders: %w", err)
	}
	return observer{
		next: func(ctx context.Context) ([]string, error) {
			if !stream.Next(ctx) {
				return nil, errors.Join(errors.New("the change stream ended"), stream.Err())
			}
			id, _ := stream.Current.Lookup("documentKey", "_id").ObjectIDOK() // a zero id is never awaited
			return []string{id.Hex()}, nil
		},
		close: func() { _ = stream.Close(ctx) }, // it has only been read
	}, nil
}

func (r *round) observeMirror(ctx context.Context) (observer, error) {
	return r.observeTables(ctx, "new.id", mirrorTable)
}

// observeTables has a trigger announce key, an SQL expression, for each row that is written. Postgres delivers
// a notification only once its transaction is durable and visible, whereas a commit's timestamp is taken
// before the flush. The trigger's cost falls on the writer.
func (r *round) observeTables(ctx context.Context, key string, tables ...string) (observer, error) {
	sql := "create function " + announcer + "() returns trigger language plpgsql as $$ begin perform pg_notify('bench', " + key + "); return null; end $$;"
	for _, table := range tables {
		sql += "create trigger announce after insert or update or delete on " + table + " for each row execute function " + announcer + "();"
	}
	conn, err := pgx.ConnectConfig(ctx, r.Postgres.Config().ConnConfig)
	if err != nil {
		return observer{}, fmt.Errorf("connect an observer: %w", err)
	}
	if _, err := conn.Exec(ctx, sql+"listen bench"); err != nil {
		return observer{}, errors.Join(fmt.Errorf("listen to the tables: %w", err), conn.Close(ctx))
	}
	return observer{
		next: func(ctx context.Context) ([]string, error) {
			notification, err := conn.WaitForNotification(ctx)
			if err != nil {
				return nil, err
			}
			return []string{notification.Payload}, nil
		},
		close: func() { _ = conn.Close(ctx) }, // it has only listened
	}, nil
}

func (r *round) observeRecords(context.Context) (observer, error) { return r.observeTopic(r.topic()) }

// observeTopic is a read_committed consumer, from the topic's start, whose fetches wait at the broker.
func (r *round) observeTopic(topic string) (observer, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Brokers()...), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMinAge(rig.NewTopicWait))
	if err != nil {
		return observer{}, err
	}
	return observer{
		next: func(ctx context.Context) (keys []string, err error) {
			fetches := client.PollFetches(ctx)
			for record := range fetches.RecordsAll() {
				keys = append(keys, string(record.Key))
			}
			return keys, fetches.Err()
		},
		close: client.Close,
	}, nil
}
