package write

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestEveryColumnTypeHasTemporaryValues(t *testing.T) {
	for _, columnType := range mapper.Types() {
		compiled, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{{Name: "value", Type: columnType}}})
		if err != nil {
			t.Fatal(err)
		}
		if len(temporaryValues[compiled.Tables()[0].Columns[1].OID]) == 0 {
			t.Errorf("rows cannot exchange unique values of the type %s; add an entry to temporaryValues", columnType)
		}
	}
}
