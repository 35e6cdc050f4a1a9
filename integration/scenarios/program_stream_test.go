package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestCommandsReachAProgramsStream(t *testing.T) {
	e, _ := newEnv(t)
	unknown := " --stream unknown --postgres " + fmt.Sprintf("%q", e.config.PostgresURL) + "`"
	e.wantText(e.runAdvised("`tidemark status"+unknown, "status"), "new", "no checkpoint under that name")
	e.wantText(e.runAdvised("`tidemark dlq drop"+unknown, "dlq drop"), "0 parked")
	wantValue(e, `select count(*) from pg_namespace where nspname = 'tidemark'`, 0)

	e.operateProgram(func(accept func(key string) error) pipeline.Sink {
		return e.sink(postgres.Project("orders", func(_ context.Context, _ postgres.Tx, c pipeline.Change[bson.Raw]) error { return accept(c.Key) }))
	}, pipeline.WithLanes(3))
	wantValue(e, `select count(*) from pg_tables where schemaname = 'public'`, 0)

	e.must(e.orders.Drop(t.Context()))
	e.operateProgram(func(accept func(key string) error) pipeline.Sink {
		return atleastonce.New(func(_ context.Context, changes []atleastonce.Change[bson.Raw]) (err error) {
			for _, c := range changes {
				err = errors.Join(err, accept(c.Key))
			}
			return err
		}, atleastonce.MongoLedger(e.db), atleastonce.Config{Collections: []string{"orders"}})
	})
}

func commandsReachAProgramsKafkaStream(e *env) {
	e.operateProgram(func(accept func(key string) error) pipeline.Sink {
		config := kafka.Config{Brokers: e.kafka.Brokers(), CheckpointTopic: e.topic("ledger"), TransactionalID: e.topic("producer")}
		sink := kafka.New(config, kafka.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
			return nil, accept(c.Key)
		}))
		e.t.Cleanup(sink.Close)
		return sink
	})
}

// operateProgram runs a stream in the library whose sink rejects the even _ids, and gets it past them with nothing
// but the commands that it prints.
func (e *env) operateProgram(newSink func(accept func(key string) error) pipeline.Sink, options ...pipeline.Option) {
	var mu sync.Mutex
	var accepted []string
	sink := newSink(func(key string) error {
		if strings.ContainsAny(key, "02468") {
			return pipeline.Permanent(errors.New("it is even"))
		}
		mu.Lock()
		defer mu.Unlock()
		accepted = append(accepted, key)
		return nil
	})
	runOnce := func() *libraryRun { return e.runLibrary(e.watch(), sink, append(options, pipeline.Once())...) }
	e.must(runOnce().wait())
	e.insertRange(e.orders, 1, 4)
	halt := runOnce().wantHalt(recovery.BadEvent)
	if parsed, err := url.Parse(e.config.PostgresURL); err == nil {
		if password, has := parsed.User.Password(); has && strings.Contains(halt, password) {
			e.t.Errorf("the halt shows the password: %s", halt)
		}
	}
	flags := regexp.MustCompile("`tidemark checkpoint skip( --stream [^`]*)`").FindStringSubmatch(halt)
	if flags == nil {
		e.t.Fatalf("the halt advises no skip: %s", halt)
	}
	run := func(command string) string { return e.runAdvised("`tidemark "+command+flags[1]+"`", command) }
	e.wantText(run("status"), "halted", "it is even")
	e.wantText(e.runAdvised(halt, "checkpoint skip"), "Start the program again")

	e.insertRange(e.orders, 4, 7)
	program := e.runLibrary(e.watch(), sink, append(options, pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))...)
	status := func() pipeline.Status {
		s, err := pipeline.ReadStatus(e.t.Context(), defaultStream, sink)
		e.must(err)
		return s
	}
	integration.Eventually(e.t, "two events are parked", func() error {
		if parked := status().Parked; parked != 2 {
			return fmt.Errorf("%d are", parked)
		}
		return nil
	})
	number := regexp.MustCompile(defaultStream + ` +(\d+) .* orders +4 `).FindStringSubmatch(e.runAdvised(status().Warning, "dlq list"))
	if number == nil {
		e.t.Fatal("the list lacks the _id 4")
	}
	e.wantText(run("dlq drop --number "+number[1]), "2 parked before the drop, 1 now") // The holder does it.
	program.stop()

	e.insertRange(e.orders, 7, 8)
	before := status().Mark.Position
	e.wantText(run("dlq drop"), "1 parked before the drop, 0 now") // The command does it.
	if s := status(); s.Mark.Position != before || len(s.Gaps) != 3 || s.State != pipeline.StateStopped {
		e.t.Errorf("after a skip and two drops from the mark %s, the status is %+v", before, s)
	}
	e.must(runOnce().wait())
	mu.Lock()
	defer mu.Unlock()
	if got := slices.Compact(slices.Sorted(slices.Values(accepted))); !slices.Equal(got, []string{"1", "3", "5", "7"}) {
		e.t.Errorf("the sink got %v", got)
	}
}
