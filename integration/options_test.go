package integration

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func TestMisplacedOptionIsRefused(t *testing.T) {
	ownServers(t)
	_, err := replicaSetKind.settings([]Option{{}, Shards(2)})
	wantErrorText(t, err, "Shards does not apply to a replica set")

	t.Setenv(clusterKind.env, "mongodb://127.0.0.1/")
	_, err = clusterKind.settings([]Option{Shards(2)})
	wantErrorText(t, err, "unset TIDEMARK_TEST_SHARDED_URL")
}

func TestExternalPostgresGivesEachCallADatabase(t *testing.T) {
	ownServers(t)
	host := StartPostgres(t)
	t.Setenv(postgresKind.env, host.URL())
	const guests = "pg_database where datname like 'tidemark_test_%'"

	t.Run("guests", func(t *testing.T) {
		for range 2 {
			pg := StartPostgres(t)
			execSQL(t, dialPostgres(t, pg.Link().URL()), "create table mine ()")
			wantErrorText(t, pg.crash(t.Context()), "unset TIDEMARK_TEST_POSTGRES_URL")
		}
		if n := countOf(t, host, guests); n != 2 {
			t.Errorf("%d databases were created, want 2", n)
		}
	})
	if n := countOf(t, host, guests); n != 0 {
		t.Errorf("%d databases were left behind", n)
	}
}

func TestExternalReplicaSetGivesEachCallADatabase(t *testing.T) {
	ownServers(t)
	host := StartReplicaSet(t, Auth())
	t.Setenv(replicaSetKind.env, host.URL())
	wantGuests := func(t *testing.T, want int) {
		t.Helper()
		names, err := host.Client().ListDatabaseNames(t.Context(), bson.M{"name": bson.Regex{Pattern: "^tidemark_test_"}})
		noError(t, err)
		if len(names) != want {
			t.Errorf("the server has the databases %v, want %d", names, want)
		}
	}

	t.Run("guest", func(t *testing.T) {
		rs := StartReplicaSet(t)
		linked := dialMongo(t, options.Client().ApplyURI(rs.Link().URL()).SetCompressors([]string{"zlib"}))
		for range 2 {
			insertIDs(t, linked.Database(rs.Database().Name()).Collection("c"), 1)
		}
		wantGuests(t, 2)
		wantErrorText(t, rs.killPrimary(t.Context()), "unset TIDEMARK_TEST_MONGODB_URL")
	})
	wantGuests(t, 0)
}
