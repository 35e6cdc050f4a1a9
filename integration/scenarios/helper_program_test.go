package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/monitor"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// Some tests need a projector in a process that they can kill or freeze. That process is the test binary itself,
// started with its settings in an environment variable.

const programVariable = "TIDEMARK_SCENARIO_PROGRAM"

// programSettings say what the program runs. By default it is the counter, on MongoDB's changes from now on.
type programSettings struct {
	MongoURL, Database, PostgresURL string
	Lanes, CopyRate                 int
	Lease                           time.Duration
	// HTTP is the address of the status page.
	HTTP string
	Once bool
	// Sums runs the summing projector instead, starting with a copy.
	Sums bool
	// EventLog runs logFolder instead, starting with a copy.
	EventLog bool
	// FoldVersion runs that version of versionedFold instead, and rebuilds it if the version has risen.
	FoldVersion int
	// JournalCursors runs the journal instead, with so many cursors.
	JournalCursors int
	// Brokers makes the counter read Kafka instead of MongoDB.
	Brokers []string
}

func programMain(encoded string) int {
	var s programSettings
	err := json.Unmarshal([]byte(encoded), &s)
	if err == nil {
		err = runProgram(s)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func runProgram(s programSettings) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client, err := mongo.Connect(options.Client().ApplyURI(s.MongoURL))
	if err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, s.PostgresURL)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", s.HTTP)
	if err != nil {
		return err
	}
	statusPage := monitor.New()
	go http.Serve(listener, statusPage) //nolint:errcheck // It serves until the process ends.
	opts := []pipeline.Option{pipeline.WithLanes(s.Lanes), pipeline.WithLease(s.Lease), statusPage.Option()}
	if s.Once {
		opts = append(opts, pipeline.Once())
	}
	if s.Brokers != nil {
		return countFromKafka(ctx, s, pool, opts)
	}
	if s.EventLog {
		opts = append(opts, pipeline.WithCopyRate(s.CopyRate))
		return pipeline.Run(ctx, defaultStream, mongodb.Watch(client.Database(s.Database)), postgres.New(pool, logFolder()), opts...)
	}
	if s.FoldVersion > 0 {
		opts = append(opts, pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild}))
		return pipeline.Run(ctx, defaultStream, mongodb.Watch(client.Database(s.Database)), postgres.New(pool, versionedFold(s.FoldVersion)), opts...)
	}
	if s.JournalCursors > 0 {
		source := mongodb.Watch(client.Database(s.Database), mongodb.StartNow(), mongodb.WithCursors(s.JournalCursors))
		return pipeline.Run(ctx, defaultStream, source, postgres.New(pool, journal()), opts...)
	}
	if s.Sums {
		opts = append(opts, pipeline.WithCopyRate(s.CopyRate))
		return pipeline.Run(ctx, sumStream, mongodb.Watch(client.Database(s.Database)), postgres.New(pool, sums()), opts...)
	}
	return pipeline.Run(ctx, defaultStream, mongodb.Watch(client.Database(s.Database), mongodb.StartNow()), postgres.New(pool, counter()), opts...)
}

// countFromKafka runs the counter on a topic. It also records which process applied each batch.
func countFromKafka(ctx context.Context, s programSettings, pool *pgxpool.Pool, options []pipeline.Option) error {
	recordReader := postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, _ []pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into readers values ($1)`, os.Getpid())
		return err
	}, postgres.Named("readers"))
	return pipeline.Run(ctx, s.Database+"/readmodel", newKafkaSource(s.Brokers, s.Database), postgres.New(pool, counter(), recordReader), options...)
}

// launchProgram starts the program with the configuration's URLs, lanes, lease and copy rate.
func (e *env) launchProgram(s programSettings) *integration.Process {
	e.t.Helper()
	s.MongoURL, s.Database, s.PostgresURL, s.Lanes, s.CopyRate = e.config.MongoURL, e.db.Name(), e.config.PostgresURL, e.config.Lanes, e.config.CopyRate
	s.HTTP = freeAddress(e.t)
	var err error
	s.Lease, err = time.ParseDuration(e.config.Lease)
	e.must(err)
	settings, err := json.Marshal(s)
	e.must(err)
	self, err := os.Executable()
	e.must(err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), programVariable+"="+string(settings), raceSettings)
	p := integration.StartProcess(e.t, cmd)
	e.pages[p] = page{e.t, "http://" + s.HTTP}
	return p
}
