package scenarios

import (
	"errors"
	"net"
	"os/exec"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// mongod is one MongoDB server whose files and flags the test controls, unlike those of the kit's servers.
type mongod struct {
	t       *testing.T
	address string
	client  *mongo.Client
	process *integration.Process
}

func newMongod(t *testing.T) *mongod {
	m := &mongod{t: t, address: freeAddress(t)}
	client, err := mongo.Connect(options.Client().ApplyURI(m.URL()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	m.client = client
	return m
}

func (m *mongod) URL() string               { return "mongodb://" + m.address + "/?directConnection=true" }
func (m *mongod) Client() *mongo.Client     { return m.client }
func (m *mongod) Database() *mongo.Database { return m.client.Database("shop") }

// start runs the server on the files in a folder, and waits until it answers.
func (m *mongod) start(dir string, flags ...string) {
	m.t.Helper()
	program, err := servers.Find(m.t.Context(), "mongodb", "")
	if err != nil {
		m.t.Fatal(err)
	}
	host, port, _ := net.SplitHostPort(m.address) // freeAddress gave it.
	args := []string{"--dbpath", dir, "--port", port, "--bind_ip", host, "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"}
	m.process = integration.StartProcess(m.t, exec.Command(program, append(args, flags...)...))
	integration.Eventually(m.t, "mongod to answer", func() error { return m.client.Ping(m.t.Context(), nil) })
}

// initiate makes the server the only member of its replica set, and waits until it accepts writes.
func (m *mongod) initiate(setConfig bson.M) {
	m.t.Helper()
	integration.Eventually(m.t, "a primary", func() error {
		// The command fails once the set is initiated, so only the write decides.
		initiateErr := m.client.Database("admin").RunCommand(m.t.Context(), bson.M{"replSetInitiate": setConfig}).Err()
		if _, err := m.client.Database("other").Collection("pings").InsertOne(m.t.Context(), bson.M{}); err != nil {
			return errors.Join(initiateErr, err)
		}
		return nil
	})
}
