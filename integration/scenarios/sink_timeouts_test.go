//go:build soak

package scenarios

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// These take the time that their triggers sleep. The sink's own tests cancel statements by their size instead.
func TestSlowTriggerUnderTimeouts(t *testing.T) {
	for name, c := range map[string]struct{ setting, trigger, onBadEvent string }{
		"statement":   {"statement_timeout=1s", "trigger slow before insert or update or delete on orders", ""},
		"deferred":    {"statement_timeout=1s", "constraint trigger slow after insert or update or delete on orders initially deferred", "park"},
		"transaction": {"transaction_timeout=4s", "trigger slow before insert or update or delete on orders", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const documents, inTransaction = 1000, 300
			e := envOn(t, integration.StartReplicaSet(t), integration.StartPostgres(t, integration.Version("18")))
			e.config.Start, e.config.Lease = "", longLease
			e.tidemark(0, "migrate")
			e.sql(`create function slow() returns trigger language plpgsql as $$ begin perform pg_sleep(0.005); return coalesce(new, old); end $$;
create ` + c.trigger + ` for each row execute function slow()`)
			e.config.PostgresURL += "&" + c.setting
			e.config.OnBadEvent = c.onBadEvent
			e.insertRange(e.orders, 0, documents)
			e.runOnce()
			e.wantMirror(e.orders, "orders")

			_, err := e.orders.UpdateMany(t.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
			e.must(err)
			e.transact(func(ctx context.Context) error {
				_, err := e.orders.UpdateMany(ctx, bson.M{"_id": bson.M{"$lt": inTransaction}}, bson.M{"$set": bson.M{"whole": true}})
				return err
			})
			e.runOnce()
			e.wantMirror(e.orders, "orders")
			wantValue(e, `select count(distinct pg_xact_commit_timestamp(xmin)) from orders where doc ? 'whole'`, 1)

			e.sql(`set session_replication_role = replica; update orders set doc = '{}';
insert into orders select 'extra' || i, '{}' from generate_series(1, 1000) i; reset session_replication_role`)
			e.tidemark(0, "rebuild")
			e.wantMirror(e.orders, "orders")
			e.wantParkedCount(0)
		})
	}
}
