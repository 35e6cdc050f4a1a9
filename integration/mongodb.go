package integration

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
)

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
	if m.named { // a started server goes whole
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
