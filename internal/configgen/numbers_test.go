package configgen

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestOnlyAKeyOrALargeSampleGetsANarrowNumber(t *testing.T) {
	for _, c := range []struct {
		field string
		value any
		count int
		want  mapping.Type
	}{
		{"total", 10, largeSample - 1, "numeric"},
		{"total", 10, largeSample, "bigint"},
		{"total", 1.5, largeSample - 1, "numeric"},
		{"total", 1.5, largeSample, "double"},
		{"totals", bson.A{10}, 2, "numeric[]"},
		{"paid", 10, 2, "numeric"},
		{"BID", 10, 2, "numeric"},
		{"user_id", 10, 2, "bigint"},
		{"userId", 10, 2, "bigint"},
		{"tagIDs", bson.A{10}, 2, "bigint[]"},
		{"userId", 10.0, 2, "numeric"},
	} {
		docs := slices.Repeat([]bson.D{{{Key: "_id", Value: 1}, {Key: c.field, Value: c.value}}}, c.count)
		_, file := generate(t, sampled("c", docs...))
		if got := file.Sinks[0].Postgres.Tables[0].Mapping.Columns[0].Type; got != c.want {
			t.Errorf("%d values such as %v in %s gave %s, want %s", c.count, c.value, c.field, got, c.want)
		}
	}
}

func TestEverySinkHaltsOnABadEvent(t *testing.T) {
	_, file := generate(t, sampled("c"))
	for _, sink := range file.Sinks {
		if sink.OnBadEvent != recovery.Halt {
			t.Errorf("%s has on_bad_event: %s", sink.Name, sink.OnBadEvent)
		}
	}
}
