package table

import (
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestEveryColumnTypeListsItsSafeCasts(t *testing.T) {
	for _, columnType := range mapper.Types() {
		compiled, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{{Name: "value", Type: columnType}}})
		if err != nil {
			t.Fatal(err)
		}
		oid := compiled.Tables()[0].Columns[1].OID
		if _, listed := safeCasts[oid]; !listed && oid != pgtype.TextOID {
			t.Errorf("advice would empty any column that is changed to the type %s; add an entry to safeCasts", columnType)
		}
	}
}
