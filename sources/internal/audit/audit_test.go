package audit_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
)

func TestOtherSpellingDiffersOnlyInCaseWidthOrEncoding(t *testing.T) {
	existing := []string{"orders", "straße", "caf\u00e9", "カタログ"}
	for name, want := range map[string]string{
		"Orders": "orders", "ｏｒｄｅｒｓ": "orders", "STRASSE": "straße", "cafe\u0301": "caf\u00e9", "ｶﾀﾛｸﾞ": "カタログ",
		"orders": "", "order": "", "cafe": "", "": "",
	} {
		if got, ok := audit.OtherSpelling(name, existing); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %t; want %q", name, got, ok, want)
		}
	}
}

func TestExclusionThatMatchesNothingIsAnErrorOrAWarning(t *testing.T) {
	shop := func(name string) audit.Collection {
		return audit.Collection{Namespace: pipeline.Namespace{Database: "shop", Collection: name}, Name: name, Selected: name != "log_1"}
	}
	collections := []audit.Collection{shop("customers"), shop("log_1"), shop("log_2")}
	fields := func(name string) pipeline.Exclusion {
		return pipeline.Exclusion{Setting: "exclude_fields", Collection: name, Paths: []string{"ssn"}}
	}
	whole := func(name string) pipeline.Exclusion {
		return pipeline.Exclusion{Setting: "exclude_collections", Collection: name}
	}
	pattern := func(text string) pipeline.Exclusion {
		return pipeline.Exclusion{Setting: "exclude_fields", Pattern: regexp.MustCompile(text), Paths: []string{"ssn"}}
	}
	for _, c := range []struct {
		entries            audit.Exclusions
		warning, rejection string
	}{
		{entries: audit.Exclusions{fields("customers"), fields("shop.customers"), pattern("^cust"), whole("log_1")}},
		{entries: audit.Exclusions{fields("Customers")}, rejection: "Write customers in its place. If another collection is meant, write /^Customers$/"},
		{entries: audit.Exclusions{fields("customer")}, rejection: "close to shop.customers"},
		{entries: audit.Exclusions{fields("SHOP.customer")}, rejection: `Write shop.customers in its place. If another collection is meant, write /^SHOP\.customer$/`},
		{entries: audit.Exclusions{whole("costumers"), whole("later")}, warning: "Under exclude_collections, no collection that the sink reads matches costumers, later,"},
		{entries: audit.Exclusions{whole("log_3")}, rejection: "close to shop.log_2"},
		{entries: audit.Exclusions{fields("log_1")}, rejection: "close to shop.log_2"},
		{entries: audit.Exclusions{pattern("^customer$")}, warning: "/^customer$/"},
		// The close collection loses the same field by an entry of its own, so nothing can leak.
		{entries: audit.Exclusions{fields("customer"), fields("customers")}, warning: "matches customer,"},
	} {
		needs := []pipeline.Need{{Exclusions: c.entries}, {Exclusions: c.entries}}
		warnings, err := audit.ExclusionsOf(needs).Check(collections)
		if fault, rejected := errors.AsType[*recovery.Fault](err); rejected != (c.rejection != "") ||
			(rejected && (fault.Cause != recovery.Misconfigured || !strings.Contains(err.Error(), c.rejection))) {
			t.Errorf("%v: got the error %v, want %q", c.entries, err, c.rejection)
		}
		if got := strings.Join(warnings, "\n"); len(warnings) > 1 || (got == "") != (c.warning == "") || !strings.Contains(got, c.warning) {
			t.Errorf("%v: got the warnings %q, want %q", c.entries, warnings, c.warning)
		}
		if c.rejection != "" && !c.entries.CloseTo(shop("customers")) && !c.entries.CloseTo(shop("log_2")) {
			t.Errorf("%v is rejected, but is close to no collection", c.entries)
		}
	}
}

func TestFieldsHaveAPathOrNameTheNearest(t *testing.T) {
	var doc bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(`{"_id": 1, "ssn": null, "customerId": 2, "price.usd": 3, "emailAddress": "a",
		"cards": [{"number": "1"}, [{"cvc": 1}]], "years": {"2020": {"pay": 1}}, "profile": {"phone": "5"},
		"byUser": {"alice@example": {"token": 1}}}`), false, &doc); err != nil {
		t.Fatal(err)
	}
	var fields audit.Fields
	fields.Add(doc)
	for _, path := range []string{"ssn", "cards", "cards.number", "cards.0.number", "cards.1", "cards.cvc", "years.2020.pay", `price\.usd`, "price.usd"} {
		if !fields.Has(path) {
			t.Errorf("%s was not found", path)
		}
	}
	for path, want := range map[string]string{
		"SSN": "ssn", "sns": "ssn", "snn": "ssn", "customer_id": "customerId", "card.number": "cards.number", "cards.0.numbr": "cards.number",
		"phone": "profile.phone", "email": "emailAddress", "years.pay": "years.*.pay", "token": "byUser.*.token",
		"salary": "", "byUser.alice": "",
	} {
		if got, _ := fields.Nearest(path, nil); got != want || fields.Has(path) {
			t.Errorf("%s: the nearest is %q, want %q; found: %t", path, got, want, fields.Has(path))
		}
	}
}

func TestFieldsStopGrowingAtTheirLimit(t *testing.T) {
	doc := bson.D{{Key: "ssn", Value: 1}}
	for i := range 30_000 {
		doc = append(doc, bson.E{Key: fmt.Sprint("k", i), Value: 1})
	}
	raw, err := bson.Marshal(doc)
	if err != nil {
		t.Fatal(err)
	}
	var fields audit.Fields
	fields.Add(raw)
	if !fields.Has("ssn") || fields.Has("k29999") {
		t.Error("the first field should be kept, and the last should be past the limit")
	}
}

func TestTheNearestPathIsNeverInsideAHiddenValue(t *testing.T) {
	var doc bson.Raw
	const text = `{"heirs": {"alice": {"pin": 1}}, "wills": [{"bob": {"pin": 1}}], "a.b": {"carol": {"pin": 1}}, "heirship": {"phone": 1}}`
	if err := bson.UnmarshalExtJSON([]byte(text), false, &doc); err != nil {
		t.Fatal(err)
	}
	var fields audit.Fields
	fields.Add(doc)
	hidden := audit.Exclusions{{Paths: []string{"heirs", "wills.0"}}, {Paths: []string{`a\.b`}}}
	for path, want := range map[string]string{"pin": "", "alise": "", "phone": "heirship.phone", "will": "wills"} {
		if got, _ := fields.Nearest(path, hidden); got != want {
			t.Errorf("%s: the nearest is %q, want %q", path, got, want)
		}
	}
}
