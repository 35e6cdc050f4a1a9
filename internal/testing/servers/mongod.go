package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const (
	// defaultCacheGB is small, yet holds a transaction of several of the
	// largest documents.
	defaultCacheGB = 0.5
	// selectionLimit bounds a command to a process that has just died.
	selectionLimit = 5 * time.Second
	// A command that comes just as a client first hears from its server can miss that news, and then waits
	// for the next heartbeat. By default that is later than selectionLimit.
	clientHeartbeat = time.Second
)

// MongoOptions configure each mongod. The zero value suits a test.
type MongoOptions struct {
	// Version is a release such as "8.3". Empty takes $TIDEMARK_MONGODB_VERSION,
	// else any 6.0 or later on PATH, else 8.0.
	Version string
	// CacheGB is the size of WiredTiger's cache. Zero takes half a gigabyte.
	CacheGB float64
	// Args are more arguments for mongod.
	Args []string
}

// node is one mongod or mongos, with a direct connection for administering it.
type node struct {
	*daemon
	client *mongo.Client
	query  string // the options of a URL that every client needs
}

func newNode(dir *supervise.Dir, name, program string, args []string) *node {
	args = slices.Concat([]string{
		"--bind_ip", loopback, "--nounixsocket",
		"--setParameter", "enableTestCommands=1",
		"--setParameter", "diagnosticDataCollectionEnabled=false",
	}, args)
	return &node{daemon: &daemon{
		name: name,
		command: func(port int) *exec.Cmd {
			return account{}.command(program, append([]string{"--port", strconv.Itoa(port)}, args...)...)
		},
		ready:    `"Waiting for connections"`,
		logPath:  dir.Path(name + ".log"),
		cleanup:  supervise.Options{Dir: dir},
		pickPort: freePort,
	}}
}

func newMongod(dir *supervise.Dir, name, program string, opts MongoOptions, args ...string) (*node, error) {
	if err := os.Mkdir(dir.Path(name), 0o700); err != nil {
		return nil, err
	}
	return newNode(dir, name, program, slices.Concat([]string{
		"--dbpath", dir.Path(name),
		"--wiredTigerCacheSizeGB", fmt.Sprint(cmp.Or(opts.CacheGB, defaultCacheGB)),
	}, args, opts.Args)), nil
}

func (n *node) addr() string { return address(n.port) }

// open starts the process, on its old port if it has run before. login is nil
// for a server without access control.
func (n *node) open(ctx context.Context, login *options.Credential) error {
	start := n.restart
	if n.port == 0 {
		start = n.start
	}
	if err := start(ctx); err != nil {
		return err
	}
	opts := options.Client().ApplyURI("mongodb://" + n.addr() + "/?" + n.query).SetDirect(true).
		SetServerSelectionTimeout(selectionLimit).SetHeartbeatInterval(clientHeartbeat)
	if login != nil {
		opts.SetAuth(*login)
	}
	n.disconnect()
	var err error
	n.client, err = mongo.Connect(opts)
	return err
}

// close kills the process and keeps its data.
func (n *node) close() {
	n.kill()
	n.disconnect()
}

func (n *node) disconnect() {
	if n.client == nil {
		return
	}
	// The context is cancelled already, or the driver would wait to end its sessions on a dead server.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.client.Disconnect(ctx)
}

// run sends a command to the admin database.
func (n *node) run(ctx context.Context, cmd bson.D) error {
	_, err := runInto[struct{}](ctx, n, cmd)
	return err
}

// runInto sends a command to the admin database and decodes the reply.
func runInto[Reply any](ctx context.Context, n *node, cmd bson.D) (Reply, error) {
	var reply Reply
	if err := n.client.Database("admin").RunCommand(ctx, cmd).Decode(&reply); err != nil {
		return reply, fmt.Errorf("%s on %s: %w", cmd[0].Key, n.name, err)
	}
	return reply, nil
}

// command begins a command. Its name must come first; the order of the other
// fields does not matter.
func command[Value any](name string, value Value, fields bson.M) bson.D {
	cmd := bson.D{{Key: name, Value: value}}
	for key, v := range fields {
		cmd = append(cmd, bson.E{Key: key, Value: v})
	}
	return cmd
}

// Standalone is a running mongod that belongs to no replica set, and so has no
// change streams.
type Standalone struct {
	dir  *supervise.Dir
	node *node
}

// StartStandalone starts an empty mongod and waits until it takes connections.
func StartStandalone(ctx context.Context, opts MongoOptions) (*Standalone, error) {
	program, err := Find(ctx, "mongodb", opts.Version)
	if err != nil {
		return nil, err
	}
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-mongodb-")
	if err != nil {
		return nil, err
	}
	n, err := newMongod(dir, "mongod", program, opts)
	if err == nil {
		err = n.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	return &Standalone{dir: dir, node: n}, nil
}

// URL connects to the server.
func (s *Standalone) URL() string { return "mongodb://" + s.node.addr() + "/" }

// Close stops the server and deletes its data.
func (s *Standalone) Close() error {
	s.node.close()
	return s.dir.Remove()
}
