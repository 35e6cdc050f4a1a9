package ledger_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A holder gives way after two failures. If each lease began with the shortest timeouts, two processes would pass a
// slow commit between them for ever.
func TestGrownTimeoutsOutlastALease(t *testing.T) {
	ctx, pool := t.Context(), wire.NewPool(integration.StartPostgres(t).Pool())
	if err := wire.Use(ctx, pool, func(s *wire.Session) error { return ledger.Migrate(ctx, s) }); err != nil {
		t.Fatal(err)
	}
	leases, report := ledger.Leases{Pool: pool}, []byte(`{}`)
	for turn, wantCommit := range []bool{false, false, true} {
		lease, err := leases.Acquire(ctx, pipeline.Bid{Stream: "s", Owner: "a", Lease: time.Hour, Report: report})
		if err != nil {
			t.Fatal(err)
		}
		synctest.Test(t, func(t *testing.T) {
			err := lease.BoundCommit(t.Context(), func(ctx context.Context) error { return sleep.For(ctx, 30*time.Second) })
			if (err == nil) != wantCommit {
				t.Errorf("in turn %d, a slow commit gave %v", turn, err)
			}
		})
		if limit := lease.ExpireSilence(); limit != 8*time.Second<<turn {
			t.Errorf("in turn %d, an attempt may be silent for %s", turn, limit)
		}
		if err := lease.Release(ctx, report); err != nil {
			t.Fatal(err)
		}
	}
}
