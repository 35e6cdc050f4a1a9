//go:build soak

package scenarios

import (
	"math/rand/v2"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The orders form one ring in random order, so none can be inserted before the last is read. Then they are all removed.
func TestSoakCopiesAndSweepsALargeRing(t *testing.T) {
	const size = 50_000
	e, _ := newEnv(t)
	e.config.Start = ""
	e.mapOrdersAs("id: bigint, columns: {next: bigint}")
	e.sql(`create table orders (id bigint primary key, next bigint not null references orders); create index on orders (next)`)
	ids, documents := rand.New(rand.NewPCG(1, 2)).Perm(size), make([]any, size)
	for i, id := range ids {
		documents[i] = bson.M{"_id": id, "next": ids[(i+1)%size]}
	}
	e.insertInto("orders", documents...)
	began := time.Now()
	e.runOnce()
	t.Logf("the copy took %s", time.Since(began))
	wantValue(e, `select count(*) from orders`, size)

	_, err := e.orders.DeleteMany(t.Context(), bson.M{})
	e.must(err)
	e.skipToNow()
	began = time.Now()
	e.tidemark(0, "rebuild")
	t.Logf("the rebuild took %s", time.Since(began))
	wantValue(e, `select count(*) from orders`, 0)
}
