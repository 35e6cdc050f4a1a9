package mapping_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// This example maps the paid orders to a table with typed columns, and their items to a child table.
func Example() {
	paid, err := bson.Marshal(bson.M{"status": "paid"})
	if err != nil {
		log.Fatal(err)
	}
	orders := mapping.Spec{
		ID:    mapping.IDObjectID,
		Where: paid,
		Columns: []mapping.Column{
			{Name: "total", Type: mapping.TypeNumeric},
			{Name: "city", Path: "address.city", Type: mapping.TypeText},
			{Name: "tags", Type: mapping.TypeText + "[]"},
		},
		Children: []mapping.Child{{
			Table:   "order_items",
			Path:    "items",
			Columns: []mapping.Column{{Name: "sku", Type: mapping.TypeText}, {Name: "qty", Type: mapping.TypeInteger}},
		}},
	}

	pool, err := pgxpool.New(context.Background(), "postgres://app@127.0.0.1/shop") // this does not connect yet
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	sink := postgres.New(pool, postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(orders)))

	// A program would pass the sink to pipeline.Run. Here we only list the tables that it would write.
	for line := range strings.Lines(sink.Script()) {
		if strings.HasPrefix(line, "grant") && strings.Contains(line, "order") {
			fmt.Print(line)
		}
	}
	// Output:
	// grant select, insert, update, delete on "orders" to "app";
	// grant select, insert, update, delete on "order_items" to "app";
}
