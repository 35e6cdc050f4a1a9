//go:build soak

package views_test

import (
	"context"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestSoakOneChangeToAMillionRowsFinishesUnderATimeout(t *testing.T) {
	const query = "select o.id, c.country from orders o join customers c on c.id = o.customer"
	runRigs(t, map[string]func(*rig){
		"and shows progress": func(r *rig) {
			config := r.pool.Config()
			config.ConnConfig.RuntimeParams["statement_timeout"] = "2s"
			r.pool = r.connect(config)
			r.start()
			r.span(putCustomer("ann", "NO", 1))
			r.sql("insert into orders select n, 'ann', 1, 1 from generate_series(1, 1000000) n")
			r.start(sqlView("joined", query))

			// beatsOf returns the signs of progress in an attempt that moves the customer.
			beatsOf := func(country string) uint64 {
				counter := new(heartbeat.Counter)
				ctx := heartbeat.With(context.WithoutCancel(r.Context()), counter)
				a, _, err := r.lease.Begin(ctx, 0)
				r.must(err)
				defer a.Rollback(ctx)
				r.must(a.Project(ctx, []pipeline.Event{putCustomer("ann", country, 1)}))
				return counter.Beats()
			}
			if quick, long := beatsOf("NO"), beatsOf("DK"); long <= quick {
				r.Fatalf("the long statement has shown no progress: %d beats, and %d without it", long, quick)
			}
			r.span(putCustomer("ann", "SE", 1))
			r.want("select country, count(*) from joined group by 1", "(SE,1000000)")
		},
	})
}
