package scenarios

import (
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// mongoDeployment is a replica set or a sharded cluster.
type mongoDeployment interface {
	URL() string
	Client() *mongo.Client
	Database() *mongo.Database
}

// env is one test's servers and the configuration that tidemark runs with. A copy of an env shares its servers, so
// it can run a second configuration on them.
type env struct {
	t     *testing.T
	mongo mongoDeployment
	db    *mongo.Database
	// orders is the collection that most tests watch.
	orders *mongo.Collection
	// pg is nil in a test without Postgres.
	pg *integration.Postgres

	// These are nil in a test without Kafka.
	kafka      *integration.Kafka
	producer   *kgo.Client
	kafkaAdmin *kadm.Client

	// config is what the next tidemark command reads.
	config config
	// pages has the status page of each process that serves one.
	pages map[*integration.Process]page
	// cursorsSince hides the cursors of earlier runs, which stay on the server if closing them took too long.
	cursorsSince time.Time
}

// newEnv makes the test parallel, and starts a replica set and Postgres for it.
func newEnv(t *testing.T, options ...integration.Option) (*env, *integration.ReplicaSet) {
	t.Helper()
	t.Parallel()
	rs := integration.StartReplicaSet(t, options...)
	return envOn(t, rs, integration.StartPostgres(t)), rs
}

// envOn returns an env with a new database on servers that are running. Unless pg is nil, its configuration
// mirrors orders into a table.
func envOn(t *testing.T, source mongoDeployment, pg *integration.Postgres) *env {
	db := source.Database()
	e := &env{
		t: t, mongo: source, db: db, orders: db.Collection("orders"), pages: map[*integration.Process]page{},
		config: config{Name: "shop", MongoURL: source.URL(), Database: db.Name(), Start: "now", Lease: "1s"},
	}
	if pg != nil {
		e.usePostgresSink(pg)
	}
	return e
}

// scenario is a subtest that shares servers with others, because they are slow to start.
type scenario func(*env)

// runScenarios runs each scenario on the env that setUp returns. A subtest has the name of its function.
func runScenarios(t *testing.T, setUp func(*testing.T) *env, scenarios ...scenario) {
	for _, run := range scenarios {
		qualified := runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()
		t.Run(qualified[strings.LastIndex(qualified, ".")+1:], func(t *testing.T) { run(setUp(t)) })
	}
}

func (e *env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func (e *env) wantText(text string, parts ...string) {
	e.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			e.t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func awaitClosed(t *testing.T, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatalf("waited a minute for %s", what)
	}
}
