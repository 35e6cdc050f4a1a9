package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const customers = 7

// order is the shop's Nth order. Its customer's records must show it once, and in order.
type order struct {
	N int `bson:"_id"`
}

// shop is a database whose orders are numbered.
type shop struct {
	*rig
	db     *mongo.Database
	placed int
}

func (r *rig) shop() *shop { return &shop{rig: r, db: r.mongo.Database()} }

func byCustomer(topic string) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[order]) ([]kafka.Record, error) {
		return []kafka.Record{{Topic: topic, Key: []byte(strconv.Itoa(c.Document.N % customers)), Value: []byte(c.Key)}}, nil
	})
}

func (s *shop) place(ctx context.Context, n int) error {
	orders := make([]order, n)
	for i := range orders {
		orders[i].N = s.placed + i
	}
	s.placed += n
	_, err := s.db.Collection("orders").InsertMany(ctx, orders)
	return err
}

// keepPlacing places orders until stop is called.
func (s *shop) keepPlacing(n int) (stop func()) {
	var placer sync.WaitGroup
	var err error
	ctx, cancel := context.WithCancel(s.Context())
	placer.Go(func() {
		for pace := time.Tick(20 * time.Millisecond); err == nil && ctx.Err() == nil; <-pace {
			err = s.place(s.Context(), n)
		}
	})
	return func() {
		cancel()
		placer.Wait()
		s.must(err)
	}
}

// process is a call of pipeline.Run.
type process struct {
	stop  func() error
	ended chan struct{}
}

func (s *shop) start(stream string, sink *kafka.Sink, options ...pipeline.Option) process {
	ctx, cancel := context.WithCancel(s.Context())
	ended := make(chan struct{})
	var err error
	options = append([]pipeline.Option{pipeline.WithLease(2 * time.Second), pipeline.WithLogger(slog.New(slog.NewTextHandler(s.Output(), nil)))}, options...)
	go func() {
		defer close(ended)
		err = pipeline.Run(ctx, stream, mongodb.Watch(s.db, mongodb.StartNow()), sink, options...)
	}()
	s.Cleanup(func() { <-ended })
	return process{ended: ended, stop: func() error {
		cancel()
		<-ended
		return err
	}}
}

// awaitApplied waits until the stream is running and has applied at least n changes, and says how many.
func (s *shop) awaitApplied(stream string, n int) (applied int) {
	s.Helper()
	sink := s.sink(kafka.Config{})
	integration.Eventually(s, fmt.Sprintf("%d changes", n), func() error {
		status, err := pipeline.ReadStatus(s.Context(), stream, sink)
		applied = int(status.Applied)
		if err == nil && (status.State != pipeline.StateRunning || applied < n) {
			err = fmt.Errorf("%s with %d applied: %s", status.State, applied, status.Runbook)
		}
		return err
	})
	return applied
}

// wantEveryOrder checks each customer's records. If repeats are allowed, only the first copies count.
func (s *shop) wantEveryOrder(name string, repeats bool) {
	s.Helper()
	if applied := s.awaitApplied(name, s.placed); applied != s.placed {
		s.Fatalf("%d changes are counted, want %d", applied, s.placed)
	}
	seen, total := map[string]int{}, 0
	for _, record := range s.cluster.Records(name) {
		n, err := strconv.Atoi(string(record.Value))
		s.must(err)
		switch due := seen[string(record.Key)]; {
		case n/customers == due:
			seen[string(record.Key)]++
			total++
		case n/customers > due || !repeats:
			s.Fatalf("%s has order %d at offset %d, where the customer's number %d is due", name, n, record.Offset, due)
		}
	}
	if total != s.placed {
		s.Fatalf("%s has %d orders, want %d", name, total, s.placed)
	}
}

func (r *rig) await(what string, done <-chan struct{}) {
	r.Helper()
	select {
	case <-done:
	case <-time.After(time.Minute):
		r.Fatalf("gave up waiting for %s", what)
	}
}

func lostCommitReplies(r *rig) {
	s, link := r.shop(), r.cluster.Link()
	s.start(r.name, r.sink(kafka.Config{Brokers: link.Brokers()}, byCustomer(r.name)))
	applied := s.awaitApplied(r.name, 0)
	stop := s.keepPlacing(5)
	for range 3 {
		r.await("a commit", link.LoseCommitReply())
		applied = s.awaitApplied(r.name, applied+20)
	}
	stop()
	s.wantEveryOrder(r.name, false)
}

func stalledHolderIsReplaced(r *rig) {
	s, link := r.shop(), r.cluster.Link()
	deposed := make(chan struct{})
	notice := sync.OnceFunc(func() { close(deposed) })
	s.start(r.name, r.sink(kafka.Config{Brokers: link.Brokers()}, byCustomer(r.name)), pipeline.WithObserver(func(status pipeline.Status) {
		if status.Owner == "" {
			notice()
		}
	}))
	s.awaitApplied(r.name, 0)
	standby := s.start(r.name, r.sink(kafka.Config{}, byCustomer(r.name)))
	stop := s.keepPlacing(5)
	s.awaitApplied(r.name, 50)

	link.Stall()
	applied := s.awaitApplied(r.name, s.awaitApplied(r.name, 0)+200) // That is more than was in flight.
	link.Heal()
	r.await("the old holder to learn", deposed)
	applied = s.awaitApplied(r.name, applied+50)
	r.must(standby.stop())
	s.awaitApplied(r.name, applied+200) // The first holder has the lease again.
	stop()
	s.wantEveryOrder(r.name, false)
}

func brokerCrash(r *rig) {
	s, atLeastOnce, link := r.shop(), r.name+"AtLeastOnce", r.cluster.Link()
	s.start(r.name, r.sink(kafka.Config{}, byCustomer(r.name)))
	s.start(atLeastOnce, r.sink(kafka.Config{Brokers: link.Brokers(), AtLeastOnce: true}, byCustomer(atLeastOnce)))
	s.awaitApplied(r.name, 0)
	s.awaitApplied(atLeastOnce, 0)
	stop := s.keepPlacing(5)
	for range 3 {
		s.awaitApplied(atLeastOnce, s.awaitApplied(atLeastOnce, 0)+20)
		link.Cut()
		s.awaitApplied(r.name, s.awaitApplied(r.name, 0)+20)
		link.Heal()
	}
	r.cluster.Crash()
	r.cluster.Restart()
	s.awaitApplied(r.name, s.awaitApplied(r.name, 0)+50)
	stop()
	s.wantEveryOrder(r.name, false)
	s.wantEveryOrder(atLeastOnce, true)
}

func sourceTransactionIsWhole(r *rig) {
	s := r.shop()
	r.must(s.db.CreateCollection(r.Context(), "orders"))
	s.start(r.name, r.sink(kafka.Config{Partitions: 1, TopicConfig: map[string]string{"max.message.bytes": "4000"}}))
	s.awaitApplied(r.name, 0)
	r.must(s.db.Client().UseSession(r.Context(), func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			s.placed = 0
			err := s.place(ctx, 3000)
			_, deleteErr := s.db.Collection("orders").DeleteOne(ctx, bson.M{"_id": 0})
			return nil, errors.Join(err, deleteErr)
		})
		return err
	}))
	s.awaitApplied(r.name, 3001)
	records := r.cluster.Records(r.name)
	if len(records) != 3001 || records[0].Transaction < 0 || records[3000].Transaction != records[0].Transaction {
		r.Fatalf("%d records, the last in the transaction at %d", len(records), records[len(records)-1].Transaction)
	}
}
