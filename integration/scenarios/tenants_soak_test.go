//go:build soak

package scenarios

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestSoakTwoHundredTenantsKeepEveryVersionUnderKills(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	keepsEveryVersionUnderKills(e, 200, 4)
}

func TestSoakTenantsComeAndGoOnShards(t *testing.T) {
	t.Parallel()
	e := envOn(t, integration.StartShardedCluster(t), integration.StartPostgres(t))
	e.config.Start, e.config.Nudge = "", "200ms"
	e.useTenantDatabases("")
	want := tenants{}
	for _, origin := range []string{"stays", "dropped", "replaced"} {
		c := e.ordersOfTenant(origin)
		e.adminCommand(bson.D{{Key: "shardCollection", Value: fullName(c)}, {Key: "key", Value: bson.M{"_id": "hashed"}}})
		want[origin] = e.fill(c, 20)
	}
	e.start()
	e.awaitTenants(want)
	e.plantStrayRow("stays")

	e.must(want["dropped"].Database().Drop(t.Context()))
	delete(want, "dropped")
	e.moveCollection(e.fill(want["replaced"].Database().Collection("draft"), 5), want["replaced"])
	want["created"] = e.fill(e.ordersOfTenant("created"), 5)
	e.update(want["stays"], 1, bson.M{"$inc": bson.M{"n": 1}})
	e.awaitTenants(want)
	e.wantText(e.tidemark(0, "verify", "--origin", "replaced"), "5 documents checked, equal to the source")
	e.wantStrayRows("stays")
}
