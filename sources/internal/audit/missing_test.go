package audit_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// missingFields looks for the fields in the collections c0, c1 and so on, which have one document each, or none for "".
func missingFields(t *testing.T, fields []pipeline.Field, documents ...string) string {
	t.Helper()
	var collections []audit.Collection
	byName := map[string]string{}
	for i, document := range documents {
		name := fmt.Sprint("c", i)
		byName[name] = document
		collections = append(collections, audit.Collection{Namespace: pipeline.Namespace{Collection: name}, Name: name, Selected: true})
	}
	needs := []pipeline.Need{{Pattern: regexp.MustCompile("^c[01]"), Fields: fields}, {Collection: "c2", Fields: fields}}
	return strings.Join(audit.MissingFields(needs, collections, time.Hour, func(ns pipeline.Namespace, into *audit.Fields, _ func() bool) (int, error) {
		if byName[ns.Collection] == "" {
			return 0, nil
		}
		var doc bson.Raw
		err := bson.UnmarshalExtJSON([]byte(byName[ns.Collection]), false, &doc)
		if err != nil {
			return 0, err
		}
		into.Add(doc)
		return 1, nil
	}), "\n")
}

func TestAMissingFieldIsNamedWithTheSimilarOne(t *testing.T) {
	const order = `{"customerId": 1, "note": null, "address": {"city": "a"}, "items": [{"unitPrice": 1, "lots": [{"lotNo": 1}]}],
		"stock": {"oslo": {"onHand": 1}}}`
	for field, want := range map[pipeline.Field]string{
		{Path: "customerId"}: "", {Path: "note"}: "", {Path: "items.0.unitPrice"}: "", {Path: "stock.{key}.onHand"}: "", {Path: "rare"}: "",

		{Path: "customer_id", Reader: "the column x"}:        "of /^c[01]/, c2 has the field customer_id, which the column x reads; a similar field is customerId.",
		{Path: "address_city"}:                               "write path: address.city",
		{Path: "stock.*.onHand"}:                             "has the field stock.*.onHand",
		{Path: "salary"}:                                     "the sink reads. Correct the path",
		{Path: "items.unit_price", Within: "items"}:          "write path: unitPrice",
		{Path: "items.lots.lot_no", Within: "items.lots"}:    "write path: lotNo",
		{Path: "items.customerId", Within: "items"}:          "a similar field is customerId. If that field is meant, correct the path.",
		{Path: "stock.{key}.on_hand", Within: "stock.{key}"}: "a similar field is stock.{key}.onHand. If that field is meant, write path: onHand",
	} {
		got := missingFields(t, []pipeline.Field{field}, "", order, `{"rare": 1}`)
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%+v: got %q, want %q", field, got, want)
		}
	}

	child := []pipeline.Field{{Path: "item"}, {Path: "item.sku", Within: "item"}}
	if got := missingFields(t, child, order); strings.Contains(got, "sku") || !strings.HasSuffix(got, "write path: items") {
		t.Errorf("a child with the wrong path gave %q", got)
	}
	if got := missingFields(t, child, ""); got != "" {
		t.Errorf("an empty collection gave %q", got)
	}
	if got := missingFields(t, child, "unreadable"); !strings.Contains(got, "unchecked") {
		t.Errorf("a failed sample gave %q", got)
	}
}

func TestAFieldIsFoundAfterMoreNamesThanAreKept(t *testing.T) {
	var keys strings.Builder
	for i := range 21_000 {
		fmt.Fprintf(&keys, `"k%d": 1, `, i)
	}
	if got := missingFields(t, []pipeline.Field{{Path: "last.n"}}, `{`+keys.String()+`"last": {"n": 1}}`); got != "" {
		t.Error(got)
	}
}

func TestAWildcardIsRejectedWithThePatternThatWasMeant(t *testing.T) {
	for _, c := range []struct{ database, name, want string }{
		{"", "tenant_*.orders", `write the pattern /^tenant_(.*)\.orders$/ in its place. A table`},
		{"shop", "orders_*", `write the pattern /^orders_(.*)$/ in its place. A table`},
		{"shop", "tenant_*.orders", "if that begins with a database's name, remove database"},
		{"tenant_*", "orders", `remove database from the source, and write the pattern /^tenant_(.*)\.orders$/ in place of orders`},
		{"shop", "fs.files", "<nil>"},
	} {
		err := audit.RejectWildcards(watch.Scope{Database: c.database}, c.name)
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
