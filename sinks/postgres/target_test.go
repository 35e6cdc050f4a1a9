package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestNeedHasTheMirrorsKeyAndMasks(t *testing.T) {
	masked := []mapping.Column{{Name: "number", Type: mapping.TypeText, Mask: mapping.MaskUnkeyedSHA256}}
	needOf := func(id mapping.IDKind) (documentKey bool, fingerprint string) {
		mapping := mapping.Spec{ID: id, Columns: masked, Children: []mapping.Child{{Table: "cards", Columns: masked}}}
		need := postgres.New(nil, postgres.Mirror("people", pgx.Identifier{"people"}, postgres.Mapped(mapping))).Needs()[0]
		if got := fmt.Sprint(need.Exclusions); got != "[{mask people <nil> [number cards.number]}]" {
			t.Errorf("the exclusions are %s", got)
		}
		return need.DocumentKey, need.Mapping
	}
	plainKey, plain := needOf(mapping.IDAny)
	wholeKey, whole := needOf(mapping.IDDocumentKey)
	if plainKey || !wholeKey || plain == whole {
		t.Errorf("id: any gave %t and %s, and id: document_key %t and %s", plainKey, plain, wholeKey, whole)
	}
}

func TestTwoTablesOfOneCollectionAgreeOnItsKey(t *testing.T) {
	sink := postgres.New(nil,
		postgres.Mirror("people", pgx.Identifier{"a"}),
		postgres.Mirror("people", pgx.Identifier{"b"}, postgres.Mapped(mapping.Spec{ID: mapping.IDDocumentKey})))
	if err := sink.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), "only one has id: document_key") {
		t.Errorf("got %v", err)
	}
}
