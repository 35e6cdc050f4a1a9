package mapper_test

import (
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func order() bson.Raw {
	item := doc("sku", "SKU-004217", "qty", int32(2), "price", dec("19.90"))
	return doc("_id", bson.ObjectID{1}, "customer", int64(482113), "status", "paid", "total", 59.7, "gift", false, "email", "ann@example.com",
		"placed", bson.DateTime(1767323045678), "items", bson.A{item, item, item},
		"address", doc("street", "12 Rue de l'Église", "city", "Besançon", "zip", "25000"),
		"note", "Leave the parcel with the neighbour if nobody answers the door.")
}

func typedColumns(email string) mapping.Spec {
	return mapping.Spec{
		Columns: columns("customer bigint", "status text", "total numeric", "gift boolean", "placed timestamptz", "note text",
			"street text address.street", "city text address.city", "zip integer address.zip", email),
		Children: child("items", "sku text", "qty integer", "price numeric"), MaskKey: []byte("key"),
	}
}

var orderSpecs = map[string]mapping.Spec{"jsonb": {}, "columns": typedColumns("email text"), "masked": typedColumns("email text email sha256")}

// writeOrder returns a function that converts one order, and reuses its buffers on each call.
func writeOrder(tb testing.TB, spec mapping.Spec) func() {
	m, document := must(mapper.Compile(spec)), order()
	rows, id := make([]mapper.Rows, len(m.Tables())), must(m.AppendID(nil, bson.RawValue{}, "65a1b2c3d4e5f60718293a4b"))
	return func() {
		for i := range rows {
			rows[i].Data = rows[i].Data[:0]
		}
		if _, err := m.AppendRows(rows, id, document, nil); err != nil {
			tb.Fatal(err)
		}
	}
}

func BenchmarkOrder(b *testing.B) {
	for _, name := range []string{"jsonb", "columns", "masked"} {
		b.Run(name, func(b *testing.B) {
			write := writeOrder(b, orderSpecs[name])
			b.ReportAllocs()
			for b.Loop() {
				write()
			}
		})
	}
}

func TestRowsNeedNoAllocation(t *testing.T) {
	for name, spec := range orderSpecs {
		write, fewest := writeOrder(t, spec), math.Inf(1)
		for range 50 { // under the race detector a sync.Pool drops things at random
			fewest = min(fewest, testing.AllocsPerRun(1, write))
		}
		if fewest > 0 {
			t.Errorf("%s: %v allocations", name, fewest)
		}
	}
}
