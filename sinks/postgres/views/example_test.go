package views_test

import (
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

func newSpendingSink(pool *pgxpool.Pool) *postgres.Sink {
	sink := postgres.New(pool,
		postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(mapping.Spec{Columns: []mapping.Column{
			{Name: "customer", Type: mapping.TypeText},
			{Name: "total", Type: mapping.TypeNumeric},
		}})),
		views.New(pgx.Identifier{"spending"}, `select customer, sum(total) as total from orders group by customer`, views.Index("total")),
	)
	return sink
}

// This sink keeps a table of orders, and a view of what each customer has spent. Pass it to pipeline.Run.
func ExampleNew() {
	sink := newSpendingSink(nil) // a real program passes its pool
	fmt.Println(sink.Views()[0].Name)
	// Output: spending
}
