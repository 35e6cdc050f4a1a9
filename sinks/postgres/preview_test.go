package postgres_test

import (
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestPreviewSpellsEveryColumnTypeAsJSON(t *testing.T) {
	price, _ := bson.ParseDecimal128("-1234.50")
	at := time.Date(1969, 7, 20, 20, 17, 40, 5e6, time.UTC)
	cases := map[mapping.Type]struct {
		value any
		want  string
	}{
		mapping.TypeID:          {"a", `"a"`},
		mapping.TypeText:        {"a\"\n", `"a\"\n"`},
		mapping.TypeBoolean:     {true, `true`},
		mapping.TypeSmallint:    {-3, `-3`},
		mapping.TypeInteger:     {-70000, `-70000`},
		mapping.TypeBigint:      {int64(math.MinInt64), `-9223372036854775808`},
		mapping.TypeNumeric:     {price, `-1234.50`},
		mapping.TypeReal:        {0.5, `0.5`},
		mapping.TypeDouble:      {math.Inf(-1), `"-Infinity"`},
		mapping.TypeTimestamptz: {at, `"1969-07-20T20:17:40.005Z"`},
		mapping.TypeTimestamp:   {at, `"1969-07-20T20:17:40.005"`},
		mapping.TypeDate:        {at.Truncate(24 * time.Hour), `"1969-07-20"`},
		mapping.TypeUUID:        {bson.Binary{Subtype: 4, Data: make([]byte, 16)}, `"00000000-0000-0000-0000-000000000000"`},
		mapping.TypeBytea:       {[]byte{1, 255}, `"\\x01ff"`},
		mapping.TypeJSONB:       {bson.M{"a": 1}, `{"a":1}`},
	}
	for _, typ := range mapper.Types() {
		c := cases[typ]
		spec := mapping.Spec{Columns: []mapping.Column{{Name: "one", Type: typ}, {Name: "many", Type: typ + "[]"}, {Name: "none", Type: typ}}}
		preview, err := postgres.New(nil, postgres.Mirror("c", pgx.Identifier{"t"}, postgres.Mapped(spec))).NewPreview(pipeline.Bid{})
		if err != nil {
			t.Fatal(err)
		}
		document, _ := bson.Marshal(bson.M{"one": c.value, "many": bson.A{c.value, c.value}})
		previews, err := preview(t.Context(), &pipeline.Event{Op: pipeline.OpInsert, Match: "c", Key: "1", Document: document})
		want := `{"id":"1","one":` + c.want + `,"many":[` + c.want + `,` + c.want + `],"none":null}`
		if err != nil || string(previews[0].Row) != want {
			t.Errorf("%s: got %s%s, and %v; want %s", typ, previews[0].Row, previews[0].Problem, err, want)
		}
	}
}
