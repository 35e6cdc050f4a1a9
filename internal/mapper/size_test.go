package mapper_test

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// growingDocument has rows of about 6,000 bytes for each of its n elements, and is far smaller itself.
type growingDocument struct {
	spec     mapping.Spec
	document func(n int) bson.Raw
}

var growingDocuments = map[string]growingDocument{
	"control characters": {document: func(n int) bson.Raw { return doc("a", strings.Repeat("\x01", 1000*n), "b", 1) }},
	"many values in JSON": {document: func(n int) bson.Raw {
		return doc("a", slices.Repeat(bson.A{doc("s", strings.Repeat("\x01", 1000), "n", 1)}, n))
	}},
	"an array column": {mapping.Spec{Columns: columns("a id[]", "b integer")}, func(n int) bson.Raw {
		return doc("a", slices.Repeat(bson.A{dec("1E1000")}, 6*n))
	}},
	"child rows with a long id": {mapping.Spec{Columns: columns("b integer"), Children: child("a", "v integer .")}, func(n int) bson.Raw {
		return doc("_id", strings.Repeat("i", 990), "a", slices.Repeat(bson.A{1}, 6*n))
	}},
	"nested rows under a long key": {
		mapping.Spec{Columns: columns("b integer"), Children: []mapping.Child{{Table: "a", Entries: true, Columns: columns("b integer"), Children: child("c", "v integer .")}}},
		func(n int) bson.Raw {
			return doc("a", doc(strings.Repeat("k", 1500), doc("c", slices.Repeat(bson.A{1}, 4*n))))
		},
	},
}

func TestLargeRowsAreMeasuredExactly(t *testing.T) {
	for name, c := range growingDocuments {
		t.Run(name, func(t *testing.T) {
			m, document := must(mapper.Compile(c.spec)), c.document(1200)
			id, earlier := append([]byte{0, 0, 3, 222}, strings.Repeat("i", 990)...), []byte("earlier rows")
			var reserved int
			write := func() (size int, err error) {
				rows := slices.Repeat([]mapper.Rows{{Data: slices.Clip(earlier)}}, len(m.Tables()))
				_, err = m.AppendRows(rows, id, document, func(bytes int) { reserved = bytes })
				for _, r := range rows {
					size += len(bytes.TrimPrefix(r.Data, earlier))
				}
				return size, err
			}
			size, err := write()
			if err != nil || size < 7_000_000 || reserved != size {
				t.Fatalf("the rows take %d bytes, and %d were reserved: %v", size, reserved, err)
			}
			mapper.LimitRows(t, size)
			if again, err := write(); err != nil || again != size {
				t.Errorf("at the limit, the rows take %d bytes instead of %d: %v", again, size, err)
			}
			mapper.LimitRows(t, size-1)
			if left, err := write(); err == nil || !strings.Contains(err.Error(), "128 MiB") || left != 0 {
				t.Errorf("above the limit, %d bytes were written: %v", left, err)
			}
		})
	}
}

func TestRowsAboveTheLimitAreNeverHeld(t *testing.T) {
	mapper.LimitRows(t, 1<<20)
	for name, c := range growingDocuments {
		m, document := must(mapper.Compile(c.spec)), c.document(10_000)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := rowsOf(m, document)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 20<<20 {
			t.Errorf("%s: %d MiB were allocated for rows of 57 MiB: %v", name, allocated>>20, err)
		}
	}
}
