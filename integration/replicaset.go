package integration

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// ReplicaSet is a MongoDB replica set for one test. A method that cannot do its
// job fails that test, so call them from the test's goroutine.
type ReplicaSet struct {
	t      testing.TB
	access mongoAccess
	server *servers.ReplicaSet // nil if named in the environment
}

// StartReplicaSet starts an empty replica set, installing MongoDB if need be,
// and removes it when the test ends.
//
// If TIDEMARK_TEST_MONGODB_URL is set, it uses that set. Links work there, but
// options and the other faults fail the test.
func StartReplicaSet(t testing.TB, opts ...Option) *ReplicaSet {
	t.Helper()
	settings, err := replicaSetKind.settings(opts)
	if err != nil {
		t.Fatal(err)
	}
	if settings.externalURL != "" {
		return &ReplicaSet{t: t, access: connectMongo(t, settings.externalURL, true)}
	}
	server, err := servers.StartReplicaSet(t.Context(), settings.replicaSet)
	if err != nil {
		t.Fatalf("start a replica set: %v", err)
	}
	cleanUp(t, "remove the replica set", func(context.Context) error { return server.Close() })
	return &ReplicaSet{t: t, access: connectMongo(t, server.URL(), false), server: server}
}

// URL connects to the set. It stays valid across faults.
func (rs *ReplicaSet) URL() string { return rs.access.url }

// Client returns a client that is connected until the test ends.
func (rs *ReplicaSet) Client() *mongo.Client { return rs.access.client }

// Database returns a new, uniquely named database on each call. It is gone when
// the test ends.
func (rs *ReplicaSet) Database() *mongo.Database { return rs.access.database() }

// Link opens a new link to the set. A client of the link's URL reaches every
// member through it, also after an election.
func (rs *ReplicaSet) Link() *Link {
	rs.t.Helper()
	return rs.access.link()
}

// StepDown makes the primary step down and waits for the next: another member,
// or in a set of one the same member in a new term. MongoDB keeps cursors open
// across a step-down, so a change stream may not notice.
func (rs *ReplicaSet) StepDown() {
	rs.t.Helper()
	must(rs.t, "step down", rs.stepDown)
}

// KillPrimary kills the primary with SIGKILL. If a majority is left, it waits
// for the next primary; if not, the set has none until Restart.
func (rs *ReplicaSet) KillPrimary() {
	rs.t.Helper()
	must(rs.t, "kill the primary", rs.killPrimary)
}

// Restart starts the killed members, if any, and waits until they have rolled
// back what they must and caught up.
func (rs *ReplicaSet) Restart() {
	rs.t.Helper()
	must(rs.t, "restart the killed members", rs.restart)
}

// StopReplication keeps new writes on the primary alone, in a set of several
// Members. Writes with w:1 succeed; those that ask for a majority, as they do by
// default, wait. ResumeReplication lets them all through. KillPrimary and
// StepDown resume replication without them, so that they are rolled back.
func (rs *ReplicaSet) StopReplication() {
	rs.t.Helper()
	must(rs.t, "stop replication", rs.stopReplication)
}

// ResumeReplication ends StopReplication and waits for the secondaries to catch up.
func (rs *ReplicaSet) ResumeReplication() {
	rs.t.Helper()
	must(rs.t, "resume replication", rs.resumeReplication)
}

// WrapOplog pushes all that was written so far out of the oplog, so that no
// change stream can resume from there. It causes no change events, and needs
// SmallOplog.
func (rs *ReplicaSet) WrapOplog() {
	rs.t.Helper()
	must(rs.t, "wrap the oplog", rs.wrapOplog)
}

// FailNextGetMore makes the server answer one getMore of a change stream with
// the given error code and exactly the given labels. The channel is closed once
// it has. Several calls fail as many getMore commands, in order.
//
// The fault goes to the most recently read stream, or waits for one to open.
// MongoDB can aim it only by namespace: replication and other namespaces are
// safe, but a query that pages through the very collection that a collection
// stream watches can take the fault in the stream's place.
func (rs *ReplicaSet) FailNextGetMore(code int, labels ...string) (fired <-chan struct{}) {
	rs.t.Helper()
	must(rs.t, "fail the next getMore", func(ctx context.Context) (err error) {
		fired, err = rs.failNextGetMore(ctx, code, labels...)
		return err
	})
	return fired
}

func (rs *ReplicaSet) stepDown(ctx context.Context) error {
	return rs.inject(ctx, (*servers.ReplicaSet).StepDown)
}

func (rs *ReplicaSet) killPrimary(ctx context.Context) error {
	return rs.inject(ctx, (*servers.ReplicaSet).KillPrimary)
}

func (rs *ReplicaSet) restart(ctx context.Context) error {
	return rs.inject(ctx, (*servers.ReplicaSet).Restart)
}

func (rs *ReplicaSet) stopReplication(ctx context.Context) error {
	return rs.inject(ctx, (*servers.ReplicaSet).StopReplication)
}

func (rs *ReplicaSet) resumeReplication(ctx context.Context) error {
	return rs.inject(ctx, (*servers.ReplicaSet).ResumeReplication)
}

func (rs *ReplicaSet) wrapOplog(ctx context.Context) error {
	return rs.inject(ctx, (*servers.ReplicaSet).WrapOplog)
}

func (rs *ReplicaSet) failNextGetMore(ctx context.Context, code int, labels ...string) (<-chan struct{}, error) {
	if rs.server == nil {
		return nil, replicaSetKind.errExternal("this fault")
	}
	return rs.server.FailNextGetMore(ctx, code, labels...)
}

func (rs *ReplicaSet) inject(ctx context.Context, fault func(*servers.ReplicaSet, context.Context) error) error {
	if rs.server == nil {
		return replicaSetKind.errExternal("this fault")
	}
	return fault(rs.server, ctx)
}

// mongoAccess is a connection to a replica set or a cluster.
type mongoAccess struct {
	t      testing.TB
	url    string
	named  bool
	client *mongo.Client
}

func connectMongo(t testing.TB, url string, named bool) mongoAccess {
	t.Helper()
	m := mongoAccess{t: t, url: url, named: named}
	must(t, "connect to MongoDB", func(ctx context.Context) (err error) {
		m.client, err = mongo.Connect(options.Client().ApplyURI(url))
		if err != nil {
			return err
		}
		cleanUp(t, "disconnect from MongoDB", m.disconnect)
		return m.client.Ping(ctx, nil)
	})
	return m
}

func (m *mongoAccess) disconnect(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !m.named {
		cancel() // the server may be down, and is about to go: do not wait to end sessions
	}
	_ = m.client.Disconnect(ctx) // fails if the test has done it already
	return nil
}

func (m *mongoAccess) database() *mongo.Database {
	db := m.client.Database(freshDatabaseName())
	if m.named { // a server that the kit started is deleted with all its databases
		cleanUp(m.t, "drop the database "+db.Name(), db.Drop)
	}
	return db
}

func (m *mongoAccess) link() *Link {
	m.t.Helper()
	link, err := faultnet.NewMongoDB(m.url)
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(link.Close)
	return &Link{link}
}
