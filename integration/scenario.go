package integration

import (
	"context"
	"math/rand/v2"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// Scenario is what [Failover] runs. Only Projectors and Workload are required.
type Scenario struct {
	// Projectors are the code under test. The stream watches one new database, so they name
	// collections without one.
	Projectors []postgres.Projector

	// Setup creates tables and collections. It runs before the stream starts, so without Copy the
	// projectors do not see the documents that it writes.
	Setup func(context.Context, Databases) error

	// Copy starts the stream as mongodb.Watch does by default: with a copy of the documents that Setup
	// has written, beside the workload. The copy is slowed down, and while it lasts each fault strikes
	// inside one of its transactions. Give it ten documents or more for each fault.
	Copy bool

	// Workload makes a few writes and returns. It is called again and again, one call at a time and
	// in a goroutine of its own, until the last fault is over.
	//
	// Its database is not behind the links that the faults break, but it does meet elections. An error
	// during an election, or one that MongoDB puts down to an election or the network, is ignored;
	// any other fails the test. A write that failed may have taken effect, so do not count writes:
	// let Check ask MongoDB what it holds.
	//
	// Calls are 5 ms apart, and outside elections they stay within 100 rounds of the stream. Return
	// errors, and do not call t.Fatal.
	Workload func(context.Context, Round) error

	// Check is the assertion. It runs once the workload has ended, the stream has caught up and
	// stopped, and every change is known to have taken effect once and in order.
	Check func(context.Context, Databases) error

	// Faults are injected one at a time, in an order drawn from the seed. Name one twice to have it
	// twice. The default is each fault that the servers allow, except the silent connections. Naming one that
	// they do not allow fails the test.
	Faults []Fault

	// Seed fixes the schedule and each Round's Rand, but not the servers' timing. Zero draws a new
	// one. TIDEMARK_SEED overrides it.
	Seed uint64

	// Lanes is the number of lanes that the stream starts with. The default is 1.
	Lanes int

	// SourceOptions go to mongodb.Watch. Whatever they say, the stream starts just after Setup, and
	// copies only with Copy.
	SourceOptions []mongodb.Option

	// MongoDB and Postgres are servers that the test has started. Faults hit all who use a server, so
	// do not share one between parallel tests. The defaults are a replica set of three members and a
	// Postgres server, or those named in the environment.
	MongoDB  MongoDB
	Postgres *Postgres

	// wrapSink lets the kit's own tests break the promise that it checks.
	wrapSink func(pipeline.Sink) pipeline.Sink
}

// Databases are the two ends of a Scenario's stream, reached without passing any link.
type Databases struct {
	MongoDB  *mongo.Database
	Postgres *pgxpool.Pool
}

// Round is one call of a Scenario's Workload.
type Round struct {
	// MongoDB is the database that the stream watches.
	MongoDB *mongo.Database
	// N counts the calls from 0. A round that fails is not repeated, so N can make unique ids.
	N int
	// Rand depends on the seed and N alone.
	Rand *rand.Rand
}

// MongoDB is a [*ReplicaSet] or a [*ShardedCluster]. Nothing else can implement it.
type MongoDB interface {
	URL() string
	Client() *mongo.Client
	Database() *mongo.Database
	Link() *Link
	Overload() (end func())

	stepDown(context.Context) error
	failNextGetMore(ctx context.Context, code int, labels ...string) (<-chan struct{}, error)
	// checkFault returns an error if the fault cannot be injected into this server.
	checkFault(Fault) error
}
