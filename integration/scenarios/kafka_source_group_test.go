package scenarios

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func isNotReadyWithoutItsGroup(e *env) {
	link := e.kafka.Link()
	e.config.Source = fmt.Sprintf("kafka: {brokers: %q, database: %s}", strings.Join(link.Brokers(), ","), e.db.Name())
	e.createTopic(e.ordersTopic(), 1)
	p := e.start()
	link.Cut()
	e.pages[p].await("the process to be out of its group", "/readyz", func(r httpReply) bool {
		return r.code == http.StatusServiceUnavailable && strings.Contains(r.body, e.config.Name+"/readmodel is recovering: source-")
	})
	e.wantText(e.pages[p].await("the status", "/status", func(httpReply) bool { return true }), "out of its consumer group")
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	link.Heal()
	e.pages[p].awaitReady()
	e.awaitTrue(`select count(*) = 1 from orders`)
	e.stop(p)
}

// A rebuild of everything begins at the partition of a, and one of b at that of b. So nothing but the order of their
// leases keeps them from each taking some of b's partitions.
func runsOverlappingRebuildsOneAfterTheOther(e *env) {
	const partitions = 4
	source, name := newKafkaSource(e.kafka.Brokers(), e.db.Name()), e.config.Name+"/counts"
	defer source.Close()
	for collection, n := range map[string]int32{"a": 1, "b": partitions} {
		e.sql(`create table ` + collection + ` (n int)`)
		e.createTopic(e.topic(collection), n)
		for i := range n {
			e.produce(e.topic(collection), i, strings.Replace(changeRecord("insert", int(i), 0), "orders", collection, 1))
		}
	}
	counter := func(table string) postgres.Projector {
		execute := func(ctx context.Context, tx postgres.Tx, statement string) error {
			_, err := tx.Exec(ctx, statement)
			return err
		}
		return postgres.Project(table, func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
			return execute(ctx, tx, `insert into `+table+` values (1)`)
		}, postgres.Named(table), postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error { return execute(ctx, tx, `delete from `+table) }))
	}
	newSink := func() *postgres.Sink { return postgres.New(e.pg.Pool(), counter("a"), counter("b")) }
	e.must(pipeline.Run(e.t.Context(), name, source, newSink(), pipeline.Once(), quiet))

	// The rebuild of b is held up between its first lease and its others, until the other rebuild has asked for one of b's.
	holdsFirst, otherHasAsked := make(chan struct{}), make(chan struct{})
	noteFirst, noteOther := sync.OnceFunc(func() { close(holdsFirst) }), sync.OnceFunc(func() { close(otherHasAsked) })
	ctx, cancel := context.WithTimeout(e.t.Context(), 2*time.Minute)
	defer cancel()
	await := func(event chan struct{}) {
		select {
		case <-event:
		case <-ctx.Done():
		}
	}
	ofB := watchedBids{newSink(), func(stream string, acquire func()) {
		if !strings.HasSuffix(stream, ".b-0") {
			noteFirst()
			await(otherHasAsked)
		}
		acquire()
	}}
	var asked int
	var mu sync.Mutex
	ofAll := watchedBids{newSink(), func(stream string, acquire func()) {
		await(holdsFirst)
		acquire()
		mu.Lock()
		defer mu.Unlock()
		if strings.HasSuffix(stream, ".b-0") {
			asked++
		}
		if asked > 1 { // By its second try, it has had time to take any of b's other leases.
			noteOther()
		}
	}}
	var rebuilds errgroup.Group
	for sink, targets := range map[*watchedBids][]string{&ofB: {"b"}, &ofAll: nil} {
		rebuilds.Go(func() error {
			_, err := pipeline.Rebuild(ctx, name, source, sink, targets, quiet)
			return err
		})
	}
	e.must(rebuilds.Wait())
	wantValue(e, `select (select count(*) from a) || ' ' || (select count(*) from b)`, fmt.Sprint(1, partitions))
}

// watchedBids is a sink that lets a test act around each request for a lease.
type watchedBids struct {
	*postgres.Sink
	around func(stream string, acquire func())
}

func (s *watchedBids) Acquire(ctx context.Context, bid pipeline.Bid) (lease pipeline.Lease, err error) {
	s.around(bid.Stream, func() { lease, err = s.Sink.Acquire(ctx, bid) })
	return lease, err
}
