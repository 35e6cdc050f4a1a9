package config

import (
	"strings"
	"testing"
)

func TestAnExclusionMayHaveItsDatabaseOrNot(t *testing.T) {
	const entries = `
      id: document_key
      exclude_collections: [logs, shop.audit, /^tmp/]
      exclude_fields: {"*": a, /^ord/: b, shop.orders: c, orders: d, /^order$/: e}`
	inCluster := func(keys string) string { return strings.Replace(withKafka(keys), "    database: shop\n", "", 1) }
	for _, text := range []string{
		withKafka(entries), withKafka("collections: [orders]" + entries), withKafka("collections: [/^ord/]" + entries),
		inCluster(entries), inCluster("collections: [shop.orders]" + entries), inCluster(`collections: ['/^shop\./']` + entries),
	} {
		got := mustParse(t, text).Sinks[0].Kafka.Format
		if len(got.ExcludeCollections) != 3 || len(got.ExcludeFields) != 5 || !got.DocumentKey {
			t.Errorf("got %+v for:\n%s", got, text)
		}
	}
}

func TestAnExclusionThatWouldStillPublishItsDataIsRejected(t *testing.T) {
	for keys, want := range map[string]string{
		"exclude_fields: {cust*: [ssn]}":                                       "exclude_fields.cust*: is neither a name nor a pattern",
		"exclude_collections: [shop.*]":                                        "exclude_collections: is neither a name nor a pattern",
		"exclude_collections: [/(/]":                                           "exclude_collections: is not a regular expression",
		"exclude_collections: logs, audit":                                     "exclude_collections: is a single value with a comma in it",
		"exclude_fields:\n        customers: ssn, email":                       "customers: is a single value with a comma in it",
		"exclude_fields: {customers: ssn, email}":                              "exclude_fields.email: has no value",
		"exclude_fields:\n        *: [ssn]":                                    `:11: YAML reads a * without quotes as an alias; expected "*"`,
		"collections: [orders]\n      exclude_fields: {crm.orders: [ssn]}":     "names a collection that is not published",
		"collections: [/^ord/]\n      exclude_fields: {shop.customers: [ssn]}": "names a collection that is not published",
		"collections: [orders]\n      exclude_collections: [shop.orders]":      "excludes every collection",
	} {
		if _, err := parse(withKafka(keys)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s, for %s", err, want, keys)
		}
	}
}
