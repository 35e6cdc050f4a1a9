// Package rig is what the demo and the benchmark share: a freshly built tidemark binary between a
// real MongoDB and a real Postgres, sample orders, and a comparison of the two sides.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const (
	mainPackage  = "github.com/tidemark-cdc/tidemark/cmd/tidemark"
	closeTimeout = time.Second // for saying goodbye to a server that is about to be deleted
)

// Options configure the servers. The zero value starts quickly, and is not fit for measuring.
type Options struct {
	MongoDB  servers.MongoOptions
	Postgres servers.PostgresOptions
}

// Rig is the binary and the servers. They go at Close, or when the program ends for any reason.
type Rig struct {
	MongoDB  *mongo.Client
	Postgres *pgxpool.Pool
	// Env sets MONGODB_URL and POSTGRES_URL, each as NAME=VALUE.
	Env []string
	// Dir holds the binary, and any file that should go with the rig.
	Dir *supervise.Dir

	mongoURL string
	brokers  []string
	closers  []func() error
}

// Start builds the binary while the servers start. The working directory must be inside the module.
func Start(ctx context.Context, opts Options) (*Rig, error) {
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-rig-")
	if err != nil {
		return nil, err
	}
	r := &Rig{Dir: dir, closers: []func() error{dir.Remove}}
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() error { return r.build(starting) })
	group.Go(func() error { return r.startServers(starting, opts) })
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Binary returns the path of the tidemark command.
func (r *Rig) Binary() string { return r.Dir.Path("tidemark") }

func (r *Rig) build(ctx context.Context) error {
	cmd := exec.Command("go", "build", "-o", r.Binary(), mainPackage)
	cmd.Env = append(os.Environ(), "GOTMPDIR="+r.Dir.Path()) // a killed build leaves its work folder
	if _, err := r.Output(ctx, cmd); err != nil {
		return fmt.Errorf("build tidemark: %w", err)
	}
	return nil
}

func (r *Rig) startServers(ctx context.Context, opts Options) error {
	set, err := servers.StartReplicaSet(ctx, servers.ReplicaSetOptions{MongoOptions: opts.MongoDB})
	if err != nil {
		return fmt.Errorf("start MongoDB: %w", err)
	}
	r.closers = append(r.closers, set.Close)
	postgres, err := servers.StartPostgres(ctx, opts.Postgres)
	if err != nil {
		return fmt.Errorf("start Postgres: %w", err)
	}
	r.closers = append(r.closers, postgres.Close)
	r.mongoURL = set.URL()
	r.Env = []string{"MONGODB_URL=" + set.URL(), "POSTGRES_URL=" + postgres.URL()}

	r.MongoDB, err = mongo.Connect(options.Client().ApplyURI(set.URL()))
	if err != nil {
		return fmt.Errorf("connect to MongoDB: %w", err)
	}
	r.Postgres, err = pgxpool.New(ctx, postgres.URL())
	if err != nil {
		return fmt.Errorf("connect to Postgres: %w", err)
	}
	return nil
}

// Close stops the servers, and deletes their data and the binary.
func (r *Rig) Close() error {
	if r.MongoDB != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = r.MongoDB.Disconnect(ctx) // the server is stopped next
	}
	var failures error
	for _, closer := range slices.Backward(r.closers) {
		failures = errors.Join(failures, closer())
	}
	// This comes last, because it waits for interrupted connections, which end at once with their server.
	if r.Postgres != nil {
		r.Postgres.Close()
	}
	return failures
}
