package pipeline_test

import (
	"regexp"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestAnExclusionMatchesWithOrWithoutItsDatabase(t *testing.T) {
	customers := pipeline.Namespace{Database: "catalog", Collection: "customers"}
	pattern := func(text string) pipeline.Exclusion { return pipeline.Exclusion{Pattern: regexp.MustCompile(text)} }
	for _, c := range []struct {
		entry                 pipeline.Exclusion
		inDatabase, inCluster bool
	}{
		{pipeline.Exclusion{Collection: "customers"}, true, true},
		{pipeline.Exclusion{Collection: "catalog.customers"}, true, true},
		{pipeline.Exclusion{Collection: "crm.customers"}, false, false},
		{pipeline.Exclusion{Collection: "Customers"}, false, false},
		{pattern(`^cust`), true, true},
		{pattern(`^customers$`), true, true},
		{pattern(`^catalog\.cust`), true, true},
		{pattern(`^catalog.cust`), true, true},
		{pattern(`^(catalog|crm)[.]`), true, true},
		{pattern(`^crm\.cust`), false, false},
		// These match only by the database's name, which a source with a database does not spell.
		{pattern(`log`), false, true},
		{pattern(`.*log.*`), false, true},
		{pattern(`\.`), false, true},
	} {
		inDatabase, inCluster := c.entry.Matches(customers, "customers"), c.entry.Matches(customers, "catalog.customers")
		if inDatabase != c.inDatabase || inCluster != c.inCluster {
			t.Errorf("%+v matches in a database: %t, and in a cluster: %t", c.entry, inDatabase, inCluster)
		}
	}
}

func TestANeedKnowsWhatItExcludesAndHides(t *testing.T) {
	orders, logs := pipeline.Namespace{Database: "shop", Collection: "orders"}, pipeline.Namespace{Database: "shop", Collection: "logs"}
	need := pipeline.Need{Exclusions: []pipeline.Exclusion{
		{Setting: "exclude_collections", Collection: "shop.logs"},
		{Setting: "mask", Collection: "orders", Paths: []string{"address.zip"}},
	}}
	if need.Excludes(orders, "orders") || !need.Excludes(logs, "logs") {
		t.Error("only an entry without paths excludes its collection")
	}
	for field, want := range map[string]string{"address": "mask", "address.zip": "mask", "address.zip.plus": "mask", "address.zi": "", "addr": ""} {
		if got := need.Hides(orders, "orders", field); got != want || need.Hides(logs, "logs", field) != "" {
			t.Errorf("%s is hidden by %q, want %q, and only in orders", field, got, want)
		}
	}
}
