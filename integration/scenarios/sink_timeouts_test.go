//go:build soak

package scenarios

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// These take the time that their triggers sleep. The sink's own tests cancel statements by their size instead.
func TestSoakSlowTriggerUnderTimeouts(t *testing.T) {
	t.Setenv("TIDEMARK_POSTGRES_VERSION", "18") // transaction_timeout is new in 17
	for name, c := range map[string]struct{ setting, trigger, onBadEvent string }{
		"statement":   {"statement_timeout=1s", "trigger slow before insert or update or delete on orders", ""},
		"deferred":    {"statement_timeout=1s", "constraint trigger slow after insert or update or delete on orders initially deferred", "park"},
		"transaction": {"transaction_timeout=5s", "trigger slow before insert or update or delete on orders", ""},
	} {
		t.Run(name, func(t *testing.T) {
			const documents, inTransaction = 1500, 250
			e := envOn(t, integration.StartReplicaSet(t), integration.StartPostgres(t))
			e.config.Start, e.config.Lease = "", longLease
			e.tidemark(0, "migrate")
			e.sql(`create table seen (whole boolean, xid text default pg_current_xact_id());
create function slow() returns trigger language plpgsql as
$$ begin perform pg_sleep(0.005); insert into seen values (new.doc ? 'whole'); return coalesce(new, old); end $$;
create ` + c.trigger + ` for each row execute function slow()`)
			e.config.PostgresURL += "&" + c.setting
			e.config.OnBadEvent = c.onBadEvent
			e.insertRange(e.orders, 0, documents)
			e.runOnce()
			e.wantMirror(e.orders, "orders")

			_, err := e.orders.UpdateMany(t.Context(), bson.M{"_id": bson.M{"$gte": inTransaction}}, bson.M{"$inc": bson.M{"n": 1}})
			e.must(err)
			e.transact(func(ctx context.Context) error {
				_, err := e.orders.UpdateMany(ctx, bson.M{"_id": bson.M{"$lt": inTransaction}}, bson.M{"$set": bson.M{"whole": true}})
				return err
			})
			e.runOnce()
			e.wantMirror(e.orders, "orders")
			wantValue(e, `select count(distinct xid) from seen where whole`, 1)

			e.sql(`set session_replication_role = replica; update orders set doc = '{}';
insert into orders select 'extra' || i, '{}' from generate_series(1, 1000) i; reset session_replication_role`)
			e.tidemark(0, "rebuild")
			e.wantMirror(e.orders, "orders")
			e.wantParkedCount(0)
		})
	}
}
